"""Finds the program's modules and optimizers, and the names that its author knows them by."""

from __future__ import annotations

import gc
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from typing import ClassVar, TypeVar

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
    fatal = getattr(sys, "last_traceback", sys.exc_info()[2])
    frames = [frame for frame, _ in traceback.walk_tb(fatal)]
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

    variables: ClassVar[dict[int, str]] = {}

    def __init__(self) -> None:
        self.modules = {id(module): module for module in live_modules()}
        self.paths: dict[int, str] = {}
        # The function whose variable named a module may have returned since the last time.
        Names.variables = {key: name for key, name in Names.variables.items() if key in self.modules}
        variables = Names.variables = {**variable_names(), **Names.variables}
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


class KnownModules:
    """Lists the modules for a caller that may ask at every step, so it searches the heap ever less often."""

    def __init__(self) -> None:
        self.calls = 0
        self.modules: list[weakref.ref[nn.Module]] = []

    def __call__(self) -> list[nn.Module]:
        self.calls += 1
        if self.calls & (self.calls - 1) == 0:
            self.modules = [weakref.ref(module) for module in live_modules()]
        return [module for reference in self.modules if (module := reference()) is not None]


known_modules = KnownModules()


def known_state() -> list[torch.Tensor]:
    return [tensor for module in known_modules() for _, tensor in own_tensors(module)]


def is_training(key: int) -> bool:
    return all(module.training for module in known_modules() if id(module) == key)


def has_optimizer() -> bool:
    return bool(instances(torch.optim.Optimizer))


def optimizer_settings() -> dict[str, float]:
    """`lr` and `eps`, where all of the program's optimizers agree on them."""
    groups = [group for one in instances(torch.optim.Optimizer) for group in getattr(one, "param_groups", ())]
    found = {key: {float(group[key]) for group in groups if isinstance(group.get(key), float)} for key in ("lr", "eps")}
    return {key: values.pop() for key, values in found.items() if len(values) == 1}
