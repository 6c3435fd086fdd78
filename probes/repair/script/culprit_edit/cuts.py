"""Graphs that are cut, or never recorded."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import assigned_value, bindings, local_value
from .calls import leave_operand
from .edit import Edit, lines_span
from .fault import Fault
from .flow import parting, trails, values
from .modes import start_of_training
from .operation import Operation
from .passes import lines_behind, uses_by_rival
from .source import Unfit, parent, quote, span, text
from .syntax import (
    COMPREHENSIONS,
    calls_in,
    comes_before,
    dependents,
    earlier,
    holds,
    is_call,
    is_literal,
    is_stored,
    key_of,
    last_name,
    later,
    managers_of,
    need,
    only,
    qualified,
    receiver,
    scope_of,
    statement_of,
    turns_gradients_off,
    writes,
)
from .training import all_optimizers, backwards_in, loops_of, owners_in, parameters_given

LEAVING_METHODS = ("detach", "detach_", "item", "numpy", "tolist")
MAKERS = ("tensor", "Tensor", "as_tensor", "FloatTensor", "from_numpy", "Variable", "Parameter")
MISSPELLINGS = ("requires_grad_", "require_grad", "required_grad", "requires_grads")
ENABLERS = ("gradient_checkpointing_enable", "prepare_model_for_kbit_training")  # Of checkpointing.


def left_by(node: ast.AST) -> ast.expr | None:
    """The tensor whose graph the node drops."""
    if isinstance(node, ast.Attribute):
        return node.value if node.attr == "data" and not is_stored(node) else None
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == "float" and node.args:
        return None if isinstance(node.args[0], ast.Constant) else node.args[0]
    return receiver(node) if is_call(node, *LEAVING_METHODS) else None


def makes_tensor(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and last_name(node) in MAKERS and receiver(node) is None and bool(node.args)


def upstream(node: ast.expr) -> list[ast.AST]:
    """The nodes that feed it in its own function, as far back as the first cut on each way."""
    found: list[ast.AST] = [node]
    for each in found:
        inner = left_by(each)
        if inner is not None:
            while is_call(inner, "cpu", "clone") and receiver(inner):
                inner = need(receiver(inner))
            found += [inner] if left_by(inner) else []
        elif isinstance(each, ast.Name):
            more = [*map(assigned_value, bindings(each.id, each)), *added_to(each)]
            found += [value for value in more if value and value not in found and scope_of(value) is scope_of(node)]
        else:
            found += [part for part in ast.iter_child_nodes(each) if isinstance(part, ast.expr)]
    return found


def added_to(name: ast.Name) -> Iterator[ast.expr]:
    for part in ast.walk(scope_of(name)):
        if isinstance(part, ast.AugAssign) and key_of(part.target) == name.id:
            yield part.value
        elif isinstance(part, ast.Call) and is_call(part, "append") and key_of(receiver(part)) == name.id:
            yield from part.args


def remove_cut(edit: Edit, cut: ast.AST) -> None:
    inner = need(left_by(cut))
    if isinstance(cut, ast.Call) and receiver(cut) and is_call(inner, "cpu"):
        edit.replace_method(cut, "").replace_method(need(Operation(inner).call), "")
    elif isinstance(cut, ast.Call) and receiver(cut) and not key_of(inner):
        edit.replace_method(cut, "")
    else:
        leave_operand(edit, cut, inner)


def remove_maker(edit: Edit, maker: ast.Call) -> None:
    """What it is told of the type and the device still holds."""
    given = maker.args[0]
    is_list = isinstance(local_value(given), (ast.List, ast.Tuple, *COMPREHENSIONS))
    options = [text(each) for each in maker.keywords if each.arg in ("dtype", "device")]
    before, after = (edit.spell("torch.stack(", maker), ")") if is_list else ("", "")
    if not is_list and not isinstance(given, (ast.Name, ast.Attribute, ast.Call, ast.Subscript)):
        before, after = "(", ")"
    after += f".to({', '.join(options)})" if options else ""
    edit.splice(maker, (span(maker)[0], span(given)[0]), before).splice(maker, (span(given)[1], span(maker)[1]), after)


def keep_graph(fault: Fault) -> Iterator[Edit]:
    cause = fault.cause.node
    if not makes_tensor(cause) and left_by(cause) is None:
        # `.data` is no op, so the cause is the first one that reads it.
        way = upstream(cause) if isinstance(cause, ast.expr) else []
        cause = only(node for node in way if isinstance(node, ast.Attribute) and left_by(node))
    makers = [call for call in calls_in(scope_of(cause)) if makes_tensor(call)]
    makers = [call for call in makers if call is cause or cause in upstream(call.args[0])]
    way = [node for maker in makers for node in upstream(maker.args[0])] or upstream(
        need(cause if isinstance(cause, ast.expr) else None)
    )
    if any(qualified(node).startswith(("numpy", "math", "scipy", "sklearn")) for node in way):
        raise Unfit  # What these compute has no gradient.
    if not makers and is_call(cause, "numpy", "tolist"):
        raise Unfit
    edit = Edit(f"keep the graph that {quote(cause)} drops")
    for maker in makers:
        remove_maker(edit, maker)
    for cut in dict.fromkeys(filter(left_by, way)):
        remove_cut(edit, cut)
    # A critic's loss has to do without the graph, which its backward() would free.
    made = statement_of(cause)
    passes = [each for each in later(made) if backwards_in(each) and made in lines_behind(each)]
    for use in uses_by_rival(passes[0], passes[1], [made]) if len(passes) == 2 else ():
        edit.append(use, ".detach()")
    yield edit


def remove_manager(edit: Edit, region: ast.stmt, manager: ast.expr) -> Edit:
    if not isinstance(region, ast.With):
        return edit.splice(manager, lines_span(manager), "")
    others = [each for each in managers_of(region) if each is not manager]
    if not others:
        return edit.unwrap(region)
    after = next((each for each in others if comes_before(manager, each)), None)
    gap = (span(manager)[0], span(after)[0]) if after else (span(others[-1])[1], span(manager)[1])
    return edit.splice(manager, gap, "")


def regions_without_gradients(node: ast.AST) -> Iterator[tuple[ast.stmt, ast.expr, ast.stmt]]:
    """Each with what turns them off, and the statement in it that leads to the node."""
    for trail in trails(node):
        for region, inner in zip(trail, trail[1:]):
            yield from ((region, each, inner) for each in managers_of(region) if turns_gradients_off(each))


def reparameterize(fault: Fault) -> Iterator[Edit]:
    if is_call(fault.cause.node, "sample"):
        yield Edit(f"use rsample() in place of {quote(fault.cause.call)}").rename(fault.cause.call, "rsample")


def enable_gradients(fault: Fault) -> Iterator[Edit]:
    backward = fault.symptom.node
    found = list(dict.fromkeys(regions_without_gradients(fault.cause.node)))
    # A model is also run by its evaluation, which is meant to have no gradients.
    feeding = [each for each in found if not isinstance(each[0], ast.With) or feeds(each[0], backward)]
    for region, manager, inner in feeding[:1]:
        if isinstance(region, ast.With) and len(region.items) == 1 and not holds(region, backward):
            moved = [inner, *dependents(later(inner), writes(inner))]
            if len(moved) < len(region.body):
                yield Edit(f"run {quote(inner)} with gradients").move_after(moved, region)
        yield remove_manager(Edit(f"run {quote(inner)} with gradients, without {quote(manager)}"), region, manager)
    for switch in fault.program.calls("set_grad_enabled") if not feeding else ():
        if turns_gradients_off(switch) and isinstance(parent(switch), ast.Expr):
            place = start_of_training(switch, backward)
            yield Edit("turn gradients on again for the training").insert_before(place, f"{text(switch.func)}(True)")


def feeds(region: ast.stmt, backward: ast.AST) -> bool:
    """Whether it runs in the same round of the innermost loop, and before the backward pass."""
    _, to_region, to_backward = parting(region, backward)
    return not to_region or (not loops_of(to_backward) and comes_before(to_region[0], to_backward[0]))


def unfreeze(fault: Fault) -> Iterator[Edit]:
    """Only where the code shows which part was meant to learn."""
    for target in (node for node in fault.program.nodes() if isinstance(node, ast.Attribute) and is_stored(node)):
        if target.attr in MISSPELLINGS and is_literal(assigned_value(target), True):
            edit = Edit(f"set requires_grad, and not {target.attr}")
            yield edit.replace(target, f"{text(target.value)}.requires_grad")
    made = only(all_optimizers(fault.program))
    owners = owners_in(values(need(parameters_given(made))))
    parts = [text(owner) for owner in owners if not isinstance(owner, ast.Name)]
    replaced = (key for each in earlier(statement_of(made)) if isinstance(each, ast.Assign) for key in writes(each))
    parts = parts or [key for key in replaced if key.startswith(tuple(f"{text(owner)}." for owner in owners))]
    if parts:
        code = "\n".join(f"{part}.requires_grad_(True)" for part in parts)
        yield Edit(f"unfreeze {', '.join(parts)}").insert_before(statement_of(made), code)


def non_reentrant(fault: Fault) -> Iterator[Edit]:
    edit, setting = Edit("checkpoint with use_reentrant=False"), '{"use_reentrant": False}'
    for call in fault.program.calls():
        operation = Operation(call)
        if qualified(call.func).startswith("torch.utils.checkpoint.checkpoint"):
            edit.set_argument(operation, "use_reentrant", "False")
        elif is_call(call, *ENABLERS) or operation.argument("gradient_checkpointing"):
            edit.set_argument(operation, "gradient_checkpointing_kwargs", setting)
    yield edit


def replace_inference_mode(fault: Fault) -> Iterator[Edit]:
    edit = Edit("use no_grad in place of inference_mode, so that training can use what is made there")
    for _, manager, _ in regions_without_gradients(fault.cause.node):
        if last_name(manager) == "inference_mode":
            edit.replace(manager, edit.spell("torch.no_grad()", manager))
    yield edit
