"""Finds the lists and dicts that the program keeps tensors in."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from types import FrameType, ModuleType
from typing import Any

import torch
from torch import nn

from . import names, places

MAX_ITEMS, MAX_OBJECTS = 4096, 50_000  # The job waits while they are looked through.
MAX_NAMED_ITEMS = 64  # A longer container is looked at only as a whole.


def items_of(value: Any) -> Iterable[Any] | None:
    """The latest, without running the code of a subclass. None for what is no container."""
    kind = type(value)
    if issubclass(kind, dict):
        return list(itertools.islice(reversed(dict.values(value)), MAX_ITEMS))
    base: Any = next((each for each in (list, tuple, deque, set) if issubclass(kind, each)), None)
    return None if base is None else list(base.__iter__(value))[-MAX_ITEMS:]


def is_opaque(value: Any) -> bool:
    return issubclass(type(value), (type, ModuleType, torch.optim.Optimizer, int, float, str))


def tensors_in(items: Iterable[Any], depth: int = 2) -> Iterator[torch.Tensor]:
    """Also those in small records, such as tuples of a step and its loss."""
    for item in items:
        if issubclass(type(item), torch.Tensor):
            yield item
        elif depth > 0 and not is_opaque(item) and not issubclass(type(item), nn.Module):
            parts = items_of(item)
            parts = list(names.vars_of(item).values() if parts is None else parts)
            yield from tensors_in(parts[:MAX_NAMED_ITEMS], depth - 1)


def own_frames() -> list[FrameType]:
    """The user's, outermost first. Those of a forward() are left out, since what it holds is no leak."""
    frames = itertools.takewhile(lambda frame: frame.f_code.co_name != "_call_impl", names.frames())
    return [frame for frame in frames if places.is_users(frame.f_code)]


def roots() -> list[tuple[str, Any]]:
    own = own_frames()
    scopes = [names.main_variables(), *(frame.f_globals for frame in own), *map(names.locals_of, own)]
    return [(name, value) for scope in scopes for name, value in list(scope.items()) if not name.startswith("__")]


def all_containers() -> list[tuple[str, list[torch.Tensor], bool]]:
    """Each with its name, its tensors, and whether its type bounds it. The innermost come first."""
    found: list[tuple[str, list[torch.Tensor], bool]] = []
    waiting, seen = roots(), set()
    for name, value in waiting:
        if id(value) in seen or is_opaque(value):
            continue
        seen.add(id(value))
        name = name.encode(errors="replace").decode()
        if issubclass(type(value), torch.Tensor):
            found.append((name, [value], False))
            continue
        with contextlib.suppress(Exception):  # Another thread may be changing it.
            items = items_of(value)
            if items is not None and len(tensors := list(tensors_in(items))) > 1:
                found.append((name, tensors, is_bounded(value)))
            if len(waiting) < MAX_OBJECTS:
                waiting += parts_of(name, value)
    return found[::-1]


def is_bounded(container: Any) -> bool:
    return issubclass(type(container), deque) and container.maxlen is not None


def parts_of(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, dict) and dict.__len__(value) <= MAX_NAMED_ITEMS:
        yield from ((f"{name}[{key!r}]", item) for key, item in dict.items(value) if type(key) in (str, int))
    elif kind in (list, tuple) and len(value) <= MAX_NAMED_ITEMS:
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    members = names.vars_of(value)
    if issubclass(kind, nn.Module):
        members = {key: part for key, part in members.items() if key not in names.MODULE_TABLES}
        members.update(names.children_of(value), **dict(value._buffers.items()))
    yield from ((f"{name}.{key}", part) for key, part in members.items())
