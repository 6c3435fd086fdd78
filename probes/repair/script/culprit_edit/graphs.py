"""Graphs that are carried from step to step."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator

from .bindings import assigned_value, bindings, bound_in
from .edit import Edit, code_of, nested
from .fault import Fault, is_layer
from .flow import class_members, classes_of, sources_of, values, values_of_all
from .operation import Operation
from .optimizers import make_leaves
from .source import Unfit, parent, quote, text
from .syntax import (
    FUNCTIONS,
    calls_in,
    class_of,
    dependents,
    earlier,
    feeders,
    feeders_of,
    first_of,
    holds,
    is_call,
    is_literal,
    is_stored,
    key_of,
    last_name,
    last_of,
    line_in,
    loop_around,
    need,
    qualified,
    reads,
    rebinds,
    receiver,
    scope_of,
    statements_around,
    uses_in,
    writes,
)
from .training import all_optimizers, backwards_in, loops_running, parameters_given, trained_by, updates_in

# Their results have no graph, whatever they are given.
PLAIN = ("item", "detach", "size", "numel", "tolist", "numpy", "argmax", "len", "int", "range", "time", "Parameter")
FACTORIES = ("zeros", "ones", "empty", "full", "rand", "randn", "randint", "arange", "tensor", "randperm")


def may_hold_graph(node: ast.AST, seen: frozenset[ast.AST] = frozenset()) -> bool:
    """Whether it is computed from the result of a call, such as a model's."""
    for value in set(values(node)) - seen:
        outer, name = parent(value), last_name(value).removesuffix("_like")
        if isinstance(value, ast.Call):
            is_plain = name in PLAIN or (name in FACTORIES and qualified(value.func)) or text(value.func) == "float"
            if not is_plain and not is_module(value):
                return True
        elif is_stored(value):
            whole = outer.value if isinstance(outer, ast.AugAssign) else assigned_value(need(outer))
            if whole is not None and may_hold_graph(whole, seen | {value}):
                return True
        elif isinstance(value, (ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Tuple)):
            parts = (part for part in ast.iter_child_nodes(value) if isinstance(part, ast.expr))
            if any(may_hold_graph(part, seen | {value}) for part in parts):
                return True
    return False


def is_tuple(found: list[ast.AST]) -> bool:
    """An LSTM's state is one."""
    for value in values_of_all(found):
        call = assigned_value(need(parent(value))) if is_stored(value) else value
        makers = values(call.func) if isinstance(call, ast.Call) else []
        if isinstance(value, ast.Tuple) or any(
            is_call(made, "LSTM" if is_stored(value) else "LSTMCell") for made in makers
        ):
            return True
    return False


def detaching(key: str, found: list[ast.AST]) -> str:
    """A statement that cuts the variable with these bindings from its graph."""
    if is_tuple(found):
        return f"{key} = tuple(part.detach() for part in {key})"
    if any(isinstance(value, (ast.List, ast.ListComp)) for value in values_of_all(found)):
        return f"{key} = [part.detach() for part in {key}]"
    return f"{key} = {key}.detach()"


def free_the_graph(edit: Edit, loop: ast.AST) -> Edit:
    """The last backward of a step has no reason left to keep the graph."""
    flag = Operation(backwards_in(loop)[-1]).argument("retain_graph")
    return edit.remove_argument(flag) if flag else edit


def step_of(fault: Fault) -> tuple[ast.For | ast.While, ast.stmt]:
    """The innermost loop that trains, and its last statement with a backward pass."""
    for node in fault.nodes([fault.symptom, fault.cause, *fault.chain]):
        for loop in reversed(loops_running(node)):
            if passes := backwards_in(loop):
                return loop, need(line_in(loop.body, passes[-1]))
    raise Unfit


def needs(statement: ast.stmt) -> set[str]:
    """The variables whose earlier values it may read."""
    if not isinstance(statement, ast.If):
        return reads(statement)
    needed = reads(statement.test)
    for arm in (statement.body, statement.orelse):
        needed |= functools.reduce(lambda keys, each: (keys - rebinds(each)) | needs(each), reversed(arm), set[str]())
    return needed


def inputs_of(backward: ast.stmt) -> set[str]:
    """What it depends on at the start of its block."""
    needed = reads(backward)
    for statement in reversed(feeders(earlier(backward), needed)):
        needed = (needed - rebinds(statement)) | needs(statement)
    return needed


def detach_variables(loop: ast.For | ast.While, backward: ast.stmt) -> Iterator[Edit]:
    carried = {}
    for key in sorted(inputs_of(backward) & writes(*loop.body)):
        found = [each for each in bound_in(scope_of(loop)).get(key, []) if line_in(loop.body, each)]
        is_detached = any(key in rebinds(each) and f"{key}.detach()" in text(each) for each in loop.body)
        if (
            any(map(may_hold_graph, found))
            and not is_detached
            and not (isinstance(loop, ast.For) and key in writes(loop.target))
        ):
            carried[key] = found
    if carried:
        edit = Edit(f"detach `{'`, `'.join(carried)}` between steps; gradients then stop at the start of each step")
        place = next(each for each in reversed(loop.body) if each is backward or writes(each) & set(carried))
        edit.insert_after(place, "\n".join(detaching(key, found) for key, found in carried.items()))
        yield free_the_graph(edit, loop)


