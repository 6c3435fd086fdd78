"""Ranks that go different ways."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .bindings import fresh_name
from .edit import Edit, code_of, is_elif, nested
from .fault import Fault
from .flow import callees, trails
from .source import quote, text
from .syntax import (
    between,
    block_of,
    calls_in,
    earlier,
    feeders,
    first_of,
    holds,
    is_call,
    last_name,
    later,
    need,
    only,
    qualified,
    reads,
    statements_around,
)
from .training import asks_for_rank

DIST = "torch.distributed"
EXITS = (ast.Continue, ast.Break, ast.Return)
# On every rank, these would write one file many times, or give each rank weights of its own.
FOR_ONE_RANK = re.compile(
    r"save\w*|open|write\w*|dump|makedirs|mkdir|load_state_dict|\w*(normal|uniform)_|randn?(_like)?|apply"
)


def exits(branch: ast.If) -> bool:
    return isinstance(branch.body[-1], EXITS)


def conditions_of(branch: ast.If) -> list[ast.expr]:
    test = branch.test
    return test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]


def is_for_some_ranks(branch: ast.If) -> bool:
    """As opposed to one that any rank may take, or by which one skips a batch now and then."""
    return asks_for_rank(branch.test) if exits(branch) else any(map(asks_for_rank, conditions_of(branch)))


def guarded(code: str, branch: ast.If) -> str:
    """Under those of its conditions that hold alike on all ranks."""
    shared = [text(test) for test in conditions_of(branch) if not asks_for_rank(test)]
    return nested(f"if {' and '.join(shared)}:", code) if shared else code


def branch_at(fault: Fault) -> ast.If:
    """Where the ranks part. A site may also be the `continue` in it, or what only some ranks reach."""
    nodes = list(fault.nodes([fault.cause, *fault.chain]))
    branches = [node for node in nodes if isinstance(node, ast.If)]
    around = [each for node in nodes for each in statements_around(node) if isinstance(each, ast.If)]
    return first_of([*branches, *filter(is_for_some_ranks, around), *around])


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


def is_evaluation(line: ast.stmt) -> bool:
    """One without a collective of its own is better left to one rank, which calls the wrapper's module."""
    parts = [line, *(function for call in calls_in(line) for function in callees(call))]
    has_collective = any(qualified(call.func).startswith(DIST) for part in parts for call in calls_in(part))
    return not has_collective and any(calls_in(part, "eval") for part in parts)


def run_on_every_rank(fault: Fault) -> Iterator[Edit]:
    branch = branch_at(fault)
    if not is_for_some_ranks(branch) or is_elif(branch):
        return
    line = left_out(fault, [*branch.body, *later(branch)] if exits(branch) else branch.body)
    block = block_of(line)
    edit = Edit(f"run {quote(line)} on every rank")

    # These hand on, or wait for, what the one rank has done.
    if is_call(getattr(line, "value", None), "barrier", "broadcast", "broadcast_object_list"):
        if block is branch.body:
            yield edit.remove(line, with_comments=True).insert_after(branch, guarded(code_of(line), branch))
        else:
            yield edit.insert_before(branch.body[-1], text(line))
        return
    moved, code = [line], code_of(line)
    entered = {each for node in fault.nodes() for trail in trails(node) if line in trail for each in trail}
    inner = next((call for call in calls_in(line) if entered & set(callees(call))), None)
    if isinstance(line, ast.Expr) and inner is not None and inner is not line.value:
        name = fresh_name("result", line)  # What prints or logs it stays where it is.
        moved, code = [], f"{name} = {text(inner)}"
        edit = Edit(f"run {quote(inner)} on every rank").replace(inner, name)
    inputs = feeders(
        earlier(line) if block is branch.body else between(branch, line), reads(line if moved else need(inner))
    )
    if not any(map(is_for_one_rank, (*inputs, *moved))) and not is_evaluation(line):
        code = code_of(*inputs) + "\n" + code if inputs else code
        yield edit.insert_before(branch, guarded(code, branch)).remove(*inputs, *moved, with_comments=True)


def gathering(edit: Edit, name: str, value: str, place: ast.stmt) -> str:
    """Code that lists each rank's value. As objects, they need no tensor on the backend's device."""
    size, gather = (edit.spell(f"{DIST}.{function}", place) for function in ("get_world_size", "all_gather_object"))
    return f"{name} = [None] * {size}()\n{gather}({name}, {value})"


def share_exit(outer: ast.If) -> Iterator[Edit]:
    """One rank decides, deep in its own branch, to leave the loop."""
    leaving = only(part for part in ast.walk(outer) if isinstance(part, (ast.Break, ast.Continue)))
    way = [each for each in statements_around(leaving) if holds(outer, each) and each is not outer]
    if len(way) > 1 and all(not later(each) and isinstance(each, (ast.If, ast.Break, ast.Continue)) for each in way):
        flag, name = fresh_name("leaves", outer), fresh_name("votes", outer)
        edit = Edit(f"have all ranks `{text(leaving)}` when one decides to")
        edit.insert_before(outer, f"{flag} = False").replace(leaving, f"{flag} = True")
        code = gathering(edit, name, flag, outer) + "\n" + nested(f"if any({name}):", text(leaving))
        yield edit.insert_after(outer, code)


def decide_together(fault: Fault) -> Iterator[Edit]:
    branch = branch_at(fault)
    around = [each for each in statements_around(branch) if isinstance(each, ast.If) and is_for_some_ranks(each)]
    if around and (around[-1] is not branch or not exits(branch)):
        yield from share_exit(around[-1])
        return
    if is_for_some_ranks(branch) or is_elif(branch):
        return
    name = fresh_name("votes", branch)
    works = any(calls_in(each, "backward", "step") for each in branch.body)
    if works or exits(branch) or any(calls_in(each, "backward", "step") for each in branch.orelse):
        vote = "all" if works else "any"
        edit = Edit(f"take this branch on all ranks if {quote(branch.test)} holds on {vote} of them")
        edit.insert_before(branch, gathering(edit, name, f"bool({text(branch.test)})", branch))
        yield edit.replace(branch.test, f"{vote}({name})")


def average_metric(fault: Fault) -> Iterator[Edit]:
    metric = need(fault.cause.operation.argument("metrics", 1) if is_call(fault.cause.node, "step") else None)
    name, edit = fresh_name("metrics", metric), Edit(f"give the scheduler the mean of {quote(metric)} over the ranks")
    place = fault.cause.statement
    edit.insert_before(place, gathering(edit, name, f"float({text(metric)})", place))
    yield edit.replace(metric, f"sum({name}) / len({name})")
