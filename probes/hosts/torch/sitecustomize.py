"""Python runs this at start-up under `culprit watch`. It waits for the program to import torch."""

from __future__ import annotations

import contextlib
import importlib.machinery
import os
import sys
from types import ModuleType
from typing import Any

HERE = os.path.dirname(__file__)


class HookFolder:
    """Stands for this folder on sys.path, and hides it from the program's imports.

    The entry itself stays, since PyTorch makes its compile workers' PYTHONPATH from sys.path.
    """

    def find_spec(self, name: str, target: Any = None) -> None:
        return None


class TorchFinder:
    """Leaves the finding to the other finders, and attaches once torch has been executed."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name == "culprit_watch":
            sources = (importlib.machinery.SourceFileLoader, [".py"])
            return importlib.machinery.FileFinder(HERE, sources).find_spec(name)
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_attach(module: ModuleType) -> None:
            if module.__name__ != "torch" or self not in sys.meta_path:
                return execute(module)
            backlog = map_backlog()
            execute(module)
            try:
                if "culprit_watch" not in sys.modules:  # Else an inner `culprit watch` has this process.
                    importlib.import_module("culprit_watch").attach(backlog)
            except Exception:
                backlog[os.getpid() % len(backlog)] = 1  # The program must go on regardless.
            if self in sys.meta_path:
                sys.meta_path.remove(self)

        spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec


def map_backlog() -> Any:
    """The memory of probes/watch/backlog.h. The supervisor also tells by it which processes have this hook."""
    with contextlib.suppress(Exception):
        import ctypes
        import mmap

        path = os.environ["CULPRIT_WATCH_BACKLOG"]
        if "culprit-backlog" in os.readlink(path):  # Once the supervisor is gone, its pid may be another's.
            with open(path, "r+b") as file:
                backlog = mmap.mmap(file.fileno(), 0)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(backlog))  # Mapped for as long as PyTorch is.
            return backlog
    return bytearray(1)


if os.environ.get("CULPRIT_RERUN_EDITS"):
    importlib.import_module("culprit_trial").install(os.environ["CULPRIT_RERUN_EDITS"])
sys.meta_path.insert(0, TorchFinder())
sys.path_importer_cache[HERE] = HookFolder()

# Gives way to the program's own module. If there is none, Python ignores the ImportError as it always does.
del sys.modules["sitecustomize"]
importlib.import_module("sitecustomize")