def detach_attributes(fault: Fault, loop: ast.For | ast.While) -> Iterator[Edit]:
    """State that a module keeps on itself is cut before its forward uses it, unless a step runs that many times."""
    for node in fault.nodes([fault.cause, fault.symptom, *fault.chain]):
        method = scope_of(node)
        if not isinstance(method, FUNCTIONS) or not class_of(node) or holds(method, loop):
            continue
        if any(each not in (*loops_running(loop), loop) and not holds(method, each) for each in loops_running(node)):
            continue
        edit = Edit("detach the state that the module keeps; gradients then stop at the start of each call")
        for key, found in bound_in(method).items():
            first = next((each for each in method.body if key in reads(each)), None)
            if key.startswith("self.") and first and any(map(may_hold_graph, found)):
                initial = values_of_all(class_members(method.args.args[0], key.removeprefix("self.")))
                code = detaching(key, found)
                may_be_none = any(is_literal(value, None) for value in initial)
                edit.insert_before(first, nested(f"if {key} is not None:", code) if may_be_none else code)
        if edit.splices:
            yield free_the_graph(edit, loop)


def stale_statements(loop: ast.For | ast.While, backward: ast.stmt) -> list[ast.stmt]:
    """Those before the loop that compute, from weights, what each of its rounds uses."""
    weights = {key for update in updates_in(scope_of(loop)) for key in trained_by(update)}
    for outer in statements_around(loop):
        lines = feeders(earlier(outer), inputs_of(backward) - writes(*loop.body) - weights)
        lines = [line for line in lines if isinstance(line, ast.Assign) and not writes(line) & weights]
        if found := [
            line for line in dependents(lines, weights) if any(map(may_hold_graph, filter(is_stored, ast.walk(line))))
        ]:
            return found
    return []


def compute_anew(stale: list[ast.stmt], loop: ast.For | ast.While) -> Edit:
    edit = Edit(f"run {quote(stale[0])} anew in each step, with the weights as they are then")
    first = first_of(each for each in loop.body if reads(each) & writes(*stale))
    uses = (use for key in writes(*stale) for use in uses_in(scope_of(loop), key))
    if all(line_in([loop, *stale], use) for use in uses):
        return edit.move_before(stale, first)
    return edit.insert_before(first, code_of(*stale))  # Code outside the loop needs their results too.


def detach_stale(stale: list[ast.stmt], loop: ast.For | ast.While) -> Edit:
    """As for an old policy or a target, which is meant to stay as it was."""
    keys = sorted(writes(*stale) & reads(loop))
    edit = Edit(f"detach `{'`, `'.join(keys)}`, which all rounds of the loop share")
    for key in keys:
        last = last_of([each for each in stale if key in writes(each)])
        edit.insert_after(last, detaching(key, [each for each in bindings(key, loop) if holds(last, each)]))
    return edit


def joins_old_items(fault: Fault, loop: ast.For | ast.While) -> bool:
    """Whether the cause is given a list that the loop fills, and never makes anew."""
    filled = {key_of(receiver(call)) for call in calls_in(loop, "append")}
    kept = {key for key in filled if key and not any(key in rebinds(each) for each in loop.body)}
    return any(key_of(operand) in kept for node in fault.nodes([fault.cause]) for operand in Operation(node).operands)


def detach_carried_state(fault: Fault, may_detach: bool) -> Iterator[Edit]:
    yield from make_leaves(fault)
    loop, backward = step_of(fault)
    if joins_old_items(fault, loop):
        return  # Only the user knows whether the list should be emptied, or is a memory.
    stale = stale_statements(loop, backward)
    if may_detach:
        yield from detach_variables(loop, backward)
        yield from detach_attributes(fault, loop)
    # A model that the loop runs itself learns from that, and its earlier result is meant to stay as it was.
    models = {key_of(call.func) for each in stale for call in calls_in(each) if any(map(is_module, values(call.func)))}
    if stale and (may_detach or models & reads(*feeders_of(backward), backward)):
        yield free_the_graph(detach_stale(stale, loop), loop)
    elif stale:
        yield free_the_graph(compute_anew(stale, loop), loop)
    else:
        yield from detach_frozen_input(fault, loop)


def ancestry(node: ast.AST) -> set[ast.AST]:
    """The values that it may be computed from, the models that it or its functions call among them."""
    found, waiting = set[ast.AST](), [node]
    while waiting:
        parts = (part for part in ast.walk(waiting.pop()) if key_of(part))
        new = {value for part in parts for value in values(part) if isinstance(value, (ast.expr, *FUNCTIONS))} - found
        found |= new
        waiting += [value for value in new if not is_module(value)]
    return found


def detach_frozen_input(fault: Fault, loop: ast.For | ast.While) -> Iterator[Edit]:
    """What was computed before the loop from nothing that an optimizer is seen to train, such as a target."""
    given = [each for each in map(parameters_given, all_optimizers(fault.program)) if each]
    trained = {made for each in given for made in ancestry(each) if is_module(made)}
    classes = {each for made in trained for each in classes_of(made)}
    trained |= {made for each in given if isinstance(each, ast.List) for item in each.elts for made in values(item)}
    edit = Edit("detach what is computed once for all steps")
    for part in (part for part in ast.walk(fault.cause.node) if key_of(part)):
        for value in filter(None, map(assigned_value, sources_of(part))):
            is_once = loop not in loops_running(value) and class_of(value) not in classes
            if is_once and may_hold_graph(value) and not is_module(value) and not trained & ancestry(value):
                edit.append(value, ".detach()")
    yield edit


def is_module(made: ast.AST) -> bool:
    """Whether it constructs one, or another object."""
    return is_layer(made) or bool(isinstance(made, ast.Call) and classes_of(made))


def detach_between_rounds(fault: Fault, at: str) -> Iterator[Edit]:
    loop = loop_around(fault.site(at).node)
    if loop is not None and backwards_in(loop):
        yield from detach_variables(loop, need(line_in(loop.body, backwards_in(loop)[-1])))
