"""Results that are kept with their graphs."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import bindings
from .edit import Edit
from .fault import Fault
from .flow import arguments_for, callers
from .graphs import may_hold_graph
from .operation import Operation
from .source import quote
from .syntax import COMPREHENSIONS, FILLING_METHODS, FUNCTIONS, is_call, last_of, need, scope_of


def graph_parts(kept: ast.expr) -> Iterator[ast.expr]:
    """Where to detach it. A helper such as `meter.update(loss)` may also be given plain numbers."""
    if isinstance(kept, (ast.Tuple, ast.List, ast.Dict)):
        for item in kept.values if isinstance(kept, ast.Dict) else kept.elts:
            yield from graph_parts(item) if may_hold_graph(item) else ()
        return
    if is_call(kept, "split", "chunk", "unbind", "tensor_split"):
        yield from graph_parts(need(Operation(kept).operand(0)))
        return
    names = [part for part in ast.walk(kept) if isinstance(part, ast.Name) and may_hold_graph(part)]
    parameters = [each for name in names for each in bindings(name.id, name)]
    method = scope_of(kept)
    is_helper = isinstance(method, FUNCTIONS) and method.name != "forward" and callers(method)
    if is_helper and parameters and all(isinstance(each, ast.arg) for each in parameters):
        given = (value for each in parameters if isinstance(each, ast.arg) for value in arguments_for(each))
        yield from (part for value in given if may_hold_graph(value) for part in graph_parts(value))
    elif not is_call(kept, "item", "detach", "tolist", "list", "tuple", "dict"):
        yield kept


def detach_kept(fault: Fault) -> Iterator[Edit]:
    statement = fault.cause.statement
    kept = need(getattr(statement, "value", None))
    collections = [each for each in ast.walk(kept) if isinstance(each, COMPREHENSIONS)]
    if len(collections) == 1 and not isinstance(statement, ast.AugAssign):
        kept = collections[0].value if isinstance(collections[0], ast.DictComp) else collections[0].elt
    elif isinstance(statement, ast.Expr):
        kept = last_of(kept.args if is_call(kept, *FILLING_METHODS, "add", "put") else [])
    parts = list(graph_parts(kept))
    # A number such as mse_loss's can sit in the storage of a whole batch, which only a copy lets go of.
    for method, what in ((".detach()", ""), (".detach().clone()", "a copy of ")) if parts else ():
        edit = Edit(f"keep {what}{quote(parts[0])} without its graph")
        for part in parts:
            edit.append(part, method)
        yield edit
