"""Layers of the wrong size, and reshapes that do not fit or that mix samples up."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .bindings import local_value
from .edit import Edit
from .fault import Fault, is_layer
from .flow import values
from .operation import Operation
from .source import quote, source_of, text
from .syntax import (
    is_call,
    key_of,
    need,
    number_in,
    only,
    operand_text,
    reads,
    receiver,
    scope_of,
    statement_of,
    writes,
)

TOKEN_TABLES = (".wte", ".word_embeddings", ".embed_tokens", ".shared")  # As transformers calls them.


def resize(given: ast.expr, summary: str, size: int | None, needed: int, is_shared: bool) -> Iterator[Edit]:
    """A count that is computed keeps its formula, since other data would give another."""
    found = values(given)
    constants = [value for value in found if size is not None and number_in(value) == size]
    if constants and is_shared and constants != [given]:
        edit = Edit(f"{summary}, by changing {quote(given)} where it is set")
        for constant in constants:
            edit.replace(constant, str(needed))
        yield edit
    if constants or not is_shared or size is None:
        yield Edit(summary).replace(given, str(needed))
    elif needed == size + 1:
        yield Edit(summary).append(given, " + 1")


def resize_layer(
    fault: Fault, summary: str, module: str, argument: str, size: int | None, needed: int, is_shared: bool
) -> Iterator[Edit]:
    for made in fault.nodes(fault.related[:1]):
        if module.endswith(TOKEN_TABLES) and not is_layer(made):
            place = statement_of(made)
            code = f"{only(writes(place))}.resize_token_embeddings({needed})"
            yield Edit(f"if the tokens are real, call {code}").insert_after(place, code)
            return
        yield from resize(need(Operation(made).argument(argument)), summary, size, needed, is_shared)


def reshape_at(call: ast.Call) -> tuple[ast.expr, list[ast.expr]]:
    """Its input, and the sizes that it is given."""
    tensor, *sizes = need(Operation(call).operands if is_call(call, "view", "reshape") else None)
    return tensor, sizes[0].elts if len(sizes) == 1 and isinstance(sizes[0], (ast.Tuple, ast.List)) else sizes


def with_methods(edit: Edit, call: ast.Call, methods: str) -> Edit:
    """Puts them in the place of the reshape."""
    if receiver(call) is not None:
        return edit.replace_method(call, methods)
    return edit.replace(call, operand_text(call.args[0]) + methods)


def infer_size(fault: Fault, at: str, of_batch: bool) -> Iterator[Edit]:
    call = fault.site(at).call
    tensor, sizes = reshape_at(call)
    if of_batch and len(sizes) > 1 and number_in(sizes[0]) != -1:
        is_inferred = -1 in map(number_in, sizes)
        if not is_inferred or key_of(tensor):
            edit = Edit("take the size of the batch from the tensor")
            yield edit.replace(sizes[0], f"{text(tensor)}.size(0)" if is_inferred else "-1")
    elif len(sizes) == 2:
        yield with_methods(Edit("flatten each sample, whatever its size"), call, ".flatten(1)")


def reshape_operands(fault: Fault, method: str) -> Iterator[Edit]:
    edit = Edit(f"give both operands of {quote(fault.cause.node)} the shape of the predictions")
    for operand in fault.cause.operation.operands if isinstance(fault.cause.node, ast.expr) else ():
        edit.append(operand, method)
    yield edit


def gather_under_mask(fault: Fault) -> Iterator[Edit]:
    """Without a mask, a clamp would only hide the fault."""
    index = need(fault.symptom.operation.argument("index") if is_call(fault.symptom.node, "gather") else None)
    tests = (part for part in ast.walk(scope_of(index)) if isinstance(part, ast.Compare))
    if any(reads(test.left) & reads(index, local_value(index)) for test in tests):
        yield Edit(f"gather index 0 where {quote(index)} is negative; the mask drops those places").append(
            index, ".clamp_min(0)"
        )


def contiguous(call: ast.Call) -> str:
    """A later view() cannot take a permuted tensor."""
    return ".contiguous()" if any(each is not call for each in source_of(call).calls if is_call(each, "view")) else ""


def permute_instead(fault: Fault, order: list[int]) -> Iterator[Edit]:
    call = fault.cause.call
    reshape_at(call)
    permute = f"permute({', '.join(map(str, order))})"
    yield with_methods(Edit(f"use `{permute}` in place of {quote(call)}"), call, f".{permute}{contiguous(call)}")


def move_samples(fault: Fault, old_axis: int, new_axis: int) -> Iterator[Edit]:
    call = fault.cause.call
    move = ".transpose(0, 1)" if old_axis + new_axis == 1 else f".movedim({old_axis}, {new_axis})"
    edit = Edit(f"move the axis of the samples with `{move[1:]}`, so that {quote(call)} keeps each of them whole")
    if is_call(call, "flatten") and new_axis == 0:
        yield edit.append(Operation(call).operands[0], move)
        return
    sizes = [text(size) for size in reshape_at(call)[1]]
    if new_axis == 0:
        yield with_methods(edit, call, f"{move}.reshape({', '.join(sizes)})")
    elif new_axis < len(sizes):
        sizes.insert(0, sizes.pop(new_axis))
        yield with_methods(edit, call, f".reshape({', '.join(sizes)}){move}{contiguous(call)}")
