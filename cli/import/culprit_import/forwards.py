"""A module's forward as one block, for both modes and for each way in which it is called."""

import contextlib
import difflib
import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .calls import Call, Calls, copied, is_flag
from .lines import LineWriter, tensor_members
from .request import describe
from .spelling import Untraceable, spell_value
from .tracer import ModuleTracer


@dataclass
class Remarks:
    not_kept: list[str] = field(default_factory=list)
    untraced: list[str] = field(default_factory=list)
    tensor_members: set[str] = field(default_factory=set)


@dataclass
class Forward:
    inputs: list[str]
    lines: list[str]
    constants: dict[str, torch.Tensor] = field(default_factory=dict)


@contextlib.contextmanager
def values_kept(tensors: Iterable[torch.Tensor]) -> Iterator[None]:
    """Undoes writes to them, and assignments to their `data`."""
    kept = [(tensor, tensor.data, tensor.data.clone()) for tensor in tensors]
    try:
        yield
    finally:
        for tensor, data, values in kept:
            tensor.data = data if data.equal(values) else data.copy_(values)  # An expanded one takes no copy.


@contextlib.contextmanager
def state_kept(model: nn.Module) -> Iterator[None]:
    """Undoes what running the model does to its buffers, attributes, hooks and mode."""
    attributes = [(m, dict(vars(m)), dict(m._buffers), set(m._forward_hooks)) for m in model.modules()]
    try:
        with values_kept(model.buffers()):
            yield
    finally:
        for module, members, buffers, hooks in attributes:
            vars(module).clear()
            vars(module).update(members)
            module._buffers.update(buffers)
            for added in module._forward_hooks.keys() - hooks:
                del module._forward_hooks[added]


def conditions_of(arguments: dict[str, Any]) -> dict[str, str]:
    """For each argument, what a trace with it takes for granted."""
    conditions = {}
    for name, value in arguments.items():
        if is_flag(value):
            conditions[name] = f"{name} is None" if value is None else f"{name} == {value!r}"
        elif isinstance(value, (list, tuple)):
            conditions[name] = f"isinstance({name}, (list, tuple)) and len({name}) == {len(value)}"
        else:
            conditions[name] = f"{name} is not None"
    return conditions


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def merge_modes(train: list[str], evaluate: list[str]) -> list[str]:
    """Each mode runs just its own lines, in order, however the two lists are aligned."""
    if len(train) == len(evaluate):
        flagged = [line.replace("training=True", "training=self.training") for line in train]
        for index, line in enumerate(flagged):
            if (
                line == evaluate[index].replace("training=False", "training=self.training")
                and train[index] != evaluate[index]
            ):
                train[index] = evaluate[index] = line
    merged: list[str] = []
    for kind, a, b, c, d in difflib.SequenceMatcher(None, train, evaluate, autojunk=False).get_opcodes():
        if kind == "equal":
            merged += train[a:b]
        elif kind == "insert":
            merged += ["if not self.training:", *indented(evaluate[c:d])]
        else:
            merged += ["if self.training:", *indented(train[a:b])]
            merged += ["else:", *indented(evaluate[c:d])] if c < d else []
    return merged


@dataclass
class Way:
    """One way to call a forward: its arguments by name, with `*args` as args0, args1 and so on."""

    arguments: dict[str, Any]
    positional: int  # How many of them, from the first.

    def call(self, module: nn.Module, proxies: dict[str, Any]) -> Any:
        items = list((self.arguments | proxies).items())
        return module.forward(*(value for _, value in items[: self.positional]), **dict(items[self.positional :]))


