"""What the executable has told this process; see probes/watch/hook.cpp."""

from __future__ import annotations

import os
from collections import ChainMap

# The `culprit` module adds its own, and leaves the program's environment as it is.
variables: ChainMap[str, str] = ChainMap({}, os.environ)
is_supervised = False  # By `culprit watch`.
