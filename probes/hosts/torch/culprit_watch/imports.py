"""Waits for the program to import a module."""

from __future__ import annotations

import functools
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

Hook = Callable[[Callable[[], None]], None]


class Finder:
    """Leaves the finding to the other finders."""

    def __init__(self, name: str, hook: Hook) -> None:
        self.name, self.hook = name, hook

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        others = (finder for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_in_hook(module: ModuleType) -> None:
            if module.__name__ != name or self not in sys.meta_path:
                return execute(module)
            self.hook(functools.partial(execute, module))
            if self in sys.meta_path:
                sys.meta_path.remove(self)

        spec.loader.exec_module = execute_in_hook  # type: ignore[method-assign]
        return spec


def around_import(name: str, hook: Hook) -> None:
    """The hook gets a function that executes the module."""
    sys.meta_path.insert(0, Finder(name, hook))
