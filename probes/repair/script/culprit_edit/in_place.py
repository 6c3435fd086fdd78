"""Writes in place: to a tensor that backward still needs, to a leaf, or through an alias."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import assigned_value, bindings, fresh_name, local_value
from .edit import Edit, code_of
from .fault import Fault, Site, is_alone, is_layer
from .flow import callees, values, values_of_all
from .graphs import may_hold_graph
from .operation import Operation
from .source import parent, quote, text
from .syntax import (
    base_of,
    between,
    calls_in,
    dependents,
    earlier,
    enclosed_text,
    feeders_of,
    first_of,
    holds,
    is_call,
    is_literal,
    is_stored,
    is_without_gradients,
    key_of,
    last_name,
    later,
    loop_around,
    need,
    number_in,
    operand_text,
    reads,
    receiver,
    scope_of,
    statement_of,
    statements_around,
    writes,
)
from .training import backwards_in, reads_gradient, trained_by

ALIASING = ("view", "reshape", "contiguous", "detach", "to", "long", "flatten")
OVERWRITING = ("zero_", "fill_", "copy_", "normal_", "uniform_", "bernoulli_", "fill_diagonal_", "random_")


def is_in_place(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Call) and last_name(node).endswith("_")


def stored_item(node: ast.AST) -> ast.expr | None:
    """`x[i]` in `x[i] = y`."""
    return next((part for part in ast.walk(node) if isinstance(part, ast.Subscript) and is_stored(part)), None)


def written_at(site: Site) -> ast.expr | None:
    """None if that is inside a layer."""
    node = site.node
    if isinstance(node, ast.Call):
        is_writer = is_in_place(node) or site.operation.argument("inplace")
        return site.operation.operand(0) if is_writer and site.is_written_out else None
    if isinstance(site.statement, ast.AugAssign):
        return site.statement.target
    return stored_item(node)


def is_temporary(target: ast.expr) -> bool:
    """Whether a new tensor can stand in for the written one. An update of lasting state must reach that state."""
    base, statement = base_of(target), statement_of(target)
    if not isinstance(base, ast.Name):
        return not key_of(base)
    found = bindings(base.id, statement)
    is_looped_over = any(isinstance(next(iter(statements_around(each)), None), ast.For) for each in found)
    if is_looped_over or any(scope_of(each) is not scope_of(target) for each in found):
        return False
    # A variable that is never read again, such as `row` in `row = x[0]; row *= 2`, is a way to write to another.
    loop = loop_around(target)
    is_carried = loop is not None and not all(holds(loop, each) for each in found)
    is_read_later = is_carried or any(base.id in reads(*later(each)) for each in statements_around(target))
    is_used_here = not isinstance(statement, (ast.Expr, ast.AugAssign, ast.Assign)) or writes(statement) - {base.id}
    return is_read_later or bool(is_used_here)


def drop_underscores(call: ast.Call) -> Iterator[Edit]:
    """`x.mul_(a).add_(b)` becomes `x = x.mul(a).add(b)`."""
    last = call
    while isinstance(outer := parent(need(parent(last))), ast.Call) and is_in_place(outer) and receiver(outer) is last:
        last = outer
    links = [last]
    while isinstance(target := Operation(links[-1]).operand(0), ast.Call) and is_in_place(target):
        links.append(target)
    if any(is_call(link, *OVERWRITING) for link in links) or (is_alone(last) and not isinstance(target, ast.Name)):
        return
    edit = Edit(f"make a new tensor in place of {quote(last)}")
    if is_alone(last):
        edit.surround(last, f"{key_of(target)} = ", "")
    for link in links:
        edit.rename(link, last_name(link).removesuffix("_"))
    yield edit


def switch_off_inplace(calls: list[ast.Call]) -> Iterator[Edit]:
    flags = {
        call: flag for call in calls if (flag := Operation(call).argument("inplace")) and not is_literal(flag, False)
    }
    edit = Edit(f"pass inplace=False to `{'`, `'.join(dict.fromkeys(map(last_name, flags)))}`")
    for call, flag in flags.items():
        edit.replace(flag, "False")
        if is_alone(call) and not is_layer(call):
            edit.surround(call, f"{text(need(Operation(call).operand(0)))} = ", "")
    yield edit


def write_to_a_copy(target: ast.expr, name: str) -> Edit:
    """What the write computes from the tensor has to read the original, which backward will read too."""
    edit, statement = Edit(f"write to a copy of `{name}`"), statement_of(target)
    if (
        isinstance(statement, (ast.Assign, ast.AugAssign))
        and not holds(statement.value, target)
        and name in reads(statement.value)
    ):
        value = fresh_name("value", statement)
        edit.insert_before(statement, f"{value} = {enclosed_text(statement.value)}").replace(statement.value, value)
    return edit.insert_before(statement, f"{name} = {name}.clone()")


def write_out_of_place(fault: Fault, of_leaf: bool, at: str) -> Iterator[Edit]:
    site = fault.site(at)
    if isinstance(site.node, ast.Call) and not site.is_written_out:
        # Hooks are put on many layers at once, and so is their cure.
        layers = (site.layers() if at == "cause" else []) or filter(is_layer, fault.program.calls())
        # A layer whose result is dropped somewhere has no effect there unless it writes in place.
        needed = values_of_all(call.func for call in fault.program.calls_of_objects if is_alone(call))
        if not is_alone(site.node):
            yield from switch_off_inplace([layer for layer in layers if layer not in needed])
        return
    if isinstance(site.node, ast.Call) and site.operation.argument("inplace"):
        yield from switch_off_inplace([site.node])
        return
    target, statement = need(written_at(site)), site.statement
    if any(map(is_without_gradients, statements_around(target))) or (of_leaf and reads_gradient(statement)):
        return
    base = base_of(target)
    if isinstance(statement, ast.AugAssign) and statement.target is base:
        # Assigning to an attribute keeps the update, but a parameter cannot be replaced so.
        if is_temporary(target) or (isinstance(base, ast.Attribute) and not of_leaf):
            sign = text(statement)[len(text(base)) :].partition("=")[0].strip()
            value = text(statement.value) if number_in(statement.value) is not None else operand_text(statement.value)
            edit = Edit(f"make a new tensor in place of {quote(statement)}")
            yield edit.replace(statement, f"{text(base)} = {text(base)} {sign} {value}")
    elif is_temporary(target):
        edits = list(drop_underscores(site.call)) if is_in_place(site.node) else []
        yield from edits
        if not edits and isinstance(base, ast.Name):
            yield write_to_a_copy(target, base.id)


def write_without_gradients(fault: Fault) -> Iterator[Edit]:
    statement = fault.cause.statement
    if written_at(fault.cause) is not None:
        edit = Edit(f"run {quote(statement)} under no_grad, as an update that is not differentiated")
        yield edit.wrap(statement, edit.spell("with torch.no_grad():", statement))


def save_copy(fault: Fault, tensor: str) -> Iterator[Edit]:
    """Leaves the write alone, so every value stays as it was."""
    saver, target = fault.symptom.node, written_at(fault.cause)
    names = {last_name(base_of(target)) if target else "", tensor.rpartition(".")[2]} - {""}
    operands = [saver.slice] if isinstance(saver, ast.Subscript) else fault.symptom.operation.operands
    operands += [keyword.value for keyword in getattr(saver, "keywords", [])]
    named = [each for each in operands if {last_name(base_of(each)), last_name(base_of(local_value(each)))} & names]
    # `rows[k] = f(rows[j])` and `x /= f(x)` write the result into the tensor, which so is not the result itself.
    statement = fault.symptom.statement
    is_copied = statement is fault.cause.statement and (
        stored_item(statement) is not None or isinstance(statement, ast.AugAssign)
    )
    is_result = not is_copied and any(key.rpartition(".")[2] in names for key in writes(statement))
    if isinstance(saver, ast.expr) and (is_result or not named) and "." not in tensor:
        yield Edit(f"go on with a copy of {quote(saver)}, which backward reads").append(saver, ".clone()")
    if not named and "." in tensor:
        # A buffer or a weight goes by another name there, and a copy of any operand is harmless.
        named = [each for each in operands if key_of(each) and all(number_in(value) is None for value in values(each))]
    if named and not isinstance(saver, ast.AugAssign):
        edit = Edit(f"give `{fault.symptom.op}` a copy of {quote(named[0])}")
        for operand in named:
            edit.append(operand, ".clone()")
        yield edit


def later_backward(node: ast.AST) -> tuple[ast.stmt, ast.stmt]:
    """The line of the step that holds the node, and the last one after it with a backward pass."""
    pairs = ((line, each) for line in statements_around(node) for each in reversed(later(line)) if backwards_in(each))
    return first_of(pairs)


def move_behind(line: ast.stmt, backward: ast.stmt) -> Edit:
    return Edit(f"move {quote(line)} after {quote(backward)}").move_after([line], backward)


def move_after_backward(fault: Fault) -> Iterator[Edit]:
    target = need(written_at(fault.cause))
    line, backward = later_backward(target)
    is_lasting = not is_temporary(target) or "data" in map(last_name, ast.walk(target))
    # A line that also feeds the loss cannot move behind it.
    if is_lasting and line not in feeders_of(backward):
        yield move_behind(line, backward)


def reaches(node: ast.AST, keys: set[str], depth: int = 3) -> bool:
    """Whether it reads one of the variables, itself or in a function that it calls."""
    inner = (function for call in calls_in(node) if depth for function in callees(call))
    return bool(reads(node) & keys) or any(reaches(function, keys, depth - 1) for function in inner)


def reorder_step(fault: Fault) -> Iterator[Edit]:
    """A step that has had its own pass stays ahead of the next, whose gradients are not meant for it."""
    update = fault.cause.call
    step, backward = later_backward(update)
    if step in feeders_of(backward):
        return  # A branch that also adds to the loss cannot move behind it.
    if not any(map(backwards_in, earlier(step))):
        yield move_behind(step, backward)
        return

    lines = [each for each in feeders_of(backward) if each in earlier(step) and not backwards_in(each)]
    first = [each for each in lines if reaches(each, trained_by(update))]
    first = first or [each for each in lines if isinstance(each, ast.Assign) and may_hold_graph(each.value)]
    following = {each for line in first for each in dependents(lines[lines.index(line) + 1 :], writes(line))}
    stale = [each for each in lines if each in first or each in following]
    rest = [each for each in between(first_of(stale), step) if each not in stale]
    is_shared = bool(writes(*stale) & reads(*rest))
    edit = Edit(f"run {quote(stale[0])} {'again ' * is_shared}after {quote(step)}, with the updated weights")
    yield edit.insert_after(step, code_of(*stale)) if is_shared else edit.move_after(stale, step)


def clone_alias(fault: Fault) -> Iterator[Edit]:
    target = need(written_at(fault.cause))
    variable = target.value if isinstance(target, ast.Subscript) else target
    edit = Edit(f"make {quote(variable)} a copy, and not another name for the same tensor")
    for alias in filter(None, map(assigned_value, bindings(key_of(variable), fault.cause.statement))):
        if key_of(base_of(alias)) or is_call(alias, *ALIASING):
            edit.append(alias, ".clone()")
    yield edit
