"""The user's own files: those of a finding, the script that was run, and what they import."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from functools import cached_property

from .source import Source, imported_by
from .syntax import is_stored, last_name

MOST_BYTES = 600_000  # The job may be waiting while they are parsed.
STANDARD_LIBRARY = os.path.dirname(os.path.realpath(os.__file__)) + os.sep


def is_users(path: str) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(path.split(os.sep))
    return not is_installed and not path.startswith(STANDARD_LIBRARY) and os.path.isfile(path)


def import_root(path: str) -> str:
    folder = os.path.dirname(path)
    return import_root(folder) if os.path.isfile(os.path.join(folder, "__init__.py")) and folder != os.sep else folder


class Program:
    def __init__(self, files: tuple[str, ...], command: list[str], texts: dict[str, bytes]) -> None:
        """`texts` stand in for files on the disk."""
        self.command, self.texts = command, texts
        self.parsed: dict[str, Source | None] = {}
        scripts = [word for word in command if word.endswith(".py")]
        scripts += [name.replace(".", os.sep) + ".py" for flag, name in zip(command, command[1:]) if flag == "-m"]
        self.seeds = [path for path in dict.fromkeys(map(os.path.realpath, [*files, *scripts])) if is_users(path)]
        self.roots = list(
            dict.fromkeys([*map(os.path.dirname, self.seeds), *map(import_root, self.seeds), os.getcwd()])
        )

    def source(self, file: str) -> Source | None:
        """None for a file that is not the user's, or not Python."""
        path = os.path.realpath(file)
        if path not in self.parsed:
            try:
                self.parsed[path] = Source(self, path, self.read(path)) if is_users(path) else None
            except (OSError, SyntaxError, ValueError):
                self.parsed[path] = None
        return self.parsed[path]

    def read(self, path: str) -> bytes:
        if path in self.texts:
            return self.texts[path]
        with open(path, "rb") as file:
            return file.read()

    def module(self, name: str, importer: Source) -> Source | None:
        """`name` may be relative, as ".layers" is."""
        parts = name.lstrip(".").split(".")
        level = len(name) - len(name.lstrip("."))
        for root in [os.path.normpath(os.path.join(importer.path, *[".."] * level))] if level else self.roots:
            stem = os.path.join(root, *parts)
            for path in (stem + ".py", os.path.join(stem, "__init__.py")):
                if os.path.isfile(path):
                    return self.source(path)
        return None

    @cached_property
    def sources(self) -> list[Source]:
        """The nearest to the finding first."""
        found = [source for source in map(self.source, self.seeds) if source]
        for source in found:
            for name in modules_named_in(source):
                if sum(len(each.data) for each in found) > MOST_BYTES:
                    return found
                imported = self.module(name, source)
                if imported and imported not in found:
                    found.append(imported)
        return found

    def nodes(self) -> Iterator[ast.AST]:
        return (node for source in self.sources for node in source.nodes)

    @cached_property
    def named_calls(self) -> list[tuple[str, ast.Call]]:
        return [(last_name(call), call) for source in self.sources for call in source.calls]

    def calls(self, *names: str) -> list[ast.Call]:
        """With no names, all of them."""
        return [call for name, call in self.named_calls if not names or name in names]

    @cached_property
    def calls_of_objects(self) -> list[ast.Call]:
        """Of what a variable, a parameter or an attribute holds, as a module is called."""
        held = {
            node.arg if isinstance(node, ast.arg) else last_name(node)
            for node in self.nodes()
            if isinstance(node, ast.arg) or is_stored(node)
        }
        return [call for name, call in self.named_calls if name in held or isinstance(call.func, ast.Subscript)]


def modules_named_in(source: Source) -> Iterator[str]:
    for node in source.nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")
            yield from (target for _, target in imported_by(node))
