"""The arguments that each module of the user's is called with."""

import contextlib
import dataclasses
import inspect
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_map_only

from .layers import constructor_arguments
from .spelling import is_plain_container

Call = tuple[tuple[Any, ...], dict[str, Any]]
PLAIN = (torch.Tensor, int, float, str, type(None), torch.dtype, torch.device)


def copied(value: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), value)


def is_flag(value: Any) -> bool:
    """Python can branch on these without the tracer seeing it."""
    return value is None or isinstance(value, (bool, str))


def items_of(value: Any) -> dict[Any, Any] | None:
    """By the key under which a config has them, or None if `value` is no container."""
    if isinstance(value, dict):
        return dict(value)
    if dataclasses.is_dataclass(type(value)):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(enumerate(value)) if isinstance(value, (tuple, list)) else None


def holds_object(value: Any) -> bool:
    """Whether there is something in it that a config has no value for, such as a cache or a function."""
    items = items_of(value)
    return not isinstance(value, PLAIN) if items is None else any(map(holds_object, items.values()))


def without_default_flags(module: nn.Module, call: Call) -> Call:
    """Libraries hand a dozen `None`s from layer to layer, which would all become inputs."""
    parameters = inspect.signature(module.forward).parameters
    by_position = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
    args, kwargs = call

    def is_default(name: str, value: Any) -> bool:
        return name in parameters and is_flag(value) and value is parameters[name].default

    if len(args) <= len(by_position) and by_position[: len(args)] == list(parameters)[: len(args)]:
        named = list(zip(by_position, args, strict=False))
        kept = next((index for index, item in enumerate(named) if is_default(*item)), len(args))
        args, kwargs = args[:kept], dict(named[kept:]) | kwargs
    return args, {name: value for name, value in kwargs.items() if not is_default(name, value)}


class Calls:
    def __init__(self, model: nn.Module) -> None:
        self.model = model
        layers = {module for module in model.modules() if not is_plain_container(module)}
        stock = {layer for layer in layers if constructor_arguments(layer) is not None}
        self.own = (layers - stock) | {model}
        self._in_stock_layers = {inner for layer in stock for child in layer.children() for inner in child.modules()}
        self.of: defaultdict[nn.Module, list[Call]] = defaultdict(list)
        self._inlined: set[nn.Module] = set()
        self._known_hooks: set[int] = set()

    def add(self, module: nn.Module, call: Call) -> None:
        self.of[module].append(copied(call))

    def given_parameters(self, module: nn.Module) -> set[str]:
        """Those that a config passes. One of PyTorch's layers, such as a TransformerEncoder, may pass any."""
        signature = inspect.signature(module.forward)
        if module in self._in_stock_layers:
            return set(signature.parameters)
        return {name for args, kwargs in self.of[module] for name in signature.bind(*args, **kwargs).arguments}

    def is_inlined(self, module: nn.Module) -> bool:
        """Whether it is traced as a part of its caller, so that Python's objects need not pass between the two."""
        return module in self._inlined or (is_plain_container(module) and any(map(self.is_inlined, module.children())))

    def added_hooks(self, module: nn.Module) -> dict[int, Any]:
        """Those that a forward has registered, as transformers does to collect hidden states."""
        return {key: hook for key, hook in module._forward_hooks.items() if key not in self._known_hooks}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        def note_call(module: nn.Module, args: Any, kwargs: Any) -> None:
            self.add(module, without_default_flags(module, (args, kwargs)))

        def note_result(module: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
            if module in self.own and holds_object((args, kwargs, result)):
                self._inlined.add(module)
            if self.added_hooks(module):
                self._inlined.update(owner for owner in self.own - {module} if module in owner.modules())

        with contextlib.ExitStack() as hooks:
            for module in self.model.modules():
                hooks.enter_context(module.register_forward_hook(note_result, with_kwargs=True))
                self._known_hooks.update(module._forward_hooks)
                if module in self.own:
                    hooks.enter_context(module.register_forward_pre_hook(note_call, with_kwargs=True))
            yield
