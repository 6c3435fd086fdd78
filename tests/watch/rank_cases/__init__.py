"""Jobs of several ranks with known answers. `culprit watch -- python -m rank_cases [NAME...]` forks each over gloo.

It prints the JSON that cases/verdicts.py compares with the report. Each case is given its rank.
"""

from cases import CASES, expects, healthy  # noqa: F401
