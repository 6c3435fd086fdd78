"""Waits for the program to import a module."""

from __future__ import annotations

import functools
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

Hook = Callable[[Callable[[], None]], None]


def hooked_spec(finder: Any, hook: Hook, name: str, path: Any, target: Any) -> ModuleSpec | None:
    """What the finders after this one find, with the hook around its execution."""
    others = (each for each in sys.meta_path[sys.meta_path.index(finder) + 1 :] if hasattr(each, "find_spec"))
    spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
    if spec is None or spec.loader is None:
        return spec
    execute = spec.loader.exec_module

    def execute_in_hook(module: ModuleType) -> None:
        if module.__name__ == name:  # A loader may serve many modules.
            hook(functools.partial(execute, module))
        else:
            execute(module)

    spec.loader.exec_module = execute_in_hook  # type: ignore[method-assign]
    return spec


class Finder:
    def __init__(self, name: str, hook: Hook) -> None:
        self.name, self.hook = name, hook

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return hooked_spec(self, self.hook_once, name, path, target) if name == self.name else None

    def hook_once(self, execute: Callable[[], None]) -> None:
        if self not in sys.meta_path:
            return execute()
        self.hook(execute)
        if self in sys.meta_path:
            sys.meta_path.remove(self)


def around_import(name: str, hook: Hook) -> None:
    """The hook gets a function that executes the module."""
    sys.meta_path.insert(0, Finder(name, hook))
