"""Has Python read edited copies in the place of the program's files, for a trial of `culprit fix`."""

from __future__ import annotations

import importlib.machinery
import io
import os
import sys
import tokenize
from types import CodeType
from typing import Any


def install(folder: str) -> None:
    """`folder` has each copy under its original's whole path."""

    def copy_of(path: Any) -> str | None:
        copy = folder + os.path.realpath(os.fsdecode(path))
        return copy if os.path.isfile(copy) else None

    def redirect(owner: Any, name: str) -> None:
        original = getattr(owner, name)
        setattr(owner, name, lambda path: original(copy_of(path) or path))

    redirect(io, "open_code")  # For runpy, and so for the children of multiprocessing.
    redirect(tokenize, "open")  # For tracebacks, inspect and TorchScript.

    get_code = importlib.machinery.SourceFileLoader.get_code

    def get_edited_code(loader: Any, name: str) -> CodeType | None:
        # Past the cache of bytecode, which must neither answer for the copy nor keep it.
        return compiled(loader.path) if copy_of(loader.path) else get_code(loader, name)

    importlib.machinery.SourceFileLoader.get_code = get_edited_code  # type: ignore[method-assign, assignment]
    if sys.argv and copy_of(sys.argv[0]):
        sys.path_hooks.insert(0, MainScript)


def compiled(path: str) -> CodeType:
    with io.open_code(path) as file:
        return compile(file.read(), path, "exec", dont_inherit=True)


class MainScript:
    """The interpreter reads its script in C, unless a path hook takes that for an archive with a `__main__`."""

    def __init__(self, path: str) -> None:
        if os.path.abspath(path) != os.path.abspath(sys.argv[0]):
            raise ImportError
        sys.path_hooks.remove(MainScript)
        self.path = path

    def find_spec(self, name: str, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        return importlib.machinery.ModuleSpec(name, self) if name == "__main__" else None  # type: ignore[arg-type]

    def get_code(self, name: str) -> CodeType:
        return compile("__loader__.run(globals())", __file__, "exec")

    def run(self, variables: dict[str, Any]) -> None:
        """Undoes what sets an archive apart from a script."""
        del sys.path_importer_cache[self.path]
        sys.path[0] = os.path.dirname(os.path.realpath(self.path))
        loader = importlib.machinery.SourceFileLoader("__main__", self.path)
        variables.update(__file__=self.path, __loader__=loader, __package__=None, __spec__=None)
        exec(compiled(self.path), variables)
