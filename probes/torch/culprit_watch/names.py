"""Finds the program's modules and optimizers, and the names that its author knows them by."""

from __future__ import annotations

import gc
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from typing import TypeVar

import torch
from torch import nn

T = TypeVar("T")

WRAPPED = {"DistributedDataParallel": "module", "DataParallel": "module", "OptimizedModule": "_orig_mod"}


def instances(kind: type[T]) -> list[T]:
    """Searches the whole heap. isinstance() would wake lazy objects by asking for their __class__."""
    return [item for item in gc.get_objects() if issubclass(type(item), kind)]


def live_modules() -> list[nn.Module]:
    return [module for module in instances(nn.Module) if "_modules" in vars(module)]


def own_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for table in (module._parameters, module._buffers):
        yield from ((name, tensor) for name, tensor in table.items() if isinstance(tensor, torch.Tensor))


def variable_names() -> dict[int, str]:
    """The variables that hold modules. An outer frame's name wins, since inner ones are parameters."""
    frames = [frame for frame, _ in traceback.walk_tb(getattr(sys, "last_traceback", None))]
    if innermost := sys._current_frames().get(threading.main_thread().ident or 0):
        frames += reversed([frame for frame, _ in traceback.walk_stack(innermost)])
    theirs = [frame for frame in frames if not frame.f_globals.get("__name__", "").startswith(("torch.", __package__))]
    names: dict[int, str] = {}
    for scope in (vars(sys.modules["__main__"]), *(frame.f_locals for frame in theirs)):
        for name, value in list(scope.items()):
            if issubclass(type(value), nn.Module) and name not in ("self", "_"):
                names.setdefault(id(value), name)
    return names


class Names:
    """The path of every module, from the variable that holds its outermost parent."""

    def __init__(self) -> None:
        self.modules = {id(module): module for module in live_modules()}
        self.paths: dict[int, str] = {}
        variables = variable_names()
        children = {id(child) for module in self.modules.values() for child in module._modules.values()}
        roots = [module for key, module in self.modules.items() if key not in children]
        for root in sorted(roots, key=lambda module: id(module) not in variables):
            name = variables.get(id(root))
            while (inner := root._modules.get(WRAPPED.get(type(root).__name__, ""))) is not None:
                self.paths[id(root)] = name or type(root).__name__
                root, name = inner, variables.get(id(inner), name)
            for path, module in nn.Module.named_modules(root, prefix=name or type(root).__name__):
                self.paths.setdefault(id(module), path)

    def find(self, key: int) -> nn.Module | None:
        return self.modules.get(key)

    def path(self, key: int) -> str:
        return self.paths.get(key, "")

    def tensors(self) -> list[tuple[str, torch.Tensor]]:
        found: dict[int, tuple[str, torch.Tensor]] = {}
        for key, path in self.paths.items():
            for name, tensor in own_tensors(self.modules[key]) if key in self.modules else ():
                found.setdefault(id(tensor), (f"{path}.{name}", tensor))
        return list(found.values())


class KnownState:
    """Lists parameters and buffers for a caller that may ask at every step, so it searches ever less often."""

    def __init__(self) -> None:
        self.calls = 0
        self.modules: list[weakref.ref[nn.Module]] = []

    def __call__(self) -> list[torch.Tensor]:
        self.calls += 1
        if self.calls & (self.calls - 1) == 0:
            self.modules = [weakref.ref(module) for module in live_modules()]
        alive = (module for reference in self.modules if (module := reference()) is not None)
        return [tensor for module in alive for _, tensor in own_tensors(module)]


known_state = KnownState()


def is_model(key: int) -> bool:
    """Whether a module has weights or is a loss. One that is gone already was no model."""
    for module in live_modules():
        if id(module) == key:
            return isinstance(module, nn.modules.loss._Loss) or next(module.parameters(), None) is not None
    return False


def has_optimizer() -> bool:
    return bool(instances(torch.optim.Optimizer))


def optimizer_settings() -> dict[str, float]:
    """`lr` and `eps`, where all of the program's optimizers agree on them."""
    groups = [group for one in instances(torch.optim.Optimizer) for group in getattr(one, "param_groups", ())]
    found = {key: {float(group[key]) for group in groups if isinstance(group.get(key), float)} for key in ("lr", "eps")}
    return {key: values.pop() for key, values in found.items() if len(values) == 1}
