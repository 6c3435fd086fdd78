"""What an optimizer is given."""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Iterator

from .bindings import assigned_value, bindings, bound_in, is_visible
from .edit import Edit, code_of
from .fault import Fault
from .flow import (
    bindings_named,
    classes_of,
    local_name,
    making_calls,
    outermost_part,
    parting,
    trails,
    values,
    values_of_all,
)
from .operation import Operation
from .source import Unfit, parent, quote, source_of, text
from .syntax import (
    COMPREHENSIONS,
    FILLING_METHODS,
    ancestors,
    between,
    block_of,
    calls_in,
    code_for,
    comes_before,
    dependents,
    feeders_of,
    is_call,
    is_literal,
    is_stored,
    key_of,
    last_name,
    last_of,
    later,
    need,
    number_in,
    only,
    operand_text,
    reads,
    receiver,
    scope_of,
    statement_of,
    statements_around,
    writes,
)
from .training import all_optimizers, is_optimizer, optimizers_of, owners_in, parameters_given, reads_gradient

MOST_LISTED = 8


def optimizers_at(fault: Fault) -> list[ast.Call]:
    """Those that the cause steps or makes, or else the program's only one."""
    call = fault.cause.call
    found = [call] if is_optimizer(call) else optimizers_of(call) if is_call(call, "step") else []
    everywhere = all_optimizers(fault.program)
    return found or (everywhere if len(everywhere) == 1 else [])


def rates_of(fault: Fault, optimizer: ast.Call) -> Iterator[ast.expr]:
    """Every learning rate that is written down for it: its own, its groups' and a scheduler's peak."""
    rates = [Operation(optimizer).argument("lr")]
    for given in values(need(parameters_given(optimizer))):
        groups = (part for part in ast.walk(given) if isinstance(part, ast.Dict))
        rates += [value for group in groups for key, value in zip(group.keys, group.values) if is_literal(key, "lr")]
    for scheduler in map(Operation, fault.program.calls("OneCycleLR", "CyclicLR")):
        if optimizer in values(need(scheduler.argument("optimizer"))):
            rates.append(scheduler.argument("max_lr"))
    return filter(None, rates)


def manual_rates(update: ast.stmt) -> Iterator[ast.expr]:
    """The factors of an update that is written by hand: `lr` in `p -= lr * p.grad`."""
    for product in (Operation(part) for part in ast.walk(update) if reads_gradient(part)):
        factors = product.operands if product.name == "mul" else filter(None, [product.argument("alpha")])
        yield from (factor for factor in factors if not reads_gradient(factor))


def constants_behind(rate: ast.expr, current: float | None) -> list[ast.AST]:
    """Empty if it may be computed. A helper may make other optimizers too, with rates of their own."""
    found = [each for each in values(rate) if current and number_in(each) == current] or values(rate)
    return [] if None in map(number_in, found) else found


def divide_learning_rate(fault: Fault, divisor: float, current: float | None) -> Iterator[Edit]:
    rates = list(manual_rates(fault.cause.statement))[:1]
    if not rates and current is not None:
        settings = Operation(fault.cause.node).argument("learning_rate")
        rates = [settings] if settings else [rate for made in optimizers_at(fault) for rate in rates_of(fault, made)]
    edit = Edit(f"divide the learning rate by {divisor:g}; training then takes smaller steps")
    constants = [constants_behind(rate, current) for rate in rates]
    for rate, found in zip(rates, constants):
        # A rate that is computed may come from another's constant, as `lr * 0.1` does.
        if all(constants) or found == [rate]:
            for constant in found:
                edit.replace(constant, f"{need(number_in(constant)) / divisor:g}")
        else:
            edit.append(rate, f" / {divisor:g}")
    yield edit


def set_optimizer_epsilon(fault: Fault, value: str) -> Iterator[Edit]:
    edit = Edit(f"set the optimizer's eps to {value}; updates from tiny gradients then shrink")
    for made in optimizers_at(fault):
        if last_name(made) not in ("SGD", "ASGD", "LBFGS"):
            edit.set_argument(Operation(made), "eps", value)
    yield edit


