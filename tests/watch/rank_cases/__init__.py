"""Jobs of several ranks with known answers. `culprit watch -- python -m rank_cases [NAME...]` forks the ranks of each.

It prints the JSON that cases/verdicts.py compares with the report. Each case is given its rank.
CULPRIT_TEST_RANKS is their number, 2 by default.
"""

from cases import CASES, expects, healthy  # noqa: F401
