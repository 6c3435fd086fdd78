"""The models of transformers and peft, which are changed through their own calls and settings."""

from __future__ import annotations

from collections.abc import Iterator

from .edit import Edit
from .fault import Fault
from .flow import name_at, parting, translate, values
from .operation import Operation
from .sizes import resize
from .syntax import (
    comes_before,
    first_of,
    is_call,
    last_name,
    last_of,
    later,
    need,
    number_in,
    only,
    receiver,
    scope_of,
)


def resize_token_table(fault: Fault) -> Iterator[Edit]:
    adding = last_of(fault.program.calls("add_tokens", "add_special_tokens"))
    made = [*fault.nodes(fault.related)][:1] or [fault.cause.node]
    _, to_adding, to_model = parting(adding, made[0])
    if not to_adding or not to_model or scope_of(to_adding[0]) is not scope_of(to_model[0]):
        return
    # It needs both, and has to come before whatever wraps the model or takes its parameters.
    place = to_model[0] if comes_before(to_adding[0], to_model[0]) else to_adding[0]
    after = first_of(later(place))
    code = (
        f"{need(name_at(made, after))}.resize_token_embeddings(len({need(translate(need(receiver(adding)), after))}))"
    )
    yield Edit(f"call {code}, which gives the new tokens their rows").insert_after(place, code)


def set_label_count(fault: Fault, needed: int) -> Iterator[Edit]:
    made, summary = Operation(fault.cause.call), f"build the model with num_labels={needed}"
    config = made.argument("config") or (made.operand(0) if made.name != "from_pretrained" else None)
    settings = Operation(only(values(config))) if config else made
    given = settings.argument("num_labels")
    if settings.argument("id2label") or settings.call is None:
        return
    if given is None:
        yield Edit(summary).set_argument(settings, "num_labels", str(needed))
    else:
        sizes = [int(number) for number in map(number_in, values(given)) if number is not None and number < needed]
        yield from resize(given, summary, max(sizes, default=needed - 1), needed, is_shared=True)


def load_trainable(fault: Fault) -> Iterator[Edit]:
    edit = Edit("have the adapters learn, with is_trainable=True or inference_mode=False")
    for call in fault.program.calls():
        operation = Operation(call)
        if is_call(call, "from_pretrained") and "Peft" in last_name(receiver(call)):
            edit.set_argument(operation, "is_trainable", "True")
        elif last_name(call).endswith("Config") and operation.argument("inference_mode"):
            edit.set_argument(operation, "inference_mode", "False")
    yield edit