def build_after(made: ast.AST, change: ast.AST, models: list[ast.expr]) -> Edit:
    """The optimizer, with the lists that it is given and the schedulers that it is given to."""
    _, to_optimizer, to_change = parting(made, change)
    own, place = last_of(outermost_part(to_optimizer)), last_of(outermost_part(to_change))
    if scope_of(own) is not scope_of(place) or not comes_before(own, place):
        raise Unfit
    lists = [each for each in feeders_of(own) if isinstance(each, ast.Assign)]
    lists = [each for each in lists if calls_in(each, "parameters", "named_parameters")]
    passed = [each for each in later(own) if comes_before(each, place) and each not in statements_around(place)]
    users = dependents(passed, writes(own))
    moved = [*lists, own, *(each for each in users if isinstance(each, ast.Assign) and calls_in(each))]
    left = [each for each in between(moved[0], place) if each not in moved] if place in block_of(own) else None
    code = code_of(*moved)
    # A copy under another name is the model that trains.
    if len(models) == 1 and is_call(getattr(place, "value", None), "deepcopy") and key_of(models[0]) in reads(place):
        code = code.replace(f"{text(models[0])}.", f"{only(writes(place))}.")
    if left is not None and not writes(*moved) & reads(*left):
        return (
            Edit(f"build the optimizer after {quote(place)}")
            .insert_after(place, code)
            .remove(*moved, with_comments=True)
        )
    return Edit(f"build the optimizer anew after {quote(place)}; it forgets its state").insert_after(place, code)


def later_assignments(made: ast.AST, models: list[ast.expr], parameter: str) -> Iterator[ast.AST]:
    """Such as `model.head = ...`, after the optimizer was given the parameters of that model."""
    owners, child = set(values_of_all(models)), code_for(".".join(["_", *parameter.split(".")[1:2]]))[1:]
    targets = (node for node in source_of(made).program.nodes() if isinstance(node, (ast.Attribute, ast.Subscript)))
    for node in targets if child else ():
        if is_stored(node) and key_of(node).endswith(child) and owners & set(values(node.value)):
            _, to_optimizer, to_change = parting(made, node)
            if to_optimizer and to_change and comes_before(to_optimizer[0], to_change[0]):
                yield node


def holders_of(parameters: list[str], given: set[str], at: ast.AST, known: dict[str, str]) -> list[str]:
    """Code for the largest modules that hold the parameters and nothing that the optimizer has, or else for these."""
    found = []
    for path in parameters:
        root, *parts = path.split(".")
        # The model may have another name here, such as `self`.
        name = known.get(root) or local_name(root, at)
        if not name and root not in bound_in(scope_of(at)) and not is_visible(root, at):
            name = only(key.partition(".")[0] for key in given if "." in key)
        root = name or root
        prefixes = [root + code_for(".".join(["", *parts[:count]])) for count in range(len(parts) + 1)]
        shares = [any((key + ".").startswith((prefix + ".", prefix + "[")) for key in given) for prefix in prefixes]
        is_inside = any(prefix in given for prefix in prefixes)
        holder = prefixes[-1] if is_inside else prefixes[shares.index(False)]
        found.append(holder if holder == prefixes[-1] else f"*{holder}.parameters()")
    return list(dict.fromkeys(found))


def drop_frozen_filter(given: ast.expr) -> Iterator[Edit]:
    """A parameter that is unfrozen later is missing, and one that stays frozen would do no harm."""
    for value in values(given):
        for part in ast.walk(value):
            if is_call(part, "filter") and "requires_grad" in text(part):
                listed = Operation(part).operands[1]
            elif isinstance(part, COMPREHENSIONS) and [last_name(each) for each in part.generators[0].ifs] == [
                "requires_grad"
            ]:
                listed = part.generators[0].iter
            else:
                continue
            if is_call(listed, "parameters"):
                edit = Edit(
                    "give the optimizer the frozen parameters too; it leaves them alone until they are unfrozen"
                )
                is_bare = isinstance(part, ast.GeneratorExp) and isinstance(parent(part), ast.Call)
                yield edit.replace(
                    part, f"({text(listed)})" if is_bare else text(listed) if part is given else f"list({text(listed)})"
                )


def make_leaves(fault: Fault) -> Iterator[Edit]:
    """`nn.Parameter(x) * 0.1` is a result, which no module registers and which is computed only once."""
    edit = Edit("make the Parameter last, so that what is kept is that, and not something computed from it")
    for made in fault.program.calls("Parameter"):
        kept = getattr(statement_of(made), "value", None)
        is_plain = len(made.args) == 1 and not made.keywords and getattr(scope_of(made), "name", "") == "__init__"
        is_operand = isinstance(parent(made), (ast.BinOp, ast.Attribute))
        if (
            is_plain
            and is_operand
            and isinstance(kept, (ast.BinOp, ast.Call))
            and calls_in(kept, "Parameter") == [made]
        ):
            edit.surround(kept, f"{text(made.func)}(", ")").replace(made, operand_text(made.args[0]))
    yield edit


