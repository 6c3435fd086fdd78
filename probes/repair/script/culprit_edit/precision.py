"""Masks, means and types that leave the range of floats."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Iterator

from .calls import leave_operand, runs_op_on_its_arguments
from .edit import Edit
from .fault import Fault
from .flow import values
from .operation import Operation
from .source import parent, quote, text
from .syntax import (
    ancestors,
    calls_in,
    comes_before,
    is_call,
    is_literal,
    key_of,
    last_name,
    need,
    number_in,
    operand_text,
    qualified,
    receiver,
    scope_of,
    statement_of,
    uses_in,
)

PRODUCTS = ("matmul", "mm", "bmm", "linear", "einsum", "addmm")
FLOAT16 = ("torch.float16", "torch.half")


def constant_in(node: ast.AST) -> float | None:
    """Also for the spellings of infinity."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = constant_in(node.operand)
        return None if inner is None else -inner
    if (
        isinstance(node, ast.Call)
        and text(node.func) == "float"
        and node.args
        and isinstance(node.args[0], ast.Constant)
    ):
        return float(str(node.args[0].value))
    return math.inf if qualified(node).lower().endswith(".inf") else number_in(node)


def masks_in(nodes: Iterable[ast.AST], lowest: float) -> list[ast.AST]:
    """The constants below it that go into tensors there, and not those that start a search for a best score."""
    parts = (part for node in nodes for part in ast.walk(node) if isinstance(part, ast.expr))
    used = [
        part for part in parts if isinstance(parent(part), (ast.Call, ast.keyword, ast.BinOp)) or fills_tensor(part)
    ]
    return [part for part in used if all((constant_in(value) or 0) < lowest for value in values(part))]


def fills_tensor(value: ast.AST) -> bool:
    outer = parent(value)
    return isinstance(outer, ast.Assign) and outer.value is value and isinstance(outer.targets[0], ast.Subscript)


def with_finite(masks: list[ast.AST], description: str) -> Edit:
    edit = Edit(description)
    for mask in masks:
        edit.replace(mask, "-1e4")
    return edit


def use_finite_mask(fault: Fault, lowest: float) -> Iterator[Edit]:
    near = [scope_of(node) for node in fault.nodes([fault.cause, *fault.chain])]
    masks = masks_in(near, lowest) or masks_in((source.tree for source in fault.program.sources), lowest)
    yield with_finite(masks, "mask with -1e4 in place of -Inf; a row that is all masked then weighs every position")


def fill_masked_values(fault: Fault) -> Iterator[Edit]:
    """A mask from isnan() shows that they mean "missing". It cleans the loss, but not its gradient."""
    for test in fault.program.calls("isnan", "isfinite"):
        masked = need(Operation(test).operand(0))
        is_kept = isinstance(statement_of(test), ast.Assign) and key_of(masked)
        uses = uses_in(scope_of(test), key_of(masked)) if is_kept else []
        edit = Edit(f"compute with 0 in the place of the NaNs in {quote(masked)}, which the mask leaves out")
        for use in uses:
            outer = parent(use)
            if comes_before(test, use) and (isinstance(outer, ast.BinOp) or last_name(outer).endswith("loss")):
                edit.append(use, ".nan_to_num()")
        yield edit


def fill_with_finite(fault: Fault) -> Iterator[Edit]:
    statements = [site.statement for site in (*fault.chain, fault.cause) if site.source]
    yield with_finite(masks_in(statements, -1e38), "fill with -1e4 in place of -Inf, so that 0 times it is 0")


def guard_empty_loss(fault: Fault) -> Iterator[Edit]:
    site = fault.cause
    given = need(site.operation.operand(0) if runs_op_on_its_arguments(site) else None)
    if not calls_in(given):
        edit = Edit(f"take {quote(site.call)} as 0 where it has no elements")
        yield edit.replace(
            site.call, f"{text(site.call)} if {operand_text(given)}.numel() else {operand_text(given)}.sum()"
        )


def zero_loss_without_targets(fault: Fault) -> Iterator[Edit]:
    site = fault.cause
    loss = site.operation
    if not runs_op_on_its_arguments(site):
        return
    target = operand_text(need(loss.operand(1)))
    given = (loss if site.is_written_out else Operation(site.layers()[0])).argument("ignore_index")
    ignored = text(given if site.is_written_out else values(given)[0]) if given else "-100"
    zero = f"{operand_text(need(loss.operand(0)))}[:0].sum()"
    edit = Edit(f"take {quote(site.call)} as 0 where all targets are ignored")
    yield edit.replace(site.call, f"{text(site.call)} if ({target} != {ignored}).any() else {zero}")


