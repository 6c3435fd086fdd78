"""Ranks that go different ways."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .bindings import fresh_name, is_visible
from .cuts import remove_manager
from .edit import Edit, code_of, nested
from .fault import Fault
from .flow import callees, name_at, trails, translate, values
from .graphs import may_hold_graph
from .source import quote, text
from .syntax import (
    calls_in,
    earlier,
    feeders,
    first_of,
    is_call,
    key_of,
    last_name,
    later,
    managers_of,
    need,
    only,
    reads,
    receiver,
    scope_of,
    statement_of,
    statements_around,
    writes,
)
from .training import all_backwards, is_optimizer, loops_running

DIST = "torch.distributed"
EXITS = (ast.Continue, ast.Break, ast.Return)
# On every rank, these would write one file many times, or give each rank weights of its own.
FOR_ONE_RANK = re.compile(
    r"save\w*|open|write\w*|dump|makedirs|mkdir|load_state_dict|\w*(normal|uniform)_|randn?(_like)?|apply"
)


def asks_for_rank(test: ast.expr) -> bool:
    words = (text(value) for part in ast.walk(test) if key_of(part) or part is test for value in (part, *values(part)))
    return any(re.search(r"rank|is_main|is_master|main_process|global_zero", word.lower()) for word in words)


def exits(branch: ast.If) -> bool:
    return isinstance(branch.body[-1], EXITS)


def branch_at(fault: Fault) -> ast.If:
    """Where the ranks part. A site may also be the `continue` in it, or what only some ranks reach."""
    nodes = list(fault.nodes([fault.cause, *fault.chain]))
    branches = [node for node in nodes if isinstance(node, ast.If)]
    branches += [each for node in nodes for each in statements_around(node) if isinstance(each, ast.If)]
    return first_of(branches)


def left_out(fault: Fault, block: list[ast.stmt]) -> ast.stmt:
    """The statement of the block that leads to the collective or the write."""
    ways = (trail for node in fault.nodes() for trail in trails(node))
    return first_of(each for trail in ways for each in trail if each in block)


def is_for_one_rank(statement: ast.AST, depth: int = 3) -> bool:
    calls = calls_in(statement)
    inner = (function for call in calls if depth for function in callees(call) if function.name != "forward")
    return any(FOR_ONE_RANK.fullmatch(last_name(call)) for call in calls) or any(
        is_for_one_rank(each, depth - 1) for each in inner
    )


def run_on_every_rank(fault: Fault) -> Iterator[Edit]:
    branch = branch_at(fault)
    is_conjunction = isinstance(branch.test, ast.BoolOp) and isinstance(branch.test.op, ast.And)
    tests = branch.test.values if isinstance(branch.test, ast.BoolOp) and is_conjunction else [branch.test]
    shared = [text(test) for test in tests if not asks_for_rank(test)]
    if len(shared) == len(tests) or not text(branch).startswith("if") or (shared and exits(branch)):
        return
    block = later(branch) if exits(branch) and len(branch.body) == 1 else branch.body
    line = left_out(fault, block)
    edit = Edit(f"run {quote(line)} on every rank")

    def guarded(code: str) -> str:
        return nested(f"if {' and '.join(shared)}:", code) if shared else code

    # These hand on, or wait for, what the one rank has done.
    if (
        block is branch.body
        and isinstance(line, ast.Expr)
        and is_call(line.value, "barrier", "broadcast", "broadcast_object_list")
    ):
        yield edit.remove(line, with_comments=True).insert_after(branch, guarded(code_of(line)))
        return
    moved, code = [line], code_of(line)
    entered = {each for node in fault.nodes() for trail in trails(node) if line in trail for each in trail}
    inner = next((call for call in calls_in(line) if entered & set(callees(call))), None)
    if isinstance(line, ast.Expr) and inner is not None and inner is not line.value:
        name = fresh_name("result", line)  # What prints or logs it stays where it is.
        moved, code = [], f"{name} = {text(inner)}"
        edit = Edit(f"run {quote(inner)} on every rank").replace(inner, name)
    inputs = feeders(earlier(line)[len(earlier(block[0])) :], reads(line if moved else need(inner)))
    if not any(map(is_for_one_rank, (*inputs, *moved))):
        code = code_of(*inputs) + "\n" + code if inputs else code
        yield edit.insert_before(branch, guarded(code)).remove(*inputs, *moved, with_comments=True)


def gather(edit: Edit, name: str, value: str, place: ast.stmt) -> Edit:
    """As objects, which needs no tensor on the backend's device."""
    code = f"{name} = [None] * {DIST}.get_world_size()\n{DIST}.all_gather_object({name}, "
    return edit.insert_before(place, f"{edit.spell(code, place)}{value})")


