"""Layers in the wrong one of train and eval mode."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import is_visible
from .edit import Edit, code_of
from .fault import Fault
from .flow import Trail, bindings_named, name_at, parting, trails, translate, values, values_of_all
from .source import quote, text
from .syntax import (
    FUNCTIONS,
    between,
    block_of,
    calls_in,
    comes_before,
    earlier,
    feeders_of,
    first_of,
    is_call,
    is_without_gradients,
    key_of,
    later,
    managers_of,
    need,
    qualified,
    reads,
    receiver,
    scope_of,
    statement_of,
)
from .training import all_backwards, backwards_in, loops_of


def model_at(fault: Fault, place: ast.stmt) -> str | None:
    """Code for the model in which the symptom's layer runs."""
    root = fault.symptom.module.partition(".")[0]
    named = bindings_named(root, place) if root else []
    made = values_of_all(named)
    calls = [node for node in fault.nodes([fault.cause, fault.symptom]) if isinstance(node, ast.Call)]
    written = [receiver(call) if is_call(call, "eval") else call.func for call in calls]
    # Several models may be of one class, and the finding's own lines show which of them is meant.
    own = [value for each in written if each for value in values(each) if value in made]
    if name := name_at(own or made, place, like=named):
        return name
    return next(filter(None, (translate(each, place) for each in written if each and not qualified(each))), None)


def calls_method(statement: ast.stmt, method: str) -> bool:
    return (
        isinstance(statement, ast.Expr) and is_call(statement.value, method) and receiver(statement.value) is not None
    )


def start_of_training(since: ast.AST, training: ast.AST, model: str = "") -> ast.stmt:
    """The statement before which to undo what `since` has set, so that it never holds in the training."""
    shared, to_setter, to_training = parting(since, training)
    if not shared and (not to_setter or scope_of(to_setter[0]) is not scope_of(to_training[0])):
        return first_of(loops_of(to_training))
    place = first_of(to_training)
    if loops_of(to_training) or any(isinstance(each, FUNCTIONS) for each in to_training):
        return place
    # The setter is a part of each step, and so the forward has to be found among its neighbours.
    place = next(filter(backwards_in, earlier(place)), place)
    inputs = [each for each in feeders_of(place) if not is_without_gradients(each)]
    return next((each for each in inputs if model in reads(each)), inputs[0] if inputs and not model else place)


def training_after(fault: Fault, since: ast.AST) -> ast.AST | None:
    """The backward pass or the step of the finding, or else the program's nearest."""
    own = [node for node in fault.nodes([*fault.chain, fault.symptom]) if is_call(node, "backward", "step", "grad")]
    candidates: list[ast.AST] = [*own] or [*all_backwards(since)]
    return max(candidates, key=lambda each: len(parting(since, each)[0]), default=None)


def deliberate_modes(place: ast.stmt, model: str) -> list[ast.stmt]:
    """What puts parts of the model back into eval mode after its train(), before the loop."""
    for outer in reversed(loops_of(trails(place)[0])):
        for statement in earlier(outer):
            if calls_method(statement, "train") and scope_of(statement) is scope_of(place):
                rest = [each for each in later(statement) if comes_before(each, outer)]
                return [
                    each for each in rest if any(key_of(receiver(call)) != model for call in calls_in(each, "eval"))
                ]
    return []


def train_before(since: ast.AST, training: ast.AST, fault: Fault, edit: Edit) -> None:
    place = start_of_training(since, training, model_at(fault, statement_of(training)) or "")
    model = need(model_at(fault, place))
    kept = deliberate_modes(place, model)
    code = f"{model}.train()" + ("\n" + code_of(*kept) if kept else "")
    edit.description = edit.description or f"call {model}.train() before {quote(place)}"
    setter = statement_of(since)
    if calls_method(setter, "eval") and earlier(place)[-1:] == [setter] and key_of(receiver(since)) == model:
        edit.replace(setter, code)
    else:
        edit.insert_before(place, code)


