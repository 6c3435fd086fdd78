"""Which assignments, parameters and definitions a variable may have its value from."""

from __future__ import annotations

import ast
from functools import cache

from .source import Source, parent, source_of
from .syntax import (
    COMPREHENSIONS,
    FUNCTIONS,
    LOOPS,
    ancestors,
    earlier,
    first_of,
    holds,
    is_stored,
    key_of,
    rebinds,
    scope_of,
    statements_around,
)


@cache
def bindings_by_scope(source: Source) -> dict[ast.AST, dict[str, list[ast.AST]]]:
    found: dict[ast.AST, dict[str, list[ast.AST]]] = {}
    declared = {(scope_of(node), name) for node in source.nodes if isinstance(node, ast.Global) for name in node.names}
    for node in source.nodes:
        if isinstance(node, (*FUNCTIONS, ast.ClassDef)):
            key = node.name
        elif isinstance(node, ast.arg):
            key = node.arg
        elif is_stored(node) and not any(isinstance(outer, ast.comprehension) for outer in ancestors(node)):
            key = key_of(node)
        else:
            continue
        scope = source.tree if (scope_of(node), key) in declared else scope_of(node)
        found.setdefault(scope, {}).setdefault(key, []).append(node)
    return found


def bound_in(scope: ast.AST) -> dict[str, list[ast.AST]]:
    return bindings_by_scope(source_of(scope)).get(scope, {})


def scopes_around(node: ast.AST) -> list[ast.AST]:
    """Those whose variables it can see, innermost first."""
    outer = (each for each in ancestors(parent(scope_of(node))) if isinstance(each, (*FUNCTIONS, ast.Module)))
    return [scope_of(node), *outer]


@cache
def bindings(key: str, at: ast.AST) -> list[ast.AST]:
    """Those that may reach that place, the nearest first."""
    for outer in ancestors(at):
        for loop in outer.generators if isinstance(outer, COMPREHENSIONS) else ():
            if targets := [part for part in ast.walk(loop.target) if key_of(part) == key]:
                return targets
    own, *enclosing = (bound_in(scope).get(key, []) for scope in scopes_around(at))
    if not own:
        return next(filter(None, enclosing), [])
    found: list[ast.AST] = []
    holders = {outer for binding in own for outer in ancestors(binding)}
    for statement in statements_around(at):
        for previous in (each for each in reversed(earlier(statement)) if each in holders):
            found += [binding for binding in own if holds(previous, binding)]
            if key in rebinds(previous):
                return list(dict.fromkeys(found))
        around = parent(statement)
        for header in [around.target] if isinstance(around, ast.For) else getattr(around, "items", []):
            if targets := [binding for binding in own if holds(header, binding)]:
                return list(dict.fromkeys(found + targets))
        if isinstance(around, LOOPS):
            found += [binding for binding in own if holds(around, binding)]
    found += [binding for binding in own if isinstance(binding, ast.arg)]
    return list(dict.fromkeys(found))


def assigned_value(binding: ast.AST) -> ast.expr | None:
    """What is written on the right of it, also in `a, b = x, y`."""
    outer = parent(binding)
    if isinstance(outer, (ast.Assign, ast.AnnAssign, ast.NamedExpr)):
        return outer.value
    if isinstance(outer, (ast.Tuple, ast.List)):
        whole = assigned_value(outer)
        if isinstance(whole, (ast.Tuple, ast.List)) and len(whole.elts) == len(outer.elts):
            return whole.elts[[*outer.elts].index(binding)]  # type: ignore[arg-type]
    return None


def local_value(node: ast.expr) -> ast.expr:
    """The expression behind a variable with one assignment in this function that reaches it, or else the node."""
    seen = {node}
    while len(found := bindings(key_of(node), node) if key_of(node) else []) == 1:
        value = assigned_value(found[0])
        if value is None or value in seen or scope_of(value) is not scope_of(node):
            break
        seen.add(node := value)
    return node


def is_visible(key: str, at: ast.AST) -> bool:
    root = key.replace("[", ".").partition(".")[0]
    return bool(bindings(root, at)) or root in source_of(at).imports


def fresh_name(wanted: str, at: ast.AST) -> str:
    """One that hides nothing there."""
    bound = (key for scope in scopes_around(at) for key in bound_in(scope))
    taken = {*source_of(at).imports, *bound, *map(key_of, ast.walk(scope_of(at)))}
    return first_of(name for name in (wanted, *(f"{wanted}_{n}" for n in range(2, 99))) if name not in taken)