def decide_together(fault: Fault) -> Iterator[Edit]:
    branch = branch_at(fault)
    if asks_for_rank(branch.test) or not text(branch).startswith("if"):
        return
    name = fresh_name("votes", branch)
    works = any(calls_in(each, "backward", "step") for each in branch.body)
    if works or exits(branch) or any(calls_in(each, "backward", "step") for each in branch.orelse):
        edit = Edit(
            f"take this branch on all ranks if {quote(branch.test)} holds on {'all' if works else 'any'} of them"
        )
        yield gather(edit, name, f"bool({text(branch.test)})", branch).replace(
            branch.test, f"{'all' if works else 'any'}({name})"
        )


def average_metric(fault: Fault) -> Iterator[Edit]:
    metric = need(fault.cause.operation.argument("metrics", 1) if is_call(fault.cause.node, "step") else None)
    name, edit = fresh_name("metrics", metric), Edit(f"give the scheduler the mean of {quote(metric)} over the ranks")
    yield gather(edit, name, f"float({text(metric)})", fault.cause.statement).replace(
        metric, f"sum({name}) / len({name})"
    )


def wrapper_at(fault: Fault, place: ast.AST) -> str:
    """The name of the program's only DistributedDataParallel."""
    made = only(fault.program.calls("DistributedDataParallel"))
    name = only(writes(statement_of(made)))
    return name if scope_of(made) is scope_of(place) or is_visible(name, place) else need(name_at(values(made), place))


def join_uneven_loop(fault: Fault) -> Iterator[Edit]:
    loop = fault.cause.statement
    if isinstance(loop, ast.For) and calls_in(loop, "backward"):
        edit = Edit("run the loop under join(), so that a rank that is done still answers the others")
        yield edit.wrap(loop, f"with {wrapper_at(fault, loop)}.join():")


def call_wrapper(fault: Fault) -> Iterator[Edit]:
    for trail in trails(fault.cause.node):
        for call in (
            call
            for statement in trail
            if isinstance(statement, (ast.Assign, ast.Expr, ast.Return))
            for call in calls_in(statement)
        ):
            model = (
                call.func.value if isinstance(call.func, ast.Attribute) and call.func.attr == "forward" else call.func
            )
            if isinstance(model, ast.Attribute) and model.attr == "module":
                wrapper = text(model.value)
            elif key_of(model) in (
                key_of(made.args[0]) for made in fault.program.calls("DistributedDataParallel") if made.args
            ) and key_of(model):
                wrapper = wrapper_at(fault, call)
            else:
                continue
            yield Edit(f"call `{wrapper}` in place of {quote(call.func)}, so that gradients are averaged").replace(
                call.func, wrapper
            )


def drop_no_sync(fault: Fault) -> Iterator[Edit]:
    for region in statements_around(fault.cause.node):
        for manager in (each for each in managers_of(region) if is_call(each, "no_sync")):
            yield remove_manager(
                Edit("drop no_sync(), so that every backward pass averages the gradients"), region, manager
            )


def broadcast_weights(fault: Fault) -> Iterator[Edit]:
    cause = fault.cause.node
    if re.search(r"grad(?!\()|step", text(statement_of(cause)).replace("no_grad", "")):
        return  # The ranks would part again in the next step.
    around = statements_around(cause)
    branches = [each for each in around if isinstance(each, ast.If) and asks_for_rank(each.test)]
    writers = [each for each in around if isinstance(each, ast.For) and calls_in(each.iter, "parameters", "modules")]
    place = (branches or writers or around)[-1 if branches or writers else 0]
    is_wrapped = fault.program.calls("DistributedDataParallel")
    if not is_wrapped:
        place = need(next(iter(earlier(loops_running(only(all_backwards(cause)))[0])[-1:]), None))
    owners = [
        need(receiver(call))
        for made in fault.program.calls()
        if is_optimizer(made)
        for call in calls_in(made, "parameters")
    ]
    model = wrapper_at(fault, place) if is_wrapped else need(translate(only(owners), place))
    edit, name = Edit("broadcast the weights of rank 0 to the others"), fresh_name("tensor", place)
    loop = nested(
        f"for {name} in {model}.state_dict().values():", edit.spell(f"{DIST}.broadcast({name}, src=0)", place)
    )
    tests = branches[-1].test.values if branches and isinstance(branches[-1].test, ast.BoolOp) else []
    shared = [text(test) for test in tests if not asks_for_rank(test)]
    yield edit.insert_after(place, nested(f"if {' and '.join(shared)}:", loop) if shared else loop)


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
