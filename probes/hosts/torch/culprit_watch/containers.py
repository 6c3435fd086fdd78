"""Finds the lists and dicts that the program keeps tensors in, and the statements that fill them."""

from __future__ import annotations

import ast
import contextlib
import itertools
import linecache
import re
from collections import deque
from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

import torch
from torch import nn

from . import names, places
from .places import Place

MAX_ITEMS, MAX_OBJECTS = 4096, 50_000  # The job waits while they are looked through.
MAX_NAMED_ITEMS = 64  # A longer container is looked at only as a whole.
ADDING_METHODS = {"append", "appendleft", "add", "extend", "insert", "setdefault", "update", "put"}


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


def roots() -> list[tuple[str, Any]]:
    """What a forward() that is running holds is its to hold."""
    frames = itertools.takewhile(lambda frame: frame.f_code.co_name != "_call_impl", names.frames())
    own = [frame for frame in frames if places.is_users(frame.f_code)]
    scopes = [names.main_variables(), *(frame.f_globals for frame in own), *(frame.f_locals for frame in own)]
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


def base_of(node: ast.AST) -> str:
    """The last name of `self.history["loss"]` or `table.setdefault(key, [])`."""
    if isinstance(node, ast.Subscript):
        return base_of(node.value)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return base_of(node.func.value)
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def filled_by(node: ast.AST) -> str:
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ADDING_METHODS:
        return base_of(node)
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
        return base_of(node.targets[0])
    return base_of(node.target) if isinstance(node, ast.AugAssign) else ""


def filled_at(container: str, made_at: tuple[str, int, int, int] | None) -> Place | None:
    """No op shows it, so it is looked for by name: in the file of `made_at`, and in those that are running."""
    name = re.sub(r"\[.*?\]", "", container).rpartition(".")[2]
    keys = re.findall(r"\[('.*?')\]", container)
    near_file, near_line = made_at[:2] if made_at else ("", 0)
    running = (frame.f_code.co_filename for frame in names.frames() if places.is_users(frame.f_code))
    candidates = []
    for file in dict.fromkeys([near_file, *running]):
        with contextlib.suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse("".join(linecache.getlines(file)))):
                if isinstance(node, (ast.expr, ast.stmt)) and filled_by(node) == name:
                    has_keys = all(key in ast.dump(node) for key in keys)
                    end = node.end_col_offset if node.end_lineno == node.lineno else None
                    keeps_no_tensor = bool(re.search(r"attr='(item|tolist)'", ast.dump(node)))
                    order = (keeps_no_tensor, not has_keys, file != near_file, node.lineno < near_line, node.lineno)
                    candidates.append((order, Place(file, node.lineno, node.col_offset, end or -1)))
    return min(candidates)[1] if candidates else None
