"""Python runs this at start-up under `culprit watch`. It waits for the program to import torch."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

HERE = os.path.dirname(__file__)


class HookFolder:
    """Stands for this folder on sys.path, and hides it from the program's imports.

    The entry itself stays, since PyTorch makes its compile workers' PYTHONPATH from sys.path.
    """

    def find_spec(self, name: str, target: Any = None) -> None:
        return None


if os.environ.get("CULPRIT_RERUN_EDITS"):
    importlib.import_module("culprit_trial").install(os.environ["CULPRIT_RERUN_EDITS"])
importlib.import_module("culprit_watch.observing").supervise()
sys.path_importer_cache[HERE] = HookFolder()

# Gives way to the program's own module. If there is none, Python ignores the ImportError as it always does.
del sys.modules["sitecustomize"]
importlib.import_module("sitecustomize")
