"""How the config language writes constants, functions and the way to a submodule."""

import functools
import itertools
import keyword
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

NAMESPACES = {
    "F": F, "torch": torch, "math": math, "torch.linalg": torch.linalg, "torch.fft": torch.fft,
    "torch.special": torch.special, "nn.utils.rnn": nn.utils.rnn,
}  # fmt: skip


class Untraceable(Exception):
    """Something that a config cannot express."""


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def numbered(name: str, separator: str) -> Iterator[str]:
    yield name
    yield from (f"{name}{separator}{number}" for number in itertools.count(2))


def spell_tuple(items: list[str]) -> str:
    return f"({', '.join(items)}{',' if len(items) == 1 else ''})"


def spell_value(value: Any, spell_other: Callable[[Any], str] | None = None) -> str:
    """A constant, or a container of constants and of what `spell_other` can write."""
    spell = functools.partial(spell_value, spell_other=spell_other)
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f"float('{value}')"
    if value is None or type(value) in (bool, int, str) or isinstance(value, torch.dtype):
        return repr(value)
    if value is Ellipsis:
        return "..."
    if isinstance(value, torch.device):
        return "device"
    if isinstance(value, (torch.memory_format, torch.layout)):
        return str(value)
    if isinstance(value, tuple):
        return spell_tuple([spell(item) for item in value])
    if isinstance(value, list):
        return f"[{', '.join(map(spell, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{spell(key)}: {spell(item)}" for key, item in value.items()) + "}"
    if spell_other:
        return spell_other(value)
    raise Untraceable(f"a config cannot hold a {type(value).__name__}")


@functools.cache
def _function_names() -> dict[int, str]:
    names = {id(kind): kind.__name__ for kind in (int, float)}  # torch.nn.functional has an alias for one.
    for prefix, namespace in NAMESPACES.items():
        for name, member in vars(namespace).items():
            is_alias = getattr(member, "__name__", name) != name
            if callable(member) and not name.startswith("_") and not (is_alias and id(member) in names):
                names.setdefault(id(member), f"{prefix}.{name}")
    return names


def spell_function(function: Any) -> str:
    """Anything that is not PyTorch's keeps its own name, and so is listed as missing."""
    return _function_names().get(id(function)) or ".".join(filter(is_name, function.__qualname__.split(".")))


def is_plain_container(module: nn.Module) -> bool:
    """Whether the config builds it with PyTorch's container class, and not as a type of its own."""
    kinds = (nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterList, nn.ParameterDict)
    kind = next((kind for kind in kinds if isinstance(module, kind)), None)
    if kind is None or type(module).forward is not kind.forward:
        return False
    return kind in kinds[3:] or not (module._parameters or module._buffers)


def spell_member(owner_code: str, owner: nn.Module, name: str) -> str:
    if is_plain_container(owner):
        if isinstance(owner, (nn.ModuleDict, nn.ParameterDict)):
            return f"{owner_code}[{name!r}]"
        if not is_name(name):
            return f"{owner_code}[{list(owner._modules or owner._parameters).index(name)}]"
    return f"{owner_code}.{name}" if is_name(name) else f"getattr({owner_code}, {name!r})"


def spell_path(root: nn.Module, path: str) -> str:
    """`self.layer1[0].weight` for "layer1.0.weight". The root is always a type of the config's own."""
    first, *rest = path.split(".")
    code, owner = spell_member("self", nn.Module(), first), getattr(root, first, None)
    for name in rest:
        assert isinstance(owner, nn.Module)
        code, owner = spell_member(code, owner, name), getattr(owner, name, None)
    return code