def add_to_optimizer(fault: Fault, parameters: list[str]) -> Iterator[Edit]:
    if not parameters:
        yield from make_leaves(fault)
        return
    made = fault.cause.call
    given = need(parameters_given(made) if is_optimizer(made) else None)
    lists = list(dict.fromkeys([given, *values(given)]))
    models = owners_in(lists)
    owners = set(map(text, models))
    for change in [*fault.nodes(fault.chain), *later_assignments(made, models, parameters[0])][:1]:
        yield build_after(made, change, models)
        return
    root = parameters[0].partition(".")[0]
    calls = {call for each in bindings_named(root, made) for call in making_calls(each)}
    own = [text(each) for each in models if text(each) == root or calls & set(making_calls(each))]
    if own:  # The optimizer knows their model, perhaps under another name.
        yield from drop_frozen_filter(given)
    holders = holders_of(parameters, owners, made, {root: own[0]} if own else {})
    if not holders or len(holders) > MOST_LISTED:
        return
    edit, more = Edit("if they should learn, give the parameters to the optimizer"), ", ".join(holders)
    statement = statement_of(made)
    unborn = [
        each
        for each in later(statement)
        if isinstance(each, ast.Assign) and writes(each) & reads(ast.parse(f"[{more}]"))
    ]
    if unborn:
        yield edit.insert_after(unborn[-1], f'{only(writes(statement))}.add_param_group({{"params": [{more}]}})')
        return
    if any(isinstance(part, ast.Dict) for each in lists for part in ast.walk(each)):
        more = f'{{"params": [{more}]}}'
    if isinstance(given, ast.List) and given.elts:
        yield edit.surround(given.elts[-1], "", f", {more}")
    else:
        yield edit.replace(given, f"[*{operand_text(given)}, {more}]")


def filled_by(statement: ast.stmt) -> ast.expr | None:
    """`layers` in `layers.append(x)`, `layers[key] = x` and `layers += [x]`."""
    value = getattr(statement, "value", None)
    if is_call(value, *FILLING_METHODS):
        return receiver(value)
    target = statement.targets[0] if isinstance(statement, ast.Assign) else getattr(statement, "target", None)
    if isinstance(target, ast.Subscript):
        return target.value
    return target if isinstance(statement, ast.AugAssign) else None


def container_of(layer: ast.AST) -> ast.expr:
    """The list or dict that the layer is put into, where it is written."""
    statement = statement_of(layer)
    written = [each for each in ancestors(layer) if isinstance(each, (ast.List, ast.Tuple, ast.Dict, *COMPREHENSIONS))]
    if written and isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value in written:
        return written[-1]
    names = writes(statement) if isinstance(statement, ast.Assign) and key_of(statement.targets[0]) else set()
    for filling in [statement, *dependents(later(statement), names)]:
        value, holder = getattr(filling, "value", None), filled_by(filling)
        if holder is not None:
            return only(filter(None, map(assigned_value, bindings(key_of(holder), filling))))
        if filling is not statement and isinstance(value, (ast.List, ast.Tuple, ast.Dict)):
            return value
    raise Unfit


def register_layers(fault: Fault) -> Iterator[Edit]:
    # A layer's parameters may be made inside a block of the user's, whose constructor is what the list holds.
    for trail in trails(fault.cause.node):
        for statement in reversed(trail):
            is_cause = statement is fault.cause.statement
            for call in [fault.cause.call] if is_cause else filter(classes_of, calls_in(statement)):
                with contextlib.suppress(Unfit):
                    yield register(container_of(call), is_parameter=bool(calls_in(statement_of(call), "Parameter")))
                    return


def register(container: ast.expr, is_parameter: bool) -> Edit:
    has_keys = isinstance(container, (ast.Dict, ast.DictComp)) or is_call(container, "dict", "OrderedDict")
    if isinstance(container, ast.Call) and not has_keys and not is_call(container, "list"):
        raise Unfit
    kind = f"{'Parameter' if is_parameter else 'Module'}{'Dict' if has_keys else 'List'}"
    edit = Edit(f"keep them in an nn.{kind}")
    constructor = edit.spell(f"torch.nn.{kind}", container)
    if text(container) in ("[]", "{}", "list()", "dict()"):
        return edit.replace(container, f"{constructor}()")
    return edit.surround(container, f"{constructor}(", ")")
