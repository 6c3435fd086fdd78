"""The parts of a training loop: its backward passes, its optimizers and their steps."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable

from .bindings import bindings
from .flow import making_calls, name_at, trails, translate, values
from .operation import Operation
from .program import Program
from .source import source_of, text
from .syntax import LOOPS, calls_in, is_call, key_of, last_name, need, qualified, receiver, scope_of

RANK = re.compile(r"rank|is_main|is_master|main_process|global_zero", re.IGNORECASE)
OPTIMIZER = re.compile(r"SGD|ASGD|\w*Adam\w*|RMSprop|Rprop|Adagrad|Adadelta|Adafactor|LBFGS|Lion|Muon|LAMB|LARS")


def is_optimizer(made: ast.AST) -> bool:
    return isinstance(made, ast.Call) and bool(OPTIMIZER.fullmatch(last_name(made)))


def all_optimizers(program: Program) -> list[ast.Call]:
    return list(filter(is_optimizer, program.calls()))


def parameters_given(made: ast.AST) -> ast.expr | None:
    """To the constructor of an optimizer."""
    return Operation(made, is_layer=True).argument("params", 0)


def owners_in(listings: Iterable[ast.AST]) -> list[ast.expr]:
    """`model` in `model.parameters()`."""
    calls = (call for each in listings for call in calls_in(each, "parameters", "named_parameters"))
    return [*filter(None, map(receiver, calls))]


def reads_gradient(node: ast.AST) -> bool:
    return any(last_name(part) == "grad" for part in ast.walk(node))


def stepped_by(call: ast.Call) -> ast.expr | None:
    """`optimizer` in `optimizer.step()` and in `scaler.step(optimizer)`."""
    return call.args[0] if scaler_of(call) else receiver(call)


def scaler_of(call: ast.Call) -> ast.expr | None:
    owner = receiver(call)
    if owner is None or not call.args or not is_call(call, "step", "unscale_"):
        return None
    return (
        owner
        if "scaler" in key_of(owner).lower() or any(is_call(each, "GradScaler") for each in values(owner))
        else None
    )


def optimizers_of(call: ast.Call) -> list[ast.Call]:
    """The constructors of the optimizer that it steps."""
    stepped = stepped_by(call)
    return [made for made in (values(stepped) if stepped else ()) if isinstance(made, ast.Call) and is_optimizer(made)]


def is_update(call: ast.Call) -> bool:
    """Whether it is an optimizer's step, and not a scheduler's or an environment's."""
    return is_call(call, "step") and (
        bool(optimizers_of(call)) or last_name(stepped_by(call)).lower().startswith("opt")
    )


def updates_in(node: ast.AST) -> list[ast.Call]:
    return list(filter(is_update, calls_in(node, "step")))


def backwards_in(node: ast.AST) -> list[ast.Call]:
    calls = calls_in(node, "backward", "manual_backward", "grad")
    return [call for call in calls if last_name(call) != "grad" or qualified(call.func).startswith("torch")]


def all_backwards(near: ast.AST) -> list[ast.Call]:
    return source_of(near).program.calls("backward")


def trained_by(step: ast.Call) -> set[str]:
    """The variables whose parameters the step updates, as they are called there."""
    owners: list[ast.expr] = []
    for given in filter(None, map(parameters_given, making_calls(need(stepped_by(step))))):
        owners += owners_in([given, *values(given)]) or [part for part in ast.walk(given) if isinstance(part, ast.Name)]
    return {translate(owner, step) or key_of(owner) for owner in owners} - {"", "self"}


def asks_for_rank(test: ast.AST, depth: int = 3) -> bool:
    """Whether a condition goes by the rank, and by nothing that changes."""
    if key_of(test) or isinstance(test, ast.Call):
        found = [value for value in values(test) if value is not test]
        return bool(RANK.search(text(test))) or bool(
            depth and found and all(asks_for_rank(each, depth - 1) for each in found)
        )
    parts = [part for part in ast.iter_child_nodes(test) if isinstance(part, ast.expr)]
    variables = [part for part in parts if any(map(key_of, ast.walk(part)))]
    return bool(variables) and all(asks_for_rank(part, depth) for part in variables)


def loops_of(trail: Iterable[ast.stmt]) -> list[ast.For | ast.While]:
    return [each for each in trail if isinstance(each, LOOPS)]


def loops_running(node: ast.AST) -> list[ast.For | ast.While]:
    """Outermost first, also in the functions that call its own."""
    return [loop for loop in max(map(loops_of, trails(node)), key=len) if loop is not node]


def counter_of(loop: ast.For | ast.While) -> str:
    """The variable that numbers its rounds, or nothing."""
    if isinstance(loop, ast.While):
        counters = (
            each for each in loop.body if isinstance(each, ast.AugAssign) and isinstance(each.value, ast.Constant)
        )
        return next((key_of(each.target) for each in counters), "")
    if isinstance(loop.target, ast.Tuple):
        return key_of(loop.target.elts[0]) if calls_in(loop.iter, "enumerate") else ""
    return key_of(loop.target) if any(calls_in(each, "range", "trange", "count") for each in values(loop.iter)) else ""


def counter_at(loop: ast.For | ast.While, node: ast.AST) -> str:
    """Its counter as it is called there, or nothing."""
    counter = counter_of(loop)
    if not counter or scope_of(loop) is scope_of(node):
        return counter
    return name_at(bindings(counter, loop.body[0]), node) or ""


def epoch_at(node: ast.AST) -> str:
    """A variable there that differs from one round of the loops around it to the next, or nothing."""
    return next(filter(None, (counter_at(loop, node) for loop in reversed(loops_running(node)))), "")
