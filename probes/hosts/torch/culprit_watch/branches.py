"""Reads from a source file which statements decide whether one of its lines runs."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator
from typing import NamedTuple

from .statements import tree_of

CONDITION, LOOP, JUMP, HANDLER = range(4)  # As Branch::Kind in probes/core/rank_facts.h.
LOOPS = (ast.For, ast.AsyncFor, ast.While)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Branch(NamedTuple):
    kind: int
    line: int
    arm: int = 0


def branches_to(place: tuple[str, int, int, int]) -> list[Branch]:
    """From the start of the line's function, in the order in which they are passed."""
    found: list[Branch] = []
    line, block = place[1], statements_of(place[0])
    while (statement := next((each for each in block if holds([each], line)), None)) is not None:
        for earlier in block[: block.index(statement)]:
            found += jumps_in(earlier, (ast.Continue, ast.Break, ast.Return))
        block = next((each for each in blocks_of(statement) if holds(each, line)), [])
        if isinstance(statement, FUNCTIONS) and block:
            found = []
        else:
            found += entering(statement, block, line)
    return found


@functools.lru_cache(maxsize=32)
def statements_of(file: str) -> list[ast.stmt]:
    return tree_of(file).body


def holds(block: list[ast.stmt], line: int) -> bool:
    return bool(block) and block[0].lineno <= line <= (block[-1].end_lineno or 0)


def blocks_of(statement: ast.AST) -> list[list[ast.stmt]]:
    arms = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    return [getattr(statement, name, []) for name in ("body", "orelse", "finalbody")] + [arm.body for arm in arms]


def entering(statement: ast.stmt, block: list[ast.stmt], line: int) -> Iterator[Branch]:
    """`block` is empty if the line is in the statement's head, which a loop runs again each time."""
    if isinstance(statement, LOOPS):
        if not block or block is statement.body:
            yield Branch(LOOP, statement.lineno)
            for inner in statement.body:
                yield from jumps_in(inner, (ast.Break, ast.Return))
    elif isinstance(statement, ast.Try):
        handlers = [each for each in statement.handlers if getattr(each.type, "id", "") != "KeyboardInterrupt"]
        if block is statement.body and handlers:
            passed = sum((each.end_lineno or 0) < line for each in block)
            yield from (Branch(HANDLER, handlers[0].lineno, arm) for arm in range(passed))
        yield from (Branch(CONDITION, each.lineno) for each in statement.handlers if each.body is block)
    elif block and (hasattr(statement, "cases") or (isinstance(statement, ast.If) and not is_main_guard(statement))):
        yield Branch(CONDITION, statement.lineno, block[0].lineno - statement.lineno)


def is_main_guard(statement: ast.If) -> bool:
    return isinstance(statement.test, ast.Compare) and getattr(statement.test.left, "id", "") == "__name__"


def jumps_in(node: ast.AST, kinds: tuple[type, ...], decider: Branch | None = None) -> Iterator[Branch]:
    """The innermost `if` or `except` around each way out of a statement."""
    if decider is not None and (isinstance(node, kinds) or is_exit(node)):
        yield decider
    elif not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.expr)):
        if isinstance(node, (ast.If, ast.ExceptHandler)):
            decider = Branch(JUMP, node.lineno)
        for child in ast.iter_child_nodes(node):
            yield from jumps_in(child, (ast.Return,) if isinstance(node, LOOPS) else kinds, decider)


def is_exit(node: ast.AST) -> bool:
    called = node.value.func if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call) else None
    return getattr(called, "attr", getattr(called, "id", "")) == "exit"
