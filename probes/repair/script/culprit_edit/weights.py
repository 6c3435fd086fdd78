"""Checkpoints whose weights never arrive, or do not stay."""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator

from .bindings import fresh_name
from .edit import Edit, nested
from .fault import Fault
from .flow import outermost_part, parting
from .operation import Operation
from .source import quote, text
from .syntax import between, first_of, is_call, key_of, last_name, last_of, later, need, receiver, scope_of, writes


def literal(key: str) -> str:
    """A checkpoint's keys may hold any character."""
    return json.dumps(key, ensure_ascii=False)


def state_at(fault: Fault) -> ast.expr:
    return need(fault.cause.operation.argument("state_dict"))


def rename_keys(fault: Fault, strip: str, add: str) -> Iterator[Edit]:
    state = state_at(fault)
    key = (f"{literal(add)} + " if add else "") + (f"key.removeprefix({literal(strip)})" if strip else "key")
    edit = Edit(f"rename the keys of {quote(state)}")
    yield edit.surround(state, f"{{{key}: value for key, value in ", "").append(state, ".items()}")


def unwrap_checkpoint(fault: Fault, key: str) -> Iterator[Edit]:
    state = state_at(fault)
    edit = Edit(f"load the entry {literal(key)} of {quote(state)}, which holds the weights")
    yield edit.append(state, f"[{literal(key)}]")


def skip_loaded(initialising: ast.stmt, loaded: str) -> Iterator[Edit]:
    """For `model.apply(init)`, and for a loop over the model's modules or parameters."""
    edit = Edit(f"leave `{loaded}` out of the initialisation")
    call = getattr(initialising, "value", None)
    if isinstance(initialising, ast.Expr) and isinstance(call, ast.Call) and is_call(call, "apply"):
        if loaded.rpartition(".")[0] == key_of(receiver(call)):
            child = fresh_name("child", call)
            body = nested(f"if {child} is not {loaded}:", f"{child}.apply({text(call.args[0])})")
            yield edit.insert_before(
                initialising, nested(f"for {child} in {key_of(receiver(call))}.children():", body)
            ).remove(initialising)
    elif isinstance(initialising, ast.For) and last_name(initialising.iter).endswith(("modules", "parameters")):
        item = initialising.target.elts[-1] if isinstance(initialising.target, ast.Tuple) else initialising.target
        listing = last_name(initialising.iter).removeprefix("named_")
        yield edit.insert_before(
            initialising.body[0], nested(f"if {text(item)} in set({loaded}.{listing}()):", "continue")
        )


def spare_loaded_weights(fault: Fault) -> Iterator[Edit]:
    load = first_of(fault.nodes(fault.chain))
    _, to_load, to_write = parting(load, fault.cause.node)
    loading, writing = last_of(outermost_part(to_load)), last_of(outermost_part(to_write))
    owner = key_of(receiver(load)) if scope_of(load) is scope_of(loading) else ""
    passed = between(to_load[0], to_write[0])
    renewed = sorted(key for key in writes(*passed) if owner and key.startswith(owner + "."))
    call = getattr(writing, "value", None)
    if renewed and is_call(call, "apply"):
        code = "\n".join(f"{key}.apply({text(Operation(call).operands[1])})" for key in renewed)
        yield Edit(f"initialise only `{'`, `'.join(renewed)}`").insert_before(writing, code).remove(writing)
    elif not renewed and loading is to_load[0] and isinstance(loading, ast.Expr) and to_write[0] in later(loading):
        yield Edit(f"load the checkpoint after {quote(writing)}").move_after([loading], to_write[0])
    else:
        # A helper or a constructor has loaded it, and the way there shows what the part is called.
        assigned = [key for each in to_load if isinstance(each, ast.Assign) for key in writes(each) if "." in key]
        part = owner or need(next(iter(assigned), None) or key_of(receiver(load)) or None)
        for writer in to_write:
            model = key_of(receiver(getattr(writer, "value", None) or getattr(writer, "iter", None)))
            if model and "." in part:
                yield from skip_loaded(writer, f"{model}.{part.partition('.')[2]}")
