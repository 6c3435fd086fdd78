"""Turns a tree of modules into module types. Instances that differ only in numbers share one, with parameters."""

import inspect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from .calls import Calls
from .forwards import Forward, Remarks, trace_forward
from .layers import constructor_arguments, has_mixed_dropout
from .lines import RESERVED
from .norms import hooked_norms
from .spelling import is_name, is_plain_container, numbered, spell_path, spell_value

LONGEST_LINE = 100


@dataclass(eq=False)
class Leaf:
    """A constant argument. `default` is its spelling if it can be left out."""

    text: str
    default: str | None = None


@dataclass(eq=False)
class Build:
    """An expression that builds a module or a tensor: `form` says how its parts are written."""

    callee: str
    parts: dict[str, "Build | Leaf"]
    form: str = "call"  # Or: "positional", "list", "dict", "ordered".
    required: int = 0

    def skeleton(self) -> Any:
        return self.callee, self.form, [(k, p.skeleton() if isinstance(p, Build) else 0) for k, p in self.parts.items()]

    def leaves(self) -> Iterator[tuple[str, Leaf]]:
        for name, part in self.parts.items():
            yield from part.leaves() if isinstance(part, Build) else [(name, part)]

    def pieces(self) -> tuple[str, list[str], str]:
        """The opening, the items and the closing."""
        given = {k: p for k, p in self.parts.items() if isinstance(p, Build) or p.text != p.default}
        texts = {key: str(part) if isinstance(part, Build) else part.text for key, part in given.items()}
        items = list(texts.values())
        if self.form == "call":
            return (
                f"{self.callee}(",
                [t if i < self.required else f"{k}={t}" for i, (k, t) in enumerate(texts.items())],
                ")",
            )
        if self.form == "dict":
            return f"{self.callee}({{", [f"{key!r}: {text}" for key, text in texts.items()], "})"
        if self.form == "ordered":
            return f"{self.callee}(OrderedDict([", [f"({key!r}, {text})" for key, text in texts.items()], "]))"
        runs = [(text, len(list(run))) for text, run in itertools.groupby(items)]
        items = [item for t, n in runs for item in ([f"*[{t} for _ in range({n})]"] if n > 2 else [t] * n)]
        if self.form == "list" and len(items) == 1 and items[0].startswith("*"):
            return f"{self.callee}(", [items[0][1:]], ")"
        return (f"{self.callee}([", items, "])") if self.form == "list" else (f"{self.callee}(", items, ")")

    def __str__(self) -> str:
        opening, items, closing = self.pieces()
        return opening + ", ".join(items) + closing


@dataclass(eq=False)
class Instance:
    """A module that needs a type in the config. `use` is filled in once its type is known."""

    name: str
    members: Build
    forward: Forward
    height: int
    init: list[str] = field(default_factory=list)
    use: Build = field(default_factory=lambda: Build("", {}))


def tensor_build(tensor: torch.Tensor) -> Build:
    """Its values come from the weights."""
    parts: dict[str, Build | Leaf] = {"shape": Leaf(spell_value(tuple(tensor.shape)))}
    parts["dtype"] = Leaf(str(tensor.dtype), "torch.float32")
    zeros = Build("torch.zeros", parts, required=1)
    return Build("Parameter", {"data": zeros}, required=1) if isinstance(tensor, nn.Parameter) else zeros


def container_form(module: nn.Module) -> tuple[str, str]:
    kind = next(base.__name__ for base in type(module).__mro__ if base.__module__ == nn.Sequential.__module__)
    if kind != "Sequential":
        return kind, "dict" if kind.endswith("Dict") else "list"
    is_numbered = list(module._modules) == [str(index) for index in range(len(module._modules))]
    return kind, "positional" if is_numbered else "ordered"


def shared_and_frozen(root: nn.Module) -> list[str]:
    """Lines that tie what the model holds twice, and freeze what it does not train."""
    lines, first_path = [], dict[int, str]()

    def visit(path: str, member: nn.Module | nn.Parameter) -> None:
        parameters = list(member.parameters()) if isinstance(member, nn.Module) else [member]
        if isinstance(member, nn.Module) and not member.state_dict():
            return
        if (first := first_path.setdefault(id(member), path)) != path:
            lines.append(f"{spell_path(root, path)} = {spell_path(root, first)}")
            return
        if parameters and not any(p.requires_grad or id(p) in frozen for p in parameters):
            frozen.update(map(id, parameters))
            lines.append(f"{spell_path(root, path) if path else 'self'}.requires_grad_(False)")
        if isinstance(member, nn.Module):
            for name, inner in (member._parameters | member._modules).items():
                if inner is not None:
                    visit(f"{path}.{name}".lstrip("."), inner)

    frozen: set[int] = set()
    visit("", root)
    return lines


