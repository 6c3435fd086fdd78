"""Puts our hooks around other people's functions."""

from __future__ import annotations

import contextlib
import functools
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable

import torch

from . import imports

Function = Callable[..., Any]
UNCOUNTED = " (like importlib._bootstrap)"


def around(owner: Any, name: str) -> Callable[[Function], None]:
    """Replaces a function with the decorated one, which gets the original as its first argument."""

    def replace(hook: Function) -> None:
        is_of_class = isinstance(owner, type) and isinstance(vars(owner).get(name), classmethod)
        original = getattr(owner, name).__func__ if is_of_class else getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        hide_from_warnings(wrapper, hook)
        hide_from_compiler(wrapper, hook)
        if isinstance(owner, ModuleType):  # Pickle looks a function up by these.
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        setattr(owner, name, classmethod(wrapper) if is_of_class else wrapper)

    return replace


def hide_from_warnings(*functions: Function) -> None:
    """A warning names its caller's line by counting frames, and passes over only those with importlib's name."""
    for function in functions:
        file = function.__code__.co_filename
        if not file.endswith(UNCOUNTED):
            function.__code__ = function.__code__.replace(co_filename=file + UNCOUNTED)


def hide_from_compiler(*functions: Function) -> None:
    """Keeps torch.compile from tracing our code, without the seconds that importing torch._dynamo takes."""
    frames: Any = torch._C._dynamo.eval_frame
    for function in functions:
        if hasattr(frames, "skip_code"):
            frames.skip_code(function.__code__)
        else:
            skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
            frames.set_code_exec_strategy(function.__code__, skip)


class LateHooks:
    """Hooks functions of modules that the program may import later. It imports none itself."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[tuple[str, Function]]] = {}

    def add(self, function: str, hook: Function) -> None:
        """`function` is "module:Class.method"."""
        module, _, path = function.partition(":")
        self.waiting.setdefault(module, []).append((path, hook))
        self.hook_loaded()
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def hook_loaded(self) -> None:
        """A module that was itself importing torch when we attached is found here, at a later import."""
        for name in [name for name in list(self.waiting) if name in sys.modules]:
            if not getattr(getattr(sys.modules[name], "__spec__", None), "_initializing", False):
                self.hook(name)

    def hook(self, name: str) -> None:
        for path, hook in self.waiting.pop(name, ()):
            *owners, attribute = path.split(".")
            with contextlib.suppress(AttributeError):  # Another release may lack it.
                around(functools.reduce(getattr, owners, sys.modules.get(name)), attribute)(hook)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        self.hook_loaded()

        def execute_and_hook(execute: Callable[[], None]) -> None:
            execute()
            self.hook(name)

        return imports.hooked_spec(self, execute_and_hook, name, path, target) if name in self.waiting else None


around_once_imported = LateHooks().add
