"""Finds the line that made an argument of a call, in the call's source. A list leaves no other trace of it."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache

from .places import Place

SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef)


@functools.lru_cache(maxsize=16)
def made_at(call: Place, argument: int | str) -> Place:
    """The last assignment to the argument's variable, if it is sure to have run, and otherwise the call."""
    with contextlib.suppress(SyntaxError, ValueError, LookupError, StopIteration):
        tree = ast.parse("".join(linecache.getlines(call.file)))
        node = next(each for each in ast.walk(tree) if isinstance(each, ast.Call) and is_at(each, call))
        given = node.args[argument] if isinstance(argument, int) else {k.arg: k.value for k in node.keywords}[argument]
        while isinstance(given, ast.Subscript):
            given = given.value
        scope = [each for each in ast.walk(tree) if isinstance(each, SCOPES) and node in ast.walk(each)][-1]
        if isinstance(given, ast.Name):
            last = [each for each in scope.body if each.lineno < call.line and assigns(each, given.id)][-1]
            if isinstance(last, (ast.Assign, ast.AnnAssign)):
                return Place(call.file, last.lineno, -1, -1)
    return call


def is_at(node: ast.Call, place: Place) -> bool:
    return (node.lineno, node.col_offset) == (place.line, place.begin) and place.end in (-1, node.end_col_offset)


def assigns(statement: ast.stmt, name: str) -> bool:
    names = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
    return any(each.id == name and isinstance(each.ctx, ast.Store) for each in names)
