"""The order of a training step: clearing, backward, unscaling, clipping and the update."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .bindings import bindings
from .edit import Edit, code_of, is_plain_guard, nested
from .fault import Fault
from .flow import local_name, name_at, parting, translate, values, values_of_all
from .source import parent, quote, text
from .syntax import (
    FUNCTIONS,
    between,
    block_of,
    calls_in,
    comes_before,
    earlier,
    first_of,
    holds,
    is_call,
    key_of,
    later,
    line_in,
    loop_around,
    need,
    reads,
    receiver,
    scope_of,
    statement_of,
    statements_around,
    writes,
)
from .training import backwards_in, is_update, optimizers_of, parameters_given, scaler_of, stepped_by, updates_in

CLIPS = ("clip_grad_norm_", "clip_grad_norm", "clip_grad_value_")


def first_backward_for(step: ast.Call) -> ast.stmt | None:
    """Where the passes for the step begin, if they all run in its block, and not in earlier rounds of its loop."""
    first = None
    for statement in reversed(earlier(statement_of(step))):
        if updates_in(statement):
            break
        if any(isinstance(part, (ast.Continue, ast.Return)) for part in ast.walk(statement)) and first is None:
            return None
        first = statement if backwards_in(statement) else first
    return first


def insert_after_step(fault: Fault, summary: str, method: str) -> Iterator[Edit]:
    step = need(fault.symptom.call if is_call(fault.symptom.call, "step") else None)
    call = f"{text(need(stepped_by(step)))}.{method}"
    closure = scope_of(fault.cause.statement)
    given = values_of_all([*step.args, *(keyword.value for keyword in step.keywords)])
    if method == "zero_grad()" and isinstance(closure, ast.FunctionDef) and closure in given:
        first_pass = first_of(filter(backwards_in, closure.body))
        yield Edit(f"call {call} in the closure, before its backward passes").insert_before(first_pass, call)
        return
    # Clearing late also drops what other losses have added since the step, as a GAN's generator does.
    first = first_backward_for(step)
    has_rival = len(updates_in(loop_around(step) or scope_of(step))) > 1
    if first is not None and (has_rival or any(holds(first, node) for node in fault.nodes([fault.cause]))):
        yield Edit(f"call {call} before the backward pass of each step").insert_before(first, call)
    yield Edit(summary, call).insert_after(statement_of(step), call)


def call_step(fault: Fault, optimizer: str) -> Iterator[Edit]:
    backward = fault.symptom.statement
    name = need(name_at([fault.cause.node], backward) or local_name(optimizer, backward))
    loop = loop_around(backward) or scope_of(backward)
    edit = Edit(f"call {name}.step() in each step")
    for part in ast.walk(loop):
        if isinstance(part, ast.Expr) and key_of(part.value) == f"{name}.step":
            yield edit.append(part.value, "()")
            return
    # Its own passes are those after its zero_grad(), and the step goes where the gradients are complete.
    clears = [call for call in calls_in(loop, "zero_grad") if key_of(receiver(call)) == name]
    passes = [call for call in backwards_in(loop) if not clears or comes_before(clears[0], call)]
    place = statement_of(passes[0]) if passes else backward
    for statement in later(place):
        if calls_in(statement, "zero_grad") and not updates_in(statement):
            break
        if updates := updates_in(statement):
            place = statement_of(updates[0])
            break
        place = statement if backwards_in(statement) or calls_in(statement, *CLIPS) else place
    for update in updates_in(place):
        others = [key_of(stepped_by(each)) for each in updates_in(loop) if each is not update]
        if key_of(stepped_by(update)) in others:
            wrong = need(stepped_by(update))
            yield Edit(f"step {name} in place of {quote(wrong)}, which has had its step").replace(wrong, name)
            return
    scalers = [receiver(call) for call in calls_in(loop, "scale") if is_call(parent(need(parent(call))), "backward")]
    step = f"{text(need(scalers[0]))}.step({name})" if scalers else f"{name}.step()"
    yield edit.insert_after(place, step if clears else f"{step}\n{name}.zero_grad()")


def whole_of(statement: ast.stmt, outermost: ast.stmt) -> ast.stmt:
    """With the conditions, loops and contexts around it that exist only for it."""
    while (
        statement is not outermost and len(block_of(statement)) == 1 and not getattr(parent(statement), "orelse", None)
    ):
        statement = statement_of(need(parent(statement)))
    return statement


def movable(node: ast.AST, place: ast.stmt) -> tuple[ast.stmt, str]:
    """The statement to take out, so that the node runs at that place, and the code to put there."""
    _, own, _ = parting(node, place)
    for outer, inner in zip(own, own[1:]):
        # A helper that does nothing else moves as a whole.
        if isinstance(inner, FUNCTIONS) and len(inner.body) - bool(ast.get_docstring(inner)) == 1:
            node, own = outer, own[: own.index(inner)]
            break
    moved = whole_of(statement_of(node), first_of(each for each in own if each in statements_around(node)))
    code = code_of(moved)
    for outer in reversed(own[: own.index(moved)]):
        if isinstance(outer, ast.If) and is_plain_guard(outer) and scope_of(outer) is scope_of(place):
            code = nested(f"if {text(outer.test)}:", code)
    for name in (part for part in ast.walk(moved) if isinstance(part, ast.Name) and part.id not in writes(moved)):
        if name.id != "self" and bindings(name.id, name):
            code = re.sub(rf"(?<![\w.]){name.id}\b(?!=)", need(translate(name, place)), code)
    return moved, code


def move_clearing(fault: Fault, summary: str) -> Iterator[Edit]:
    """Before backward() it would drop the gradients that a loop means to accumulate."""
    step = first_of(node for node in fault.nodes(fault.chain) if isinstance(node, ast.Call) and is_update(node))
    first, after = first_backward_for(step), statement_of(step)
    moved, code = movable(fault.cause.node, first or after)
    edit = Edit(summary if first else "clear the gradients after the step").remove(moved, with_comments=True)
    yield edit.insert_before(first, code) if first else edit.insert_after(after, code)


def unscale_before(edit: Edit, step: ast.Call, place: ast.stmt) -> None:
    """Gradients that a GradScaler has yet to unscale are not ready to be clipped."""
    scaler = scaler_of(step)
    if scaler is None:
        return
    own = [call for call in calls_in(scope_of(step), "unscale_") if key_of(stepped_by(call)) == key_of(step.args[0])]
    here = [statement_of(call) for call in own if statement_of(call) in block_of(place)]
    if not any(comes_before(each, place) for each in here):
        edit.insert_before(place, f"{text(scaler)}.unscale_({text(step.args[0])})").remove(*here)


def move_before_symptom(fault: Fault, summary: str) -> Iterator[Edit]:
    if fault.cause.op == "zero_grad":
        yield from move_clearing(fault, summary)
        return
    place = fault.symptom.statement
    moved, code = movable(fault.cause.node, place)
    passed = between(moved, line) if (line := line_in(block_of(moved), place)) else []
    if writes(moved) & reads(*passed):
        return
    edit = Edit(summary).remove(moved, with_comments=True)
    unscale_before(edit, fault.symptom.call, place)
    yield edit.insert_before(place, code)


def unscale_first(fault: Fault) -> Iterator[Edit]:
    step = fault.symptom.call
    _, to_clip, to_step = parting(fault.cause.node, step)
    # A scaler unscales once for each step, so clipping that runs more often has to move.
    if len(to_step) > 1 or isinstance(to_clip[0], ast.For):
        yield from move_before_symptom(fault, "unscale and clip the gradients just before the step")
    if len(to_step) == 1:
        edit = Edit(f"call {text(need(scaler_of(step)))}.unscale_({text(step.args[0])}) before clipping")
        unscale_before(edit, step, to_clip[0])
        yield edit


def parameters_of(step: ast.Call) -> str:
    """Code for those that the step updates, to be run beside it."""
    given = map(parameters_given, optimizers_of(step))
    owners = {translate(need(receiver(each)), step) if is_call(each, "parameters") else None for each in given}
    if len(owners) == 1 and None not in owners:
        return f"{owners.pop()}.parameters()"
    return f'[p for group in {text(need(stepped_by(step)))}.param_groups for p in group["params"]]'


def clip_gradients(fault: Fault) -> Iterator[Edit]:
    step, place = fault.cause.call, fault.cause.statement
    if is_update(step) and not any(calls_in(each, *CLIPS) for each in block_of(place)):
        edit = Edit("clip the gradients to a norm of 1 before each step; this changes the large updates")
        unscale_before(edit, step, place)
        yield edit.insert_before(
            place, f"{edit.spell('torch.nn.utils.clip_grad_norm_', place)}({parameters_of(step)}, 1.0)"
        )


def clip_optimized(fault: Fault) -> Iterator[Edit]:
    clipped = need(fault.cause.operation.argument("parameters"))
    if scope_of(clipped) is scope_of(fault.symptom.node):
        edit = Edit(f"clip what the step updates, in place of {quote(clipped)}")
        yield edit.replace(clipped, parameters_of(fault.symptom.call))


def list_parameters(fault: Fault) -> Iterator[Edit]:
    clipped = need(fault.cause.operation.argument("parameters"))
    edit = Edit(f"make a list of {quote(clipped)}, which can be gone through more than once")
    for made in values(clipped):
        if isinstance(made, ast.GeneratorExp):
            edit.surround(made, *(("(list", ")") if isinstance(parent(made), ast.Call) else ("list", "")))
        elif made is not clipped and is_call(made, "parameters", "filter", "chain", "map"):
            edit.surround(made, "list(", ")")
    yield edit