def compute_in_float32(fault: Fault, operands: int) -> Iterator[Edit]:
    site = fault.cause
    is_cast_back = site.op in PRODUCTS and fault.program.calls("autocast")
    if (
        site.fields.get("pass") == "forward"
        and isinstance(site.node, ast.expr)
        and runs_op_on_its_arguments(site)
        and not is_cast_back
    ):
        edit = Edit(f"compute {quote(site.node)} in float32")
        tensors = [each for each in site.operation.operands if any(number_in(value) is None for value in values(each))]
        for operand in tensors[:operands]:
            edit.append(operand, ".float()")
        yield edit


def autocast_around(node: ast.AST) -> ast.AST | None:
    return next((outer for outer in ancestors(parent(node)) if is_call(outer, "autocast")), None)


def replace_float16(fault: Fault, dtype: str, method: str, effect: str) -> Iterator[Edit]:
    """Rewrites every spelling of it."""
    edit, is_full = Edit(f"use {dtype} in place of float16, {effect}"), dtype == "float32"
    for node in fault.program.nodes():
        if qualified(node) in FLOAT16 and not (is_full and autocast_around(node)):
            edit.replace(node, edit.spell(f"torch.{dtype}", node))
        elif isinstance(node, ast.keyword) and node.arg == "fp16" and is_literal(node.value, True):
            edit.replace(node, "fp16=False" if is_full else "bf16=True")
        elif isinstance(node, ast.keyword) and node.arg in ("precision", "mixed_precision"):
            wider = {"16-true": ("bf16-true", "32-true"), "16-mixed": ("bf16-mixed", "32-true"), "fp16": ("bf16", "no")}
            if isinstance(node.value, ast.Constant) and node.value.value in wider:
                edit.replace(node.value, f'"{wider[str(node.value.value)][is_full]}"')
    for call in fault.program.calls("half"):
        edit.rename(call, method)
    for operation in map(Operation, fault.program.calls("autocast")):
        if is_full:
            edit.set_argument(operation, "enabled", "False")
        elif not operation.argument("dtype", 1):
            edit.set_argument(operation, "dtype", edit.spell(f"torch.{dtype}", need(operation.call)))
    yield edit


def is_narrow_type(node: ast.AST) -> bool:
    return any(qualified(value) in (*FLOAT16, "torch.bfloat16") for value in values(node))


def undo_cast(edit: Edit, call: ast.Call) -> None:
    types = [each for each in (*call.args, *(keyword.value for keyword in call.keywords)) if is_narrow_type(each)]
    owner = receiver(call)
    if owner and (
        is_call(call, "half", "bfloat16")
        or (is_call(call, "to", "type") and len(types) == len(call.args + call.keywords) == 1)
    ):
        if key_of(owner):
            leave_operand(edit, call, owner)
        else:
            edit.replace_method(call, "")
    elif not is_call(call, "autocast"):
        for dtype in types:
            edit.replace(dtype, edit.spell("torch.float32", dtype))


def remove_cast(fault: Fault) -> Iterator[Edit]:
    cast = fault.cause.call
    precision = Operation(cast).argument("precision")
    if isinstance(precision, ast.Constant) and str(precision.value).endswith("16-true"):
        yield Edit("keep the weights in float32").replace(precision, text(precision).replace("true", "mixed"))
        return
    # Without autocast, the inputs have been cast to fit the weights.
    has_autocast = fault.program.calls("autocast")
    edit = Edit("keep the weights in float32" if has_autocast else "keep the weights and their inputs in float32")
    for call in [cast] if has_autocast else fault.program.calls():
        undo_cast(edit, call)
    yield edit


def cast_only_floats(fault: Fault) -> Iterator[Edit]:
    cast = fault.cause.call
    owner = need(receiver(cast))
    dtypes = [*cast.args, *(keyword.value for keyword in cast.keywords)]
    if key_of(owner) and len(dtypes) < 2:
        edit = Edit(f"cast {quote(owner)} only if it is floating-point")
        yield edit.replace(cast, f"{text(cast)} if {text(owner)}.is_floating_point() else {text(owner)}")