def call_train(fault: Fault) -> Iterator[Edit]:
    since = fault.cause.node
    training = training_after(fault, since)
    if training is not None:
        edit = Edit("")
        train_before(since, training, fault, edit)
        yield edit
        return
    # A library runs the loop: a callback has to switch back, and a model has to arrive in train mode.
    setter, function = fault.cause.statement, scope_of(since)
    if (
        calls_method(setter, "eval")
        and isinstance(function, FUNCTIONS)
        and function.name.startswith("on_")
        and later(setter)
    ):
        last, call = block_of(setter)[-1], f"{text(need(receiver(since)))}.train()"
        edit = Edit(f"call {call} when the evaluation is over")
        yield edit.insert_before(last, call) if isinstance(last, ast.Return) else edit.insert_after(last, call)
        return
    for fit in fault.program.calls("fit"):
        if fit.args and key_of(fit.args[0]):
            call = f"{text(fit.args[0])}.train()"
            yield Edit(f"call {call} before {quote(fit)}").insert_before(statement_of(fit), call)


def start_of_evaluation(trail: Trail) -> ast.stmt:
    region = next((each for each in reversed(trail) if is_without_gradients(each)), None)
    if isinstance(region, FUNCTIONS):
        return region.body[1 if ast.get_docstring(region) else 0]
    return need(region)


def follow_flag(fault: Fault, trail: Trail) -> Iterator[Edit]:
    """One function may both train and evaluate, under `set_grad_enabled(flag)`."""
    for region in trail:
        for manager in managers_of(region):
            if (
                isinstance(manager, ast.Call)
                and is_call(manager, "set_grad_enabled")
                and not is_without_gradients(region)
            ):
                call = f"{need(model_at(fault, region))}.train({text(manager.args[0])})"
                yield Edit(f"call {call}, so that the mode follows the gradients").insert_before(region, call)


def is_trained(fault: Fault, backward: ast.AST) -> bool:
    """A teacher or a target network runs only without gradients, and should stay in eval mode."""
    trail = trails(backward)[0]
    for statement in reversed(trail[trail.index(loops_of(trail)[-1]) + 1 :] if loops_of(trail) else trail):
        model = model_at(fault, statement)
        lines = [each for each in block_of(statement) if not is_without_gradients(each)]
        if not isinstance(statement, FUNCTIONS) and model in reads(*lines):
            return True
    return False


def call_eval(fault: Fault) -> Iterator[Edit]:
    forward = fault.cause.node
    trail = next((each for each in trails(forward) if any(map(is_without_gradients, each))), None)
    if trail is None:
        yield from follow_flag(fault, trails(forward)[0])
        return
    place = start_of_evaluation(trail)
    if model_at(fault, place) is None:
        place = fault.cause.statement
    model = need(model_at(fault, place))
    edit = Edit(f"call {model}.eval() before evaluating, and train() before training again")
    edit.insert_before(place, f"{model}.eval()")
    training = need(training_after(fault, place))
    if trains_in_that_mode(place, training) and is_trained(fault, training):
        train_before(place, training, fault, edit)
    else:
        edit.description = f"call {model}.eval() before evaluating"
    yield edit


def trains_in_that_mode(evaluation: ast.stmt, training: ast.AST) -> bool:
    """Whether the training can follow the evaluation with no train() between them."""
    shared, to_evaluation, (outermost, *inner) = parting(evaluation, training)
    passed = earlier(outermost)
    if to_evaluation and to_evaluation[0] in passed:
        passed = between(to_evaluation[0], outermost)
    elif to_evaluation and to_evaluation[0] in later(outermost):
        if not loops_of(shared):
            return False
        passed += later(to_evaluation[0])
    passed += [each for statement in inner if not isinstance(statement, FUNCTIONS) for each in earlier(statement)]
    return not any(calls_method(each, "train") for each in passed)


def freeze_instead_of_eval(fault: Fault) -> Iterator[Edit]:
    call = fault.cause.call
    if is_call(call, "eval"):
        summary = (
            "freeze {} with requires_grad_(False) in place of eval(); "
            "its weights then stop learning, and its dropout is on"
        )
        yield Edit(summary, quote(need(receiver(call)))).replace_method(call, ".requires_grad_(False)")


def drop_only_in_training(fault: Fault) -> Iterator[Edit]:
    rate = need(fault.cause.operation.argument("dropout_p"))
    if is_visible("self", rate):
        yield Edit("pass dropout_p=0 unless self.training").append(rate, " if self.training else 0.0")
