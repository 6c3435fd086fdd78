"""Two backward passes through one graph."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import fresh_name
from .edit import Edit
from .fault import Fault
from .flow import callees, parting
from .graphs import may_hold_graph
from .operation import Operation
from .source import parent, quote, text
from .syntax import (
    between,
    block_of,
    calls_in,
    feeders_of,
    first_of,
    is_call,
    key_of,
    last_name,
    later,
    line_in,
    need,
    operand_text,
    reads,
    receiver,
    statement_of,
    uses_in,
    writes,
)
from .training import backwards_in, trained_by, updates_in


def first_backward(fault: Fault) -> ast.Call:
    return first_of(
        node for node in fault.nodes(fault.chain) if isinstance(node, ast.Call) and node in backwards_in(node)
    )


def lines_behind(backward: ast.stmt) -> list[ast.stmt]:
    return [*feeders_of(backward), backward]


def updates_under(statement: ast.stmt) -> list[ast.Call]:
    """Its own, and those of the functions that it calls."""
    called = [function for call in calls_in(statement) for function in callees(call)]
    return [call for code in (statement, *called) for call in updates_in(code)]


def uses_by_rival(first: ast.stmt, second: ast.stmt, shared: list[ast.stmt]) -> list[ast.expr]:
    """Of two rivals' backward passes, one is not meant for the network that made their shared input."""
    steps = [call for each in (first, *later(first)) for call in updates_under(each)]
    if len(steps) < 2 or not shared:
        return []
    makers = reads(*shared)
    cut, kept = (second, first) if trained_by(steps[0]) & makers else (first, second)
    if trained_by(steps[0 if cut is first else -1]) & makers:
        return []
    lines = [each for each in lines_behind(cut) if each not in lines_behind(kept)]
    uses = [use for each in lines for key in writes(*shared) for use in uses_in(each, key)]
    return [use for use in uses if last_name(parent(use)) not in ("detach", "size", "shape", "device")]


def detach_for_first_loss(fault: Fault) -> Iterator[Edit]:
    _, (first, *_), (second, *_) = parting(first_backward(fault), fault.symptom.node)
    shared = [each for each in lines_behind(first) if each in lines_behind(second)]
    shared = [each for each in shared if isinstance(each, ast.Assign) and may_hold_graph(each.value)]
    if uses := uses_by_rival(first, second, shared):
        cut = first if line_in(lines_behind(first), uses[0]) else second
        edit = Edit(f"detach {quote(uses[0])} for {quote(cut)}, which then no longer trains what made it")
        for use in uses:
            edit.append(use, ".detach()")
        yield edit


def retain_graph(fault: Fault) -> Iterator[Edit]:
    first = first_backward(fault)
    if first is not fault.symptom.node:
        edit = Edit(f"keep the graph for the second pass: give {quote(first)} retain_graph=True")
        yield edit.set_argument(Operation(first), "retain_graph", "True")


def sum_losses(fault: Fault) -> Iterator[Edit]:
    """Only where nothing between the two passes uses the gradients."""
    last = first_of(node for node in fault.nodes([fault.symptom, fault.cause]) if is_call(node, "backward"))
    lines = [each for each in block_of(statement_of(last)) if backwards_in(each)]
    passes = [each.value for each in lines if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call)]
    if len(lines) != 2 or len(passes) != 2 or any(call.args for call in passes):
        return
    passed, (first, second) = between(*lines), (need(receiver(call)) for call in passes)
    uses_gradients = any(
        "grad" in last_name(part) or is_call(part, "step") for each in passed for part in ast.walk(each)
    )
    if not uses_gradients:
        edit, name = Edit(f"call backward() once, on the sum of {quote(first)} and {quote(second)}"), key_of(first)
        if name and name not in writes(*passed):
            edit.remove(lines[0])
        else:
            name = fresh_name("first_loss", first)
            edit.replace(lines[0], f"{name} = {text(first)}")
        yield edit.replace(passes[1], f"({name} + {operand_text(second)}).backward()")
