"""What the executable has told this process; see probes/watch/hook.cpp."""

import os

# A copy, since a test may clear the environment, and the `culprit` module must not add to it.
variables = {name: value for name, value in os.environ.items() if name.startswith("CULPRIT_")}
is_supervised = False  # By `culprit watch`.
