"""A finding, tied to the program's code."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Callable

from .flow import made_at, values
from .operation import Operation
from .program import Program
from .source import Source, Unfit, parent, span
from .syntax import calls_in, key_of, last_name, need, qualified, receiver, statement_of

# Ops whose layers are called otherwise.
LAYER_NAMES = {
    "binarycrossentropy": "bce",
    "binarycrossentropywithlogits": "bcewithlogits",
    "featuredropout": "dropout",
}


def stem(name: str) -> str:
    """The same for an op, its function and its layer: "batchnorm" for `batch_norm` and for `BatchNorm2d`."""
    plain = re.sub(r"^(linalg|native)_|(_?loss)?(_nd|\dd)?$|_", "", name.lower())
    return LAYER_NAMES.get(plain, plain)


class Site:
    def __init__(self, program: Program, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.op: str = fields.get("op", "")
        self.module: str = fields.get("module", "")
        self.line: int = fields.get("line", 0)
        self.source = program.source(fields["file"]) if self.line > 0 and "file" in fields else None

    def is_outdated(self) -> bool:
        """Whether its line reads otherwise now. A masked credential has a * for each of its characters."""
        if self.source is None or self.source.path in self.source.program.texts:
            return False
        then, now = self.fields.get("source", ""), "".join(self.source.lines[self.line - 1 : self.line]).rstrip("\r\n")
        return len(then) != len(now) or any(old not in (new, "*") for old, new in zip(then, now))

    @cached_property
    def node(self) -> ast.expr | ast.stmt:
        """The expression that it marks, or else the statement."""
        source = need(self.source)
        placed = [
            node for node in source.nodes if isinstance(node, (ast.expr, ast.stmt)) and self.line in lines_of(node)
        ]
        marked = [node for node in placed if self.marks(source, node)]
        named = [node for node in marked or placed if self.names(node)]
        if marked or len(named) == 1:
            return (named or marked)[-1]
        # Before Python 3.11, and from another rank, a site has no columns.
        around = [
            node
            for node in source.nodes
            if isinstance(node, ast.stmt) and node.lineno <= self.line <= need(node.end_lineno)
        ]
        statement = need(around[-1] if around else None)
        value = getattr(statement, "value", None)
        is_plain = isinstance(value, ast.Call) and (not self.op or calls_in(value) == [value])
        return value if value and is_plain else statement

    def marks(self, source: Source, node: ast.expr | ast.stmt) -> bool:
        """What goes on in the next line is marked to the end of this one."""
        line_start = source.starts[self.line - 1]
        line_end = line_start + len(source.lines[self.line - 1].rstrip("\r\n"))
        start, end = span(node)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.end_lineno != node.lineno:
            start = span(node.func)[1] - len(node.func.attr)  # As CPython places a method in a later line.
        columns = self.fields.get("column"), self.fields.get("end_column")
        return columns == (start - line_start + 1, min(end, line_end) - line_start + 1)

    def names(self, node: ast.AST) -> bool:
        name = Operation(node).name
        return (
            bool(name)
            and not is_layer(node)
            and (stem(name) == stem(self.op) or name == self.module.rpartition(".")[2])
        )

    @property
    def statement(self) -> ast.stmt:
        return statement_of(self.node)

    @property
    def call(self) -> ast.Call:
        return need(self.node if isinstance(self.node, ast.Call) else None)

    @cached_property
    def is_written_out(self) -> bool:
        """Whether its node is the op itself, and not the call of a layer or a function that runs it."""
        if not isinstance(self.node, ast.Call):
            return True
        owner, name = receiver(self.node), last_name(self.node)
        if owner is None:
            return qualified(self.node.func).partition(".")[0] in ("torch", "torchvision")
        is_layer = key_of(owner) == "self" or name in self.module.split(".")[1:]
        return not is_layer and (not self.op or stem(name) in stem(self.op))

    @property
    def operation(self) -> Operation:
        return Operation(self.node, is_layer=not self.is_written_out)

    def layers(self) -> list[ast.Call]:
        """The constructors of the layer that runs its op."""

        def fitting(nodes: list[Any]) -> list[ast.Call]:
            return [each for each in nodes if is_layer(each) and stem(last_name(each)) == stem(self.op)]

        everywhere = fitting(need(self.source).program.calls())
        exact = fitting(values(self.call.func)) or fitting(made_at(self.module, self.node))
        return exact or (everywhere if len(everywhere) == 1 else [])


def is_layer(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and last_name(node)[:1].isupper() and qualified(node.func).startswith("torch")


def lines_of(node: ast.expr | ast.stmt) -> tuple[int | None, ...]:
    """Those that CPython may give for it."""
    return node.lineno, node.func.end_lineno if isinstance(node, ast.Call) else None


def is_alone(node: ast.AST) -> bool:
    """Whether its result is dropped."""
    return isinstance(parent(node), ast.Expr)


class Fault:
    def __init__(self, finding: dict[str, Any], program_of: Callable[[tuple[str, ...]], Program]) -> None:
        """`program_of` is given the finding's files."""
        sites = [finding["cause"], finding["symptom"], *finding["chain"], *finding["related"]]
        self.program = program_of(tuple(dict.fromkeys(site["file"] for site in sites if "file" in site)))
        self.sites = [Site(self.program, site) for site in sites]
        self.cause, self.symptom, *rest = self.sites
        self.chain, self.related = rest[: len(finding["chain"])], rest[len(finding["chain"]) :]

    def site(self, at: str) -> Site:
        return self.cause if at == "cause" else self.symptom

    def nodes(self, sites: list[Site] | None = None) -> Iterator[ast.expr | ast.stmt]:
        """Of the sites that are in the user's code."""
        for site in self.sites if sites is None else sites:
            try:
                yield site.node
            except Unfit:
                continue
