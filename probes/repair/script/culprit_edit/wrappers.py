"""How a DistributedDataParallel is used, and what keeps its replicas equal."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import assigned_value, fresh_name, is_visible, local_value
from .cuts import remove_manager
from .edit import Edit, nested
from .fault import Fault
from .flow import name_at, outermost_part, parting, trails, values_of_all
from .graphs import may_hold_graph
from .ranks import DIST, branch_at, guarded, is_for_some_ranks
from .source import parent, quote, text
from .syntax import (
    calls_in,
    comes_before,
    earlier,
    first_of,
    is_call,
    is_literal,
    key_of,
    last_name,
    later,
    managers_of,
    need,
    only,
    reads,
    scope_of,
    statement_of,
    statements_around,
    uses_in,
    writes,
)
from .training import all_backwards, backwards_in, loops_running, trained_by, updates_in


def wrappers(fault: Fault) -> list[ast.Call]:
    return fault.program.calls("DistributedDataParallel")


def wrapper_at(fault: Fault, place: ast.AST) -> str:
    """The name of the program's only DistributedDataParallel."""
    name = only(key for made in wrappers(fault) for key in writes(statement_of(made)))
    is_here = is_visible(name, place) or any(scope_of(made) is scope_of(place) for made in wrappers(fault))
    return name if is_here else need(name_at(values_of_all(wrappers(fault)), place))


def join_uneven_loop(fault: Fault) -> Iterator[Edit]:
    loop = fault.cause.statement
    if isinstance(loop, ast.For) and calls_in(loop, "backward"):
        edit = Edit("run the loop under join(), so that a rank that is done still answers the others")
        yield edit.wrap(loop, f"with {wrapper_at(fault, loop)}.join():")


def wrapper_behind(fault: Fault, call: ast.Call) -> str | None:
    """The one whose module the call runs without it."""
    model = call.func.value if isinstance(call.func, ast.Attribute) and call.func.attr == "forward" else call.func
    if isinstance(model, ast.Attribute) and model.attr == "module":
        return text(model.value)
    if isinstance(model, ast.Call) and is_call(model, "unwrap_model"):
        return text(model.args[0])
    value = local_value(model)
    if isinstance(value, ast.Attribute) and value.attr == "module":
        return text(value.value)
    is_inner = key_of(model) and any(key_of(model) in map(key_of, made.args[:1]) for made in wrappers(fault))
    return wrapper_at(fault, call) if is_inner else None


def call_wrapper(fault: Fault) -> Iterator[Edit]:
    lines = (each for trail in trails(fault.cause.node) for each in trail if not hasattr(each, "body"))
    for call in (call for line in lines for call in calls_in(line)):
        if wrapper := wrapper_behind(fault, call):
            edit = Edit(f"call `{wrapper}` in place of {quote(call.func)}, so that gradients are averaged")
            yield edit.replace(call.func, wrapper)


def call_module(fault: Fault) -> Iterator[Edit]:
    branch = branch_at(fault)
    if is_for_some_ranks(branch) and not backwards_in(branch):
        name = wrapper_at(fault, branch)
        edit = Edit(f"run `{name}.module` in this branch, which needs no other rank")
        for use in (use for line in branch.body for use in uses_in(line, name)):
            outer = parent(use)
            if isinstance(outer, (ast.Call, ast.keyword)):
                edit.append(use, ".module")
        yield edit


def loop_over_parameters(around: list[ast.stmt]) -> ast.stmt:
    """Or else the innermost of these statements, which is the first."""
    listings = ("parameters", "named_parameters", "modules")
    return next((each for each in around if isinstance(each, ast.For) and calls_in(each.iter, *listings)), around[0])


def unfreezes(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return is_call(node, "requires_grad_") and not any(is_literal(flag, False) for flag in node.args)
    return last_name(node) == "requires_grad" and is_literal(assigned_value(node), True)


def wrap_again(fault: Fault) -> Iterator[Edit]:
    made = only(wrappers(fault))
    name, options = wrapper_at(fault, made), "".join(f", {text(each)}" for each in (*made.args[1:], *made.keywords))
    for change in filter(unfreezes, fault.program.nodes()) if fault.cause.node is made else [fault.cause.node]:
        lines = outermost_part(parting(made, change)[2])
        if lines and scope_of(lines[0]) is scope_of(made) and comes_before(made, lines[0]):
            edit = Edit("wrap the model again, so that the gradients of its new parameters are averaged too")
            yield edit.insert_after(
                loop_over_parameters(lines[::-1]), f"{name} = {text(made.func)}({name}.module{options})"
            )


def drop_no_sync(fault: Fault) -> Iterator[Edit]:
    for region in statements_around(fault.cause.node):
        for manager in (each for each in managers_of(region) if is_call(each, "no_sync")):
            yield remove_manager(
                Edit("drop no_sync(), so that every backward pass averages the gradients"), region, manager
            )


def broadcast(model: str, place: ast.stmt, edit: Edit) -> str:
    name = fresh_name("tensor", place)
    return nested(
        f"for {name} in {model}.state_dict().values():", edit.spell(f"{DIST}.broadcast({name}, src=0)", place)
    )


def broadcast_weights(fault: Fault) -> Iterator[Edit]:
    around, edit = statements_around(fault.cause.node), Edit("broadcast the weights of rank 0 to the others")
    if {"grad", "step", "clip_grad_norm_", "clip_grad_value_"} & set(map(last_name, ast.walk(around[0]))):
        return  # The ranks would part again in the next step.
    if not wrappers(fault):  # The program averages its gradients itself.
        loop = first_of(loops_running(only(all_backwards(around[0]))))
        model = only(trained_by(only(updates_in(loop))))
        yield edit.insert_before(loop, broadcast(model, loop, edit))
        return
    branches = [each for each in around if isinstance(each, ast.If) and is_for_some_ranks(each)]
    place = branches[-1] if branches else loop_over_parameters(around)
    code = broadcast(wrapper_at(fault, place), place, edit)
    yield edit.insert_after(place, guarded(code, branches[-1]) if branches else code)


def keep_in_loss(fault: Fault) -> Iterator[Edit]:
    branch = fault.cause.node
    if not isinstance(branch, ast.If):
        return
    outside = reads(*earlier(branch), *later(branch), branch.test)
    for total in (each for each in branch.body if isinstance(each, (ast.Assign, ast.AugAssign))):
        loss = only(writes(total))
        names = {part.id: part for each in branch.body for part in ast.walk(each) if isinstance(part, ast.Name)}
        outputs = [
            key for key, part in names.items() if key not in outside | writes(*branch.body) and may_hold_graph(part)
        ]
        if outputs and loss in reads(total) and loss in outside:
            edit = Edit(f"keep `{'`, `'.join(outputs)}` in the loss when the branch is not taken, with a weight of 0")
            yield edit.insert_before(branch, f"{loss} = {loss}" + "".join(f" + 0 * {key}.sum()" for key in outputs))