class ForwardTracer:
    def __init__(self, module: nn.Module, calls: Calls, remarks: Remarks) -> None:
        self.module, self.calls, self.remarks = module, calls, remarks
        self.signature = inspect.signature(module.forward)
        self.constants: dict[str, torch.Tensor] = {}

    def way_of(self, call: Call, named: set[str]) -> Way:
        """Only the parameters in `named` become inputs."""
        bound = self.signature.bind(*call[0], **call[1])
        bound.apply_defaults()
        arguments = {}
        for name, value in bound.arguments.items():
            kind = self.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                arguments.update({f"{name}{index}": item for index, item in enumerate(value)})
            elif kind is inspect.Parameter.VAR_KEYWORD:
                arguments.update(value)
            elif name in named:
                arguments[name] = value
        return Way(arguments, len(call[0]))

    def ways(self) -> list[Way]:
        """The first call of each kind."""
        named = self.calls.given_parameters(self.module)
        ways: dict[str, Way] = {}
        for call in self.calls.of[self.module]:
            way = self.way_of(call, named)
            ways.setdefault(str(conditions_of(way.arguments)), way)
        return list(ways.values())

    def trace(self, way: Way, training: bool) -> list[str]:
        tracer = ModuleTracer(self.module, self.calls)
        tracer.constants = self.constants
        with state_kept(self.module):
            self.module.train(training)
            inputs = {name: copied(value) for name, value in way.arguments.items() if not is_flag(value)}
            tracer.run(inputs, lambda proxies: way.call(self.module, proxies))
        self.remarks.not_kept += tracer.not_kept
        self.remarks.tensor_members |= tensor_members(tracer.graph)
        return LineWriter(tracer.graph, self.module, list(way.arguments)).lines

    def spell_inputs(self, names: list[str]) -> list[str]:
        inputs: list[str] = []
        for name in names:
            default = (
                self.signature.parameters[name].default
                if name in self.signature.parameters
                else inspect.Parameter.empty
            )
            if default is not inspect.Parameter.empty or (inputs and "=" in inputs[-1]):
                name += "=" + spell_value(None if default is inspect.Parameter.empty else default)
            inputs.append(name)
        return inputs

    def note_fixed_arguments(self, names: list[str], flags: dict[str, Any]) -> None:
        """For the model itself. What its layers get follows from that."""
        name = f"{type(self.module).__name__}.forward"
        optional = [key for key, p in self.signature.parameters.items() if p.default is not p.empty]
        if absent := [key for key in optional if key not in names]:
            self.remarks.not_kept.append(f"{name} was traced without {', '.join(absent)}")
        self.remarks.not_kept += [f"{name} was traced only with {key}={value!r}" for key, value in flags.items()]

    def forward(self) -> Forward:
        ways = self.ways()
        first = ways[0].arguments
        if any(way.arguments.keys() != first.keys() for way in ways):
            raise Untraceable("it is called with differing numbers of arguments")
        bodies = [merge_modes(self.trace(way, True), self.trace(way, False)) for way in ways]
        conditions = [conditions_of(way.arguments) for way in ways]
        varying = [name for name in first if len({condition[name] for condition in conditions}) > 1]
        flags = {name: value for name, value in first.items() if is_flag(value) and name not in varying}
        if self.module is self.calls.model:
            self.note_fixed_arguments(list(first), flags)
        lines = [f"assert {conditions[0][name]}, 'it was traced only so'" for name in flags]
        if all(body == bodies[0] for body in bodies):
            return Forward(self.spell_inputs(list(first)), lines + bodies[0], self.constants)
        for condition, body in zip(conditions, bodies, strict=True):
            lines += [f"if {' and '.join(condition[name] for name in varying)}:", *indented(body)]
        lines.append("assert False, 'it was not traced with such arguments'")
        return Forward(self.spell_inputs(list(first)), lines, self.constants)


def trace_forward(module: nn.Module, calls: Calls, remarks: Remarks) -> Forward:
    name = type(module).__name__
    if not calls.of[module]:
        return Forward(["x"], ["assert False, 'it was never called during the import, so it has no lines'"])
    if calls.is_inlined(module) and module is not calls.model:
        return Forward(["x"], ["assert False, 'its lines are in its caller'"])
    try:
        return ForwardTracer(module, calls, remarks).forward()
    except Exception as error:
        remarks.untraced.append(f"{name}.forward: {describe(error)}")
        return Forward(["x"], ["assert False, 'it could not be traced'"])
