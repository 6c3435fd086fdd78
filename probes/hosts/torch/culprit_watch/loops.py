"""Reads how far a running loop is, and is to go, without running any of the program's code."""

from __future__ import annotations

import ast
import contextlib
import functools
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from . import names, places, statements


def value_of(node: ast.expr, variables: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Name):
        return variables[node.id]
    if isinstance(node, (ast.Attribute, ast.Subscript)):
        owner = value_of(node.value, variables)
        members = {**names.vars_of(type(owner)), **names.vars_of(owner), **(owner if type(owner) is dict else {})}
        return members[node.attr if isinstance(node, ast.Attribute) else value_of(node.slice, variables)]
    if isinstance(node, ast.BinOp) and isinstance(node.op, (ast.Add, ast.Sub)):
        left, right = (int.__index__(value_of(side, variables)) for side in (node.left, node.right))
        return left + right if isinstance(node.op, ast.Add) else left - right
    return ast.literal_eval(node)


@functools.lru_cache(maxsize=16)
def loop_around(file: str, line: int) -> Any:
    kinds = (ast.For, ast.While, ast.FunctionDef)
    around = [each for each in statements.nodes_in(file) if isinstance(each, kinds) and statements.spans(each, line)]
    return around[-1] if around and not isinstance(around[-1], ast.FunctionDef) else None


def innermost() -> tuple[int, int] | None:
    """Its variable, and the end of its `range`, which a progress bar or the like may wrap."""
    for frame in reversed(names.frames()):
        loop = loop_around(frame.f_code.co_filename, frame.f_lineno) if places.is_users(frame.f_code) else None
        if loop is None:
            continue
        with contextlib.suppress(AttributeError, LookupError, StopIteration, TypeError, ValueError):
            calls = (each for each in ast.walk(loop.iter) if isinstance(each, ast.Call) and len(each.args) < 3)
            bounds = next(each.args for each in calls if statements.base_of(each.func) in ("range", "trange"))
            variables = ChainMap(names.locals_of(frame), frame.f_globals)
            at, end = (min(int.__index__(value_of(each, variables)), 1 << 62) for each in (loop.target, bounds[-1]))
            return at, end
        break
    return None
