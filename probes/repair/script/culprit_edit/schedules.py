"""Schedulers that are stepped too often, too seldom, never, or for another optimizer."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .bindings import bindings, is_visible
from .edit import Edit
from .fault import Fault, is_alone
from .flow import callers, name_at, parting, translate, values
from .operation import Operation
from .source import Unfit, parent, quote, span, text
from .syntax import (
    FUNCTIONS,
    LOOPS,
    first_of,
    holds,
    is_call,
    is_literal,
    key_of,
    later,
    need,
    only,
    reads,
    receiver,
    scope_of,
    statement_of,
    statements_around,
    writes,
)
from .training import asks_for_rank, counter_of, is_update, loops_of, optimizers_of, scaler_of


def scheduler_at(edit: Edit, made: ast.AST, place: ast.stmt) -> str:
    """Its name there. A function that cannot see it gets it as a further argument."""
    name, function = name_at([made], place), scope_of(place)
    if name is not None:
        return name
    if not isinstance(function, FUNCTIONS) or not callers(function) or is_visible("scheduler", place):
        raise Unfit
    signature = function.args
    last = max(
        [*signature.args, *signature.kwonlyargs, *signature.defaults, *filter(None, signature.kw_defaults)], key=span
    )
    edit.surround(last, "", ", scheduler=None" if signature.defaults and not signature.kwonlyargs else ", scheduler")
    for call in callers(function):
        edit.add_argument(call, f"scheduler={need(name_at([made], call))}")
    return "scheduler"


def set_interval(made: ast.AST, interval: str) -> Iterator[Edit]:
    """Lightning steps a scheduler itself, as `configure_optimizers` tells it."""
    function = scope_of(made)
    if not isinstance(function, FUNCTIONS) or function.name != "configure_optimizers":
        return
    edit = Edit(f"have Lightning step the scheduler after each {interval}")
    for config in (part for part in ast.walk(function) if isinstance(part, ast.Dict)):
        entries = {key.value: value for key, value in zip(config.keys, config.values) if isinstance(key, ast.Constant)}
        if "scheduler" in entries and made not in values(entries["scheduler"]):
            continue
        if "interval" in entries:
            yield edit.replace(entries["interval"], f'"{interval}"')
        elif "scheduler" in entries:
            yield edit.surround(entries["scheduler"], "", f', "interval": "{interval}"')
        elif "lr_scheduler" in entries and made in values(entries["lr_scheduler"]):
            yield edit.surround(entries["lr_scheduler"], '{"scheduler": ', f', "interval": "{interval}"}}')
    for listed in (part for part in ast.walk(function) if isinstance(part, ast.List) and len(part.elts) == 1):
        if made in values(listed.elts[0]):
            yield edit.surround(listed.elts[0], '{"scheduler": ', f', "interval": "{interval}"}}')


def loops_of_schedule(fault: Fault) -> tuple[list[ast.stmt], list[ast.For | ast.While]]:
    """The way to the symptom since the scheduler was made, and the loops on it from that of the epochs inwards."""
    trail = parting(fault.cause.node, fault.symptom.node)[2]
    loops = loops_of(trail)
    lengths = reads(*fault.cause.call.args[1:], *fault.cause.call.keywords)
    for place, loop in enumerate(loops[:-1]):
        if "epoch" in counter_of(loop).lower() or (isinstance(loop, ast.For) and reads(loop.iter) & lengths):
            return trail, loops[place:]
    return trail, loops[-2:]


def metric_after(training: ast.stmt) -> tuple[ast.stmt, str]:
    """The validation loss that follows it, for a plateau to go by."""
    found = ((each, key) for each in later(training) for key in writes(each) if isinstance(each, ast.Assign))
    return only((each, key) for each, key in found if re.search("(val|eval|dev|test).*loss", key.lower()))


def is_written_for_batches(made: ast.Call) -> bool:
    """The numbers of a LambdaLR do not show what it counts, but its words may."""
    given = [*made.args[1:], *(keyword.value for keyword in made.keywords)]
    parts = (part for each in given for value in (each, *values(each)) for part in ast.walk(value))
    words = " ".join(part.arg if isinstance(part, ast.arg) else key_of(part) for part in parts).lower()
    return bool(re.search(r"(\b|_)(steps?|it|iters?|iterations?|updates?)\b", words)) and "epoch" not in words


def is_stepped_by_some_ranks(fault: Fault) -> bool:
    steps = (call for call in fault.program.calls("step") if fault.cause.node in values(receiver(call) or call))
    return any(
        isinstance(each, ast.If) and asks_for_rank(each.test) for call in steps for each in statements_around(call)
    )


def step_each_epoch(fault: Fault) -> Iterator[Edit]:
    made = fault.cause.call
    yield from set_interval(made, "epoch")
    trail, loops = loops_of_schedule(fault)
    is_stepped = not is_update(fault.symptom.call)
    if not is_stepped and is_stepped_by_some_ranks(fault):
        return
    if not is_stepped and is_call(made, "LambdaLR") and is_written_for_batches(made):
        yield step_after(fault.symptom.call, made)
        return
    if not loops or (is_stepped and (len(loops) == 1 or fault.symptom.call.args or not is_alone(fault.symptom.call))):
        return
    place, metric = trail[trail.index(loops[0]) + 1], ""
    if is_call(made, "ReduceLROnPlateau"):
        if is_literal(Operation(made).argument("mode", 1), "max"):
            return
        place, metric = metric_after(place)
    edit = Edit("")
    call = f"{scheduler_at(edit, made, place)}.step({metric})"
    edit.description = f"call {call} once after each epoch"
    edit.insert_after(place, call)
    yield edit.remove(fault.symptom.statement) if is_stepped else edit


def step_after(update: ast.Call, made: ast.AST) -> Edit:
    place = statement_of(update)
    if scaler_of(update):
        place = next((each for each in later(place) if is_call(getattr(each, "value", None), "update")), place)
    edit = Edit("step the scheduler after each step of the optimizer")
    return edit.insert_after(place, f"{scheduler_at(edit, made, place)}.step()")


def step_each_update(fault: Fault) -> Iterator[Edit]:
    if (
        is_update(fault.symptom.call)
        and not is_call(fault.cause.call, "ReduceLROnPlateau")
        and not is_stepped_by_some_ranks(fault)
    ):
        yield step_after(fault.symptom.call, fault.cause.call)


def move_step_to_update(fault: Fault) -> Iterator[Edit]:
    made = fault.cause.call
    yield from set_interval(made, "step")
    optimizers = set(values(need(Operation(made).argument("optimizer", 0))))
    updates = [call for call in fault.program.calls("step") if optimizers & set(optimizers_of(call))]
    if is_call(fault.symptom.node, "step") and is_alone(fault.symptom.node):
        yield step_after(only(updates), made).remove(fault.symptom.statement)


def rounds_of(loop: ast.For | ast.While, at: ast.AST) -> str:
    """Code for their number, as it can be written at that place."""
    source = need(loop.iter if isinstance(loop, ast.For) else None)
    while isinstance(source, ast.Call) and is_call(source, "enumerate", "tqdm"):
        source = source.args[0]
    if isinstance(source, ast.Call) and is_call(source, "range") and len(source.args) == 1:
        count = source.args[0]
        return text(count) if isinstance(count, ast.Constant) else need(translate(count, at))
    return f"len({need(translate(source, at))})"


def count_batches(fault: Fault, argument: str) -> Iterator[Edit]:
    made, (trail, loops) = fault.cause.call, loops_of_schedule(fault)
    length = need(Operation(made).argument(argument, 1 if argument in ("T_max", "step_size") else None))
    if len(loops) == 2 and trail[-2] is loops[1] and not isinstance(length, (ast.List, ast.Tuple)):
        batches = rounds_of(loops[1], made)
        yield Edit(f"multiply {argument} by {batches}, the batches of an epoch").append(length, f" * {batches}")
    elif len(loops) == 1 and argument == "T_max" and trail[-2] is loops[0]:
        steps = rounds_of(loops[0], made)
        yield Edit(f"set {argument} to {steps}, the number of its steps").replace(length, steps)


def rebuild_scheduler(fault: Fault) -> Iterator[Edit]:
    made, renewal = first_of(fault.nodes(fault.chain)), fault.cause.statement
    first = statement_of(made)
    if not (isinstance(first, ast.Assign) and isinstance(renewal, ast.Assign) and key_of(renewal.targets[0])):
        return
    if scope_of(first) is not scope_of(renewal) and not key_of(first.targets[0]).startswith("self."):
        return
    old = need(Operation(made).argument("optimizer", 0))
    names = (part for part in ast.walk(first.value) if isinstance(part, ast.Name) and not holds(old, part))
    renamed: dict[ast.expr, str] = {
        name: need(translate(name, renewal))
        for name in names
        if name.id != "self" and any(scope_of(each) is scope_of(first) for each in bindings(name.id, name))
    }
    renamed[old] = key_of(renewal.targets[0])
    code, start = text(first), span(first)[0]
    for node in sorted(renamed, key=span, reverse=True):
        code = code[: span(node)[0] - start] + renamed[node] + code[span(node)[1] - start :]
    edit = Edit(f"make {quote(first.targets[0])} again, for the new optimizer; it starts from its beginning")
    yield edit.insert_after(renewal, code)


def make_scheduler_once(fault: Fault) -> Iterator[Edit]:
    made, outermost = fault.cause.statement, None
    if not isinstance(made, ast.Assign):
        return
    loop = parent(made)
    while isinstance(loop, LOOPS) and not reads(made.value) & writes(loop):
        outermost, loop = loop, parent(loop)
    yield Edit(f"make {quote(made.targets[0])} once, before the loop").move_before([made], need(outermost))
