"""Finds the call behind an error that PyTorch raised in Python, as a module, a loss or a scheduler does."""

from __future__ import annotations

import dis
import inspect
import os
from collections.abc import Iterator, Mapping
from types import FrameType, TracebackType
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence

from . import names, places, weights
from .places import Place

FUNCTIONS = nn.functional.__file__
LAYERS = os.path.dirname(nn.modules.__file__) + os.sep
DISTRIBUTIONS = torch.distributions.distribution.__file__
SCHEDULERS = torch.optim.lr_scheduler.__file__
SCALER = torch.amp.grad_scaler.__file__
OPTIMIZERS = inspect.getfile(torch.optim.Optimizer)
# The variable that holds the tensor which a function refuses.
CHECKED = {
    (DISTRIBUTIONS, "__init__"): "value",
    (DISTRIBUTIONS, "_validate_sample"): "value",
    (OPTIMIZERS, "add_param_group"): "param",
    (torch._tensor.__file__, "__deepcopy__"): "self",
}


class Refusal(NamedTuple):
    """Modules are ids, or 0."""

    line: Place | None
    library: Place | None
    module: int
    model: int
    op: str
    operands: list[torch.Tensor]
    checks_values: bool  # As a distribution does.
    checkpoint: weights.RefusedKeys | None
    container: str  # The type of what held the operands, if it was given in place of one.


class Call(NamedTuple):
    op: str
    operands: list[torch.Tensor]
    container: str = ""


def entries_of(traceback: TracebackType | None) -> Iterator[TracebackType]:
    while traceback is not None:
        yield traceback
        traceback = traceback.tb_next


def place_of(entry: TracebackType) -> Place:
    code = entry.tb_frame.f_code
    return places.place_in(code, code.co_filename, entry.tb_lasti, entry.tb_lineno)


def module_in(frame: FrameType) -> Any:
    owner = names.locals_of(frame).get("self") if frame.f_code.co_name == "forward" else None
    return owner if isinstance(owner, nn.Module) else None


def tensors_given_to(frame: FrameType) -> list[torch.Tensor]:
    arguments = inspect.getargvalues(frame)
    given = [arguments.locals.get(name) for name in arguments.args]
    flat = [part for value in given for part in (value if type(value) is tuple else [value])]
    return [value for value in flat if isinstance(value, torch.Tensor)]


def frame_of_call(frames: list[FrameType]) -> tuple[FrameType, str] | None:
    """The innermost layer's function, or else that layer, with its op."""
    layer = max((place for place, frame in enumerate(frames) if module_in(frame) is not None), default=0)
    for frame in frames[layer:]:
        if frame.f_code.co_filename == FUNCTIONS and (tensors_given_to(frame) or "input" in names.locals_of(frame)):
            return frame, frame.f_code.co_name
    module = module_in(frames[layer])
    if module is None or not frames[-1].f_code.co_filename.startswith(LAYERS):
        return None
    return frames[layer], module.mode.lower() if isinstance(module, nn.RNNBase) else ""


def call_with_container(frame: FrameType, op: str) -> Call | None:
    """For a call whose input is several tensors, as an RNN or a library's model returns them."""
    given = names.locals_of(frame).get("input")
    if isinstance(given, str):
        return Call(op, [], "str")
    parts = given.values() if isinstance(given, Mapping) else given if isinstance(given, (tuple, list)) else ()
    first = next((part for part in parts if isinstance(part, torch.Tensor)), None)
    return None if first is None or isinstance(given, PackedSequence) else Call(op, [first], type(given).__name__)


def call_among(frames: list[FrameType], error: BaseException) -> Call | None:
    code = frames[-1].f_code
    if isinstance(error, (AttributeError, TypeError)):
        return call_with_container(*found) if (found := frame_of_call(frames)) else None
    if "not have been used in the graph" in str(error):
        return Call("grad", [])
    if not isinstance(error, (AssertionError, RuntimeError, ValueError)) or not was_raised_in_python(error):
        return None
    if code.co_name == "load_state_dict" and code.co_filename.startswith(LAYERS):
        return Call("load_state_dict", []) if str(error).startswith("Error(s) in loading") else None
    if code.co_name == "_make_grads" and len(frames) > 1:
        root = frames[-1].f_locals.get("out")
        return Call(frames[-2].f_code.co_name, [root]) if isinstance(root, torch.Tensor) else None
    if code.co_filename == SCHEDULERS:
        return Call("step", []) if str(error).startswith("Tried to step") else None
    if code.co_filename == SCALER:
        return Call("", []) if frames[0].f_code.co_name not in ("scale", "load_state_dict", "__init__") else None
    if code.co_filename == OPTIMIZERS and "empty parameter list" in str(error):
        return Call("", [])
    if variable := CHECKED.get((code.co_filename, code.co_name)):
        checked = frames[-1].f_locals.get(variable)
        return Call("", [checked]) if isinstance(checked, torch.Tensor) else None
    found = frame_of_call(frames)
    return Call(found[1], operands) if found and (operands := tensors_given_to(found[0])) else None


def was_raised_in_python(error: BaseException) -> bool:
    last = list(entries_of(error.__traceback__))[-1:]
    return any(each.tb_frame.f_code.co_code[each.tb_lasti] == dis.opmap["RAISE_VARARGS"] for each in last)


def refusal_in(error: BaseException) -> Refusal | None:
    entries = list(entries_of(error.__traceback__))
    callers = [entry for entry in entries if not places.is_framework(entry.tb_frame.f_code)]
    frames = [entry.tb_frame for entry in entries[entries.index(callers[-1]) + 1 :]] if callers else []
    if not frames or (call := call_among(frames, error)) is None:
        return None
    users = [entry for entry in callers if places.is_users(entry.tb_frame.f_code)]
    modules = [id(module) for entry in entries if (module := module_in(entry.tb_frame)) is not None] or [0]
    line = place_of(users[-1]) if users else None
    library = None if callers[-1] in users else place_of(callers[-1])
    checkpoint = weights.refused_keys(frames[-1].f_locals) if call.op == "load_state_dict" else None
    checks_values = "found invalid values" in str(error)
    return Refusal(
        line, library, modules[-1], modules[0], call.op, call.operands, checks_values, checkpoint, call.container
    )
