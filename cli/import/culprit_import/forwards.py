"""A module's forward as one block, for both modes and for each way in which it is called."""

import contextlib
import difflib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from .lines import LineWriter, tensor_members
from .request import describe
from .spelling import Untraceable, spell_value
from .tracer import ModuleTracer

Call = tuple[tuple[Any, ...], dict[str, Any]]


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
def state_kept(model: nn.Module) -> Iterator[None]:
    """Undoes what running the model does to its buffers, attributes and mode."""
    attributes = [(module, dict(vars(module)), dict(module._buffers)) for module in model.modules()]
    values = [(buffer, buffer.clone()) for buffer in model.buffers()]
    try:
        yield
    finally:
        for module, members, buffers in attributes:
            vars(module).clear()
            vars(module).update(members)
            module._buffers.update(buffers)
        with torch.no_grad():
            for buffer, value in values:
                buffer.copy_(value)


def copied(value: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), value)


def is_flag(value: Any) -> bool:
    """Python can branch on these without the tracer seeing it."""
    return value is None or isinstance(value, (bool, str))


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


class ForwardTracer:
    def __init__(self, module: nn.Module, remarks: Remarks) -> None:
        self.module, self.remarks = module, remarks
        self.signature = inspect.signature(module.forward)
        self.constants: dict[str, torch.Tensor] = {}

    def flatten(self, call: Call) -> dict[str, Any]:
        """By name, with the defaults. `*args` are named args0, args1 and so on."""
        bound = self.signature.bind(*call[0], **call[1])
        bound.apply_defaults()
        arguments = {}
        for name, value in bound.arguments.items():
            kind = self.signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                arguments.update({f"{name}{index}": item for index, item in enumerate(value)})
            else:
                arguments.update(value if kind is inspect.Parameter.VAR_KEYWORD else {name: value})
        return arguments

    def call_forward(self, arguments: dict[str, Any]) -> Any:
        parameters = self.signature.parameters
        variadic = next((name for name, p in parameters.items() if p.kind is p.VAR_POSITIONAL), None)
        by_position = [
            name
            for name in arguments
            if (
                parameters[name].kind < inspect.Parameter.KEYWORD_ONLY
                if name in parameters
                else variadic and name.startswith(variadic)
            )
        ]
        keywords = {name: value for name, value in arguments.items() if name not in by_position}
        return self.module.forward(*(arguments[name] for name in by_position), **keywords)

    def trace(self, arguments: dict[str, Any], training: bool) -> list[str]:
        tracer = ModuleTracer(self.module)
        tracer.constants = self.constants
        with state_kept(self.module):
            self.module.train(training)
            inputs = {name: copied(value) for name, value in arguments.items() if not is_flag(value)}
            tracer.run(inputs, lambda proxies: self.call_forward(arguments | proxies))
        self.remarks.not_kept += tracer.not_kept
        self.remarks.tensor_members |= tensor_members(tracer.graph)
        return LineWriter(tracer.graph, self.module, list(arguments)).lines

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

    def guards(self, ways: list[dict[str, Any]]) -> list[str]:
        """Assertions for the flags that had one value in every call."""
        lines = []
        for name, value in ways[0].items():
            if is_flag(value) and all(is_flag(way[name]) and way[name] == value for way in ways):
                lines.append(f"assert {conditions_of(ways[0])[name]}, 'it was traced only so'")
                self.remarks.not_kept.append(
                    f"{type(self.module).__name__}.forward was traced only with {name}={value!r}"
                )
        return lines

    def forward(self, calls: list[Call]) -> Forward:
        ways = list({str(conditions_of(way)): way for way in reversed([*map(self.flatten, calls)])}.values())
        if any(way.keys() != ways[0].keys() for way in ways):
            raise Untraceable("it is called with differing numbers of arguments")
        bodies = [merge_modes(self.trace(way, True), self.trace(way, False)) for way in ways]
        lines = self.guards(ways)
        conditions = [conditions_of(way) for way in ways]
        varying = [name for name in ways[0] if len({condition[name] for condition in conditions}) > 1]
        if all(body == bodies[0] for body in bodies):
            return Forward(self.spell_inputs(list(ways[0])), lines + bodies[0], self.constants)
        for condition, body in zip(conditions, bodies, strict=True):
            lines += [f"if {' and '.join(condition[name] for name in varying)}:", *indented(body)]
        lines.append("assert False, 'it was not traced with such arguments'")
        return Forward(self.spell_inputs(list(ways[0])), lines, self.constants)


def trace_forward(module: nn.Module, calls: list[Call], remarks: Remarks) -> Forward:
    name = type(module).__name__
    if not calls:
        return Forward(["x"], ["assert False, 'it was never called during the import, so it has no lines'"])
    try:
        return ForwardTracer(module, remarks).forward(calls)
    except Exception as error:
        remarks.untraced.append(f"{name}.forward: {describe(error)}")
        return Forward(["x"], ["assert False, 'it could not be traced'"])
