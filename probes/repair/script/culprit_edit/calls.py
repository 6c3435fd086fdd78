"""The changes that any rule can ask for: to one call, its arguments or its operands."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import bindings, is_visible, local_value
from .edit import Edit, first_after_imports
from .fault import Fault, Site, is_alone, is_layer, stem
from .flow import values
from .operation import Operation
from .source import Unfit, grouped_span, parent, quote, text
from .syntax import first_of, is_call, key_of, last_name, need, number_in, operand_text, scope_of, statement_of, uses_in


def set_argument(
    fault: Fault, summary: str, at: str, name: str, value: str, place: int | None, only_if_given: bool
) -> Iterator[Edit]:
    site = fault.site(at)
    if "self." in value and not is_visible("self", site.node):
        return
    if name == "training" and is_layer(site.call.func):  # One that is made for each call starts in train mode.
        yield Edit("give the layer the mode of its module").append(site.call.func, f".train({value})")
        return
    is_direct = site.is_written_out and (not site.op or site.names(site.node) or site.operation.argument(name))
    for call in [site.call] if is_direct else site.layers():
        operation, own_place = Operation(call), None if is_layer(call) else place
        if operation.argument(name, own_place) or not only_if_given:
            yield Edit(summary, f"`{operation.name}`").set_argument(operation, name, value, own_place)


def set_argument_of_all(fault: Fault, summary: str, callees: list[str], names: list[str], value: str) -> Iterator[Edit]:
    edit = Edit(summary)
    for operation in map(Operation, fault.program.calls(*callees)):
        edit.set_argument(operation, next(filter(operation.argument, names), names[0]), value)
    yield edit


def runs_op_on_its_arguments(site: Site) -> bool:
    """A loss is the one kind of layer whose operands are its op's."""
    return site.is_written_out or any(last_name(layer).endswith("Loss") for layer in site.layers())


def wrap_operand(
    fault: Fault, summary: str, at: str, operand: int, pattern: str, outside_layer: bool
) -> Iterator[Edit]:
    site = fault.site(at)
    if site.op == "reciprocal" and site.operation.name == "div":
        operand = 1  # PyTorch computes `1 / x` as `x.reciprocal() * 1`.
    wrapped = need(site.operation.operand(operand))
    is_target = isinstance(site.node, ast.AugAssign) and wrapped is site.node.target
    if is_target or number_in(wrapped) is not None or not (outside_layer or runs_op_on_its_arguments(site)):
        return
    edit = Edit(summary, quote(wrapped))
    pattern = edit.spell(pattern, wrapped)
    if pattern.startswith("{}."):
        yield edit.append(wrapped, pattern[2:])
    else:
        yield edit.splice(wrapped, grouped_span(wrapped), pattern.replace("{}", operand_text(wrapped)))


def device_for(fault: Fault, site: Site, stray: ast.expr) -> str:
    """The device of the other operand, or else the one that the program moves things to."""
    others = [each for each in site.operation.operands[:2] if each is not stray] if site.is_written_out else []
    if others and key_of(others[0]):
        return f"{text(others[0])}.device"
    targets = (each for call in fault.program.calls("to") for each in call.args[:1] if "dev" in key_of(each).lower())
    return first_of(
        text(each)
        for each in targets
        if scope_of(each) is scope_of(stray) or (isinstance(each, ast.Name) and is_visible(each.id, stray))
    )


def move_to_device(fault: Fault, operand: int) -> Iterator[Edit]:
    """Only where the call has so few arguments that they must be the op's operands, in their order."""
    site = fault.symptom
    keywords = site.call.keywords if isinstance(site.node, ast.Call) else []
    count = len(site.operation.operands)
    takes_two = runs_op_on_its_arguments(site) or stem(site.op) in ("lstm", "gru", "rnntanh", "rnnrelu")
    if (count == 2 and takes_two) or (count == 1 and not keywords and not site.is_written_out):
        stray = need(site.operation.operand(operand))
        yield Edit(f"move {quote(stray)} to the device").append(stray, f".to({device_for(fault, site, stray)})")


def rewrite(fault: Fault, summary: str, at: str, pattern: str) -> Iterator[Edit]:
    site = fault.site(at)
    if site.is_written_out and len(site.operation.operands) == 1 and not site.call.keywords:
        yield Edit(summary, quote(site.call)).replace(
            site.call, pattern.format(operand_text(site.operation.operands[0]))
        )


def replace_op(fault: Fault, summary: str, at: str, function: str, layer: str, then: str) -> Iterator[Edit]:
    site = fault.site(at)
    if site.is_written_out:
        yield Edit(summary, quote(site.call)).rename(site.call, function).append(site.call, then)
    elif layer:
        yield from (Edit(summary, quote(made)).rename(made, layer) for made in site.layers())


def leave_operand(edit: Edit, node: ast.AST, operand: ast.expr) -> Edit:
    """Takes the whole statement out if nothing would be left of it but `x = x`."""
    outer = parent(node)
    is_idle = isinstance(outer, ast.Assign) and [key_of(target) for target in outer.targets] == [text(operand)]
    if is_idle or isinstance(node, ast.stmt) or (is_alone(node) and key_of(operand)):
        return edit.remove(statement_of(node))
    return edit.replace(node, text(operand))


def bypass_op(fault: Fault, site: Site) -> Iterator[Edit]:
    """Where the op's result has other readers, only the symptom does without it."""
    given, raw = need(fault.symptom.operation.operand(0)), need(site.operation.operand(0))
    is_shared = local_value(given) is site.node and len(uses_in(scope_of(given), key_of(given))) > 1
    if is_shared and key_of(raw) and bindings(key_of(raw), raw) == bindings(key_of(raw), given):
        yield Edit(f"give {quote(raw)} to `{fault.symptom.operation.name}`, in place of {quote(given)}").replace(
            given, text(raw)
        )


def remove_op(fault: Fault, summary: str, at: str) -> Iterator[Edit]:
    site = fault.site(at)
    operation = site.operation
    if site.is_written_out or set(values(site.call.func)) & set(site.layers()):
        # What is dropped with the op must be no more than a number.
        if any(number_in(value) is None for other in operation.operands[1:] for value in values(other)):
            raise Unfit
        if fault.symptom.source and fault.symptom.operation.operands:
            yield from bypass_op(fault, site)
        yield leave_operand(Edit(summary, quote(site.node)), site.node, need(operation.operand(0)))
        return
    for layer in site.layers():
        edit, container = Edit(summary, quote(layer)), parent(layer)
        # The layers after it keep their numbers, which are the keys of their weights.
        if isinstance(container, ast.Call) and is_call(container, "Sequential") and container.args[1:][-1:] == [layer]:
            yield edit.remove_argument(layer)
        else:
            yield edit.replace(layer, edit.spell("torch.nn.Identity()", layer))


def insert_before_loop(fault: Fault, summary: str, code: str) -> Iterator[Edit]:
    """Such a statement is a setting for the whole process, and so goes after the imports."""
    edit, near = Edit(summary), first_of(fault.nodes())
    yield edit.insert_after_imports(near, edit.spell(code, first_after_imports(near)))
