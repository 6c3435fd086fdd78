"""Tells the adapter of the checkpoints that modules are given."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from .wrapping import Function, around, hide_from_compiler


class Key(NamedTuple):
    name: str
    shape: tuple[int, ...]
    parameter: torch.Tensor | None = None
    is_own: bool = False


class Keys(NamedTuple):
    """As WeightsLoaded::Keys in probes/core/events.h."""

    loaded: list[Key]
    missing: list[Key]
    unexpected: list[Key]
    given: int


class RefusedKeys(NamedTuple):
    """As WeightsRefused there."""

    keys: Keys
    misfits: list[tuple[str, tuple[int, ...], tuple[int, ...]]]


def install(host: Any) -> None:
    @around(nn.Module, "load_state_dict")
    def load(original: Function, module: nn.Module, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(module, state_dict, *args, **kwargs)
        if not torch.compiler.is_compiling():
            assigns = bool(args[1] if len(args) > 1 else kwargs.get("assign"))
            host.note_load(lambda: keys_of(module, state_dict, result.missing_keys, result.unexpected_keys), assigns)
        return result

    hide_from_compiler(keys_of, key_for, keys_among, shares_memory)


def library_hook(host: Any) -> Function:
    """For a function that builds a model and loads it, whatever it does inside."""

    def load(original: Function, *args: Any, **kwargs: Any) -> Any:
        model = original(*args, **kwargs)
        if isinstance(model, nn.Module):
            host.note_load(lambda: keys_of(model, {}, (), ()), False)
        return model

    return load


def key_for(name: Any, value: Any) -> Key:
    shape: tuple[int, ...] = ()
    with contextlib.suppress(Exception):  # A lazy parameter has none yet, and a checkpoint may hold anything.
        shape = tuple(value.shape) if isinstance(value, torch.Tensor) else ()
    return Key(ascii(str(name))[1:-1], shape)


def keys_among(state: Mapping[str, Any], names: Collection[str]) -> list[Key]:
    """In the checkpoint's order, where PyTorch gives that of its walk through the model."""
    places = {name: place for place, name in enumerate(state)}
    return [key_for(name, state.get(name)) for name in sorted(names, key=lambda name: places.get(name, -1))]


def shares_memory(parameter: torch.Tensor, given: Any) -> bool:
    with contextlib.suppress(Exception):  # A wrapper has none.
        return bool(parameter.data_ptr() == given.data_ptr() != 0)
    return False


def keys_of(module: nn.Module, state: Mapping[str, Any], missing: Collection[str], unexpected: Collection[str]) -> Keys:
    lacking = set(missing)
    own = {
        name: key_for(name, value)._replace(parameter=value, is_own=shares_memory(value, state.get(name)))
        for name, value in nn.Module.named_parameters(module, remove_duplicate=False)
    }
    # Tied weights need only one of their names.
    loaded = {id(key.parameter): key for name, key in own.items() if name not in lacking}
    return Keys(
        list(loaded.values()),
        [key for key in own.values() if id(key.parameter) not in loaded],
        keys_among(state, unexpected),
        len(state),
    )


def refused_keys(variables: Mapping[str, Any]) -> RefusedKeys:
    """From the variables of the load_state_dict() that has raised. state_dict() would run the module's hooks."""
    module, state = variables["self"], variables["state_dict"]
    own: dict[str, torch.Tensor] = dict(nn.Module.named_parameters(module, remove_duplicate=False))
    own.update(nn.Module.named_buffers(module, remove_duplicate=False))
    pairs = [(key_for(name, state[name]), key_for(name, value)) for name, value in own.items() if name in state]
    keys = Keys(
        [wanted for given, wanted in pairs if given == wanted],
        [key_for(name, own.get(name)) for name in variables["missing_keys"]],
        keys_among(state, variables["unexpected_keys"]),
        len(state),
    )
    return RefusedKeys(keys, [(given.name, given.shape, wanted.shape) for given, wanted in pairs if given != wanted])