class Structure:
    def __init__(self, calls: Calls, remarks: Remarks) -> None:
        self.calls, self.remarks, model = calls, remarks, calls.model
        self.types: dict[str, dict[str, Any]] = {}
        self.extra_state: dict[str, torch.Tensor] = {}  # Tensors that the model's state_dict leaves out.
        self._instances: list[Instance] = []
        remarks.not_kept += [
            f"the hooks on {name} were left out"
            for name, parameter in model.named_parameters()
            if parameter._backward_hooks or parameter._post_accumulate_grad_hooks
        ]
        init = shared_and_frozen(model)
        root = self._own_type(model, "", init) if init or calls.is_inlined(model) else self._build(model, "")
        for height in sorted({instance.height for instance in self._instances}):
            groups: dict[str, list[Instance]] = {}
            for one in (instance for instance in self._instances if instance.height == height):
                key = (one.name, one.members.skeleton(), one.forward.inputs, one.forward.lines, one.init)
                groups.setdefault(repr(key), []).append(one)
            for group in groups.values():
                self._define(group)
        self.model = str(root)

    def _build(self, module: nn.Module, prefix: str) -> Build:
        path = prefix.rstrip(".") or "the model"
        norms = hooked_norms(module)
        if module._forward_hooks or len(module._forward_pre_hooks) > len(norms) or module._backward_hooks:
            self.remarks.not_kept.append(f"the hooks on {path} were left out")
        if is_plain_container(module):
            kind, form = container_form(module)
            return Build(kind, self._members(module, prefix), form)
        arguments = constructor_arguments(module)
        if arguments is None:
            return self._own_type(module, prefix, [])
        if has_mixed_dropout(module):
            self.remarks.not_kept.append(f"the dropout rates within {path} differ, and the config has one for all")
        parts: dict[str, Build | Leaf] = {}
        for name, (value, default) in arguments.items():
            is_required = default is inspect.Parameter.empty
            if isinstance(value, nn.Module):
                parts[name] = self._build(value, f"{prefix}{name}.")
            else:
                parts[name] = Leaf(
                    spell_value(value),
                    None if is_required else spell_value(value) if value == default else spell_value(default, repr),
                )
        required = sum(default is inspect.Parameter.empty for _, default in arguments.values())
        build = Build(type(module).__name__, parts, required=required)
        for function, given in norms:
            defaults = inspect.signature(getattr(nn.utils, function)).parameters
            parts = {name: Leaf(spell_value(given[name]), spell_value(defaults[name].default)) for name in given}
            build = Build(f"nn.utils.{function}", {"module": build, **parts}, required=1)
        return build

    def _members(self, module: nn.Module, prefix: str) -> dict[str, Build | Leaf]:
        tensors = module._parameters | module._buffers
        members: dict[str, Build | Leaf] = {k: tensor_build(t) for k, t in tensors.items() if t is not None}
        return members | {k: self._build(m, f"{prefix}{k}.") for k, m in module._modules.items() if m is not None}

    def _own_type(self, module: nn.Module, prefix: str, init: list[str]) -> Build:
        forward = trace_forward(module, self.calls, self.remarks)
        self.remarks.untraced += [f"the {norm} of {type(module).__name__}" for norm, _ in hooked_norms(module)]
        first_inner = len(self._instances)
        plain = {name: value for name, value in vars(module).items() if isinstance(value, torch.Tensor)}
        extras = plain | forward.constants
        members = self._members(module, prefix) | {name: tensor_build(value) for name, value in extras.items()}
        extras |= {
            k: b for k, b in module._buffers.items() if k in module._non_persistent_buffers_set and b is not None
        }
        self.extra_state |= {prefix + name: value for name, value in extras.items()}
        if type(module).train is not nn.Module.train:
            self.remarks.not_kept.append(
                f"{type(module).__name__}.train was left out: all its layers follow the model's mode"
            )
        height = 1 + max((inner.height for inner in self._instances[first_inner:]), default=0)
        self._instances.append(Instance(type(module).__name__, Build("", members), forward, height, init))
        return self._instances[-1].use

    def _define(self, group: list[Instance]) -> None:
        """Each constant that differs within the group becomes a parameter. Those that differ alike share one."""
        parameters: dict[tuple[str, ...], str] = {}
        for column in zip(*(one.members.leaves() for one in group), strict=True):
            values, (hint, leaf) = tuple(leaf.text for _, leaf in column), column[0]
            if len(set(values)) > 1:
                if values not in parameters:
                    parameters[values] = unused(hint, {*parameters.values(), *RESERVED})
                leaf.text = parameters[values]
        first = group[0]
        name = unused(first.name, {*self.types, *vars(nn), *RESERVED})
        for index, one in enumerate(group):
            one.use.callee = name
            one.use.parts = {parameter: Leaf(values[index]) for values, parameter in parameters.items()}
        self.types[name] = type_entry(first, list(parameters.values()))


def unused(name: str, taken: set[str]) -> str:
    return next(candidate for candidate in numbered(name, "_") if candidate not in taken)


def type_entry(instance: Instance, parameters: list[str]) -> dict[str, Any]:
    layers, init = {}, []
    for name, build in instance.members.parts.items():
        assert isinstance(build, Build)
        opening, items, closing = build.pieces()
        if len(str(build)) > LONGEST_LINE and build.form != "call" and len(items) > 1 and is_name(name):
            # A JSON string is one line, so a long container is laid out in a block.
            init += [f"self.{name} = {opening}", *(f"    {item}," for item in items), closing]
        else:
            layers[name] = str(build)
    entry = {"params": parameters, "layers": layers, "init": init + instance.init}
    inputs = {} if instance.forward.inputs == ["x"] else {"inputs": instance.forward.inputs}
    return {key: value for key, value in entry.items() if value} | inputs | {"forward": instance.forward.lines}
