"""One of the user's files: its bytes, its syntax tree, and where each node stands in both."""

from __future__ import annotations

import ast
import io
import itertools
import re
import tokenize
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from .program import Program

Span = tuple[int, int]

# What `from common import *` is taken to bring.
USUAL_IMPORTS = {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional", "optim": "torch.optim", "np": "numpy"}


class Unfit(Exception):
    """The change has no sound place in this code."""


class Source:
    def __init__(self, program: Program, path: str, data: bytes) -> None:
        self.program, self.path, self.data = program, path, data
        self.encoding = tokenize.detect_encoding(io.BytesIO(data).readline)[0]
        self.text = data.decode(self.encoding)
        line_end = re.search(r"\r\n?|\n", self.text)
        self.newline = line_end.group() if line_end else "\n"
        self.missing_end = "" if self.text.endswith(("\r", "\n")) else self.newline
        self.text += self.missing_end  # So that its last line is like any other.
        self.lines = io.StringIO(self.text, newline="").readlines()
        self.starts = [0, *itertools.accumulate(map(len, self.lines))]
        self.tree = ast.parse(self.text)
        self.nodes = self.link_nodes()
        self.calls = [node for node in self.nodes if isinstance(node, ast.Call)]
        self.imports = {name: target for node in self.nodes for name, target in imported_by(node)}
        if "*" in self.imports:
            self.imports = USUAL_IMPORTS | self.imports

    def link_nodes(self) -> list[ast.AST]:
        """Gives each node its parent and its source, and lists them in the order of the text."""
        nodes: list[ast.AST] = []
        waiting: list[tuple[Any, Any]] = [(self.tree, None)]
        while waiting:
            node, outer = waiting.pop()
            node.parent, node.source = outer, self
            nodes.append(node)
            waiting += reversed([(child, node) for child in ast.iter_child_nodes(node)])
        return nodes

    def offset(self, line: int, byte: int) -> int:
        return self.starts[line - 1] + len(self.lines[line - 1].encode()[:byte].decode())


def imported_by(node: ast.AST) -> Iterator[tuple[str, str]]:
    """Each name that an import binds, with the dotted path that it stands for."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            package = alias.name.partition(".")[0]
            yield (alias.asname, alias.name) if alias.asname else (package, package)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:
            yield alias.asname or alias.name, "." * node.level + ".".join(filter(None, (node.module, alias.name)))


def source_of(node: ast.AST) -> Source:
    return cast(Source, cast(Any, node).source)


def parent(node: ast.AST) -> ast.AST | None:
    return cast("ast.AST | None", cast(Any, node).parent)


def span(node: Any) -> Span:
    source = source_of(node)
    return source.offset(node.lineno, node.col_offset), source.offset(node.end_lineno, node.end_col_offset)


def grouped_span(node: ast.AST) -> Span:
    """With the parentheses around it, unless they are a call's."""
    source, (start, end), outer = source_of(node), span(node), parent(node)
    before, after = source.text[:start].rstrip(), source.text[end:].lstrip()
    wider = len(before) - 1, len(source.text) - len(after) + 1
    closes_call = isinstance(outer, ast.Call) and wider[1] == span(outer)[1]
    return wider if before.endswith("(") and after.startswith(")") and not closes_call else (start, end)


def text(node: ast.AST) -> str:
    return source_of(node).text[slice(*span(node))]


def quote(node: ast.AST) -> str:
    """In backquotes, on one line and cut short, for a description. Only whole words are kept, for the masking."""
    is_compound = isinstance(node, ast.stmt) and hasattr(node, "body")
    words = (text(node).splitlines()[0] if is_compound else text(node)).split()
    kept = [word for word, length in zip(words, itertools.accumulate(map(len, ["", *words]))) if length <= 48]
    return "`" + " ".join(kept if kept == words else [*kept, "..."]) + "`"
