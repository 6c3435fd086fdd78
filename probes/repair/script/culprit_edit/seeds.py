"""Random numbers that come again."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import fresh_name
from .edit import Edit, nested
from .fault import Fault
from .flow import Trail, attributes_of, classes_of, trails, values, values_of_all
from .operation import Operation
from .source import quote, source_of, text
from .syntax import (
    FUNCTIONS,
    ancestors,
    calls_in,
    is_without_gradients,
    last_name,
    need,
    only,
    reads,
    scope_of,
    statements_around,
    writes,
)
from .training import counter_at, counter_of, loops_of, loops_running

# How each kind of generator is made from a seed.
GENERATORS = {
    "default_rng": "{}({})",
    "RandomState": "{}({} % 2**32)",
    "Random": "{}({})",
    "Generator": "{}().manual_seed({})",
}


def only_seeds(function: ast.AST) -> bool:
    return all(
        "seed" in last_name(call) or last_name(call) == "is_available" or text(call.func) == "str"
        for call in calls_in(function)
    )


def repeated_seedings(fault: Fault) -> list[Trail]:
    """The ways to the cause through a loop. Each ends at the call of a helper such as `set_seed`, if there is one."""
    found = []
    for trail in trails(fault.cause.node):
        helper = next((each for each in trail if isinstance(each, FUNCTIONS) and only_seeds(each)), None)
        found.append(trail[: trail.index(helper)] if helper else trail)
    looping = [trail for trail in found if loops_of(trail)]
    return looping or [trail for trail in found if len(found) == 1 and trail]


def evaluates(function: ast.AST) -> bool:
    return not calls_in(function, "backward") and (
        bool(calls_in(function, "eval")) or any(map(is_without_gradients, ast.walk(function)))
    )


def remove_seeding(fault: Fault, is_of_torch: bool) -> Iterator[Edit]:
    seeding = only(trail[-1] for trail in repeated_seedings(fault))
    if not isinstance(seeding, ast.Expr):
        return
    function, loops = scope_of(seeding), loops_of(statements_around(seeding))
    if is_of_torch and isinstance(function, FUNCTIONS) and evaluates(function):
        edit = Edit(f"give the generators their state back after {function.name}(), which then still repeats")
        yield edit.insert_before(function, edit.spell("@torch.random.fork_rng()", function))
    elif loops and not reads(seeding) & writes(loops[-1]):
        yield Edit(f"run {quote(seeding)} once, before the loop").move_before([seeding], loops[-1])
        return
    yield Edit(f"do not set the seed again with {quote(seeding)}").remove(seeding)


def vary_seed(fault: Fault) -> Iterator[Edit]:
    generator = Operation(fault.cause.node).argument("generator")
    near = values(generator) if generator else [trail[-1] for trail in repeated_seedings(fault)]
    seedings = [call for node in near for call in calls_in(node) if "seed" in last_name(call) and call.args]
    seed = only(seedings).args[0]
    *outer, loop = need(loops_running(seed) or None)
    # In the loop of the batches, the epoch is the same for many calls, and a batch's number comes again.
    is_once_a_round = not outer or "epoch" in counter_of(loop).lower()
    counter = counter_at(loop, seed)
    if is_once_a_round and counter and counter not in reads(seed):
        yield Edit(f"add `{counter}` to the seed {quote(seed)}").append(seed, f" + {counter}")


def generators_of(made: ast.AST, path: str, depth: int = 3) -> Iterator[tuple[str, ast.Call]]:
    """Those that an object of the user's holds, itself or through others such as a transform."""
    for attribute, found in attributes_of(made):
        for value in values_of_all(found):
            inner = path + attribute
            if calls := [call for call in calls_in(value, *GENERATORS) if not classes_of(value)]:
                yield inner, calls[0]
            elif depth:
                yield from generators_of(value, inner, depth - 1)


def seed_workers(fault: Fault) -> Iterator[Edit]:
    loader = Operation(fault.cause.call)
    dataset = only(values(need(loader.argument("dataset"))))
    generators = dict(generators_of(dataset, "info.dataset"))
    if (
        loader.argument("worker_init_fn")
        or not generators
        or any(source_of(each) is not fault.cause.source for each in generators.values())
    ):
        return
    edit = Edit("give each worker a generator of its own, with a new seed in each epoch")
    name = fresh_name("seed_worker", fault.cause.node)
    top = [each for each in ancestors(fault.cause.node) if isinstance(each, ast.stmt)][-1]
    lines = [edit.spell("info = torch.utils.data.get_worker_info()", top)]
    lines += [
        f"{path} = " + GENERATORS[last_name(made)].format(text(made.func), "info.seed")
        for path, made in generators.items()
    ]
    edit.insert_before(top, nested(f"def {name}(worker_id):", "\n".join(lines)) + "\n\n")
    yield edit.set_argument(loader, "worker_init_fn", name)
