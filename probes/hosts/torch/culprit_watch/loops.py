"""Reads how many rounds a running loop is to have, without running any of the program's code."""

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
def loop_around(file: str, line: int) -> ast.stmt | None:
    kinds = (ast.For, ast.While, ast.FunctionDef)
    around = [each for each in statements.nodes_in(file) if isinstance(each, kinds) and statements.spans(each, line)]
    return around[-1] if around and not isinstance(around[-1], ast.FunctionDef) else None


def rounds_of_innermost() -> int | None:
    """The end of its `range`, which a progress bar or the like may wrap."""
    for frame in reversed(names.frames()):
        loop = loop_around(frame.f_code.co_filename, frame.f_lineno) if places.is_users(frame.f_code) else None
        if loop is None:
            continue
        for call in ast.walk(loop.iter) if isinstance(loop, ast.For) else ():
            if isinstance(call, ast.Call) and statements.base_of(call.func) in ("range", "trange"):
                with contextlib.suppress(LookupError, TypeError, ValueError):
                    end = value_of(call.args[:2][-1], ChainMap(dict(frame.f_locals), frame.f_globals))
                    return min(int.__index__(end), 1 << 62) if len(call.args) < 3 else None
        break
    return None
