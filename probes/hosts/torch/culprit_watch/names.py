"""Finds the program's modules and optimizers, and the names that its author knows them by."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any, ClassVar

import torch
from torch import nn
from torch.optim.lr_scheduler import LRScheduler

from . import blocks
from .heap import instances

WRAPPED = {"DistributedDataParallel": "module", "DataParallel": "module", "OptimizedModule": "_orig_mod"}
MODULE_TABLES = frozenset(vars(nn.Module()))  # The attributes in which every module keeps its members and hooks.
MAX_LAYERS = 1024  # In one plain list.
UNNAMED = re.compile(r"self|_+\d*")  # IPython keeps the results of cells as _, __ and _3.

block_traceback: TracebackType | None = None  # Of the error that has left the block which is ending.


def live_modules() -> list[nn.Module]:
    return [module for module in instances(nn.Module) if "_modules" in vars(module)]


def children_of(module: nn.Module) -> dict[str, nn.Module | None]:
    return dict(module._modules.items())  # TorchScript's table is no dict.


def own_tensors(module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for table in (module._parameters, module._buffers):
        yield from ((name, tensor) for name, tensor in table.items() if isinstance(tensor, torch.Tensor))


def vars_of(value: Any) -> dict[str, Any]:
    """Without waking a lazy object."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a look leaves a copy on the frame, which would keep alive what the function drops."""
    snapshot, code = frame.f_locals, frame.f_code
    variables = dict(snapshot)
    is_only_ours = type(snapshot) is dict and sys.getrefcount(snapshot) <= 3 and frame.f_trace is None
    if is_only_ours and code.co_flags & inspect.CO_OPTIMIZED:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return variables


def frames() -> list[FrameType]:
    """Those of a fatal error, and then those of the main thread, outermost first."""
    fatal = block_traceback if blocks.open_blocks else getattr(sys, "last_traceback", None)
    stack = []
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame is not None:
        # A list of our own frames would make a cycle, and so keep the program's variables alive.
        if frame.f_globals.get("__package__") != __package__:
            stack.append(frame)
        frame = frame.f_back
    return [*(each for each, _ in traceback.walk_tb(fatal or sys.exc_info()[2])), *reversed(stack)]


def main_variables() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def variables() -> Iterator[tuple[str, Any]]:
    """The program's variables, outermost first, since an inner frame's are parameters."""
    theirs = [
        frame for frame in frames() if not frame.f_globals.get("__name__", "").startswith(("torch.", __package__))
    ]
    for scope in (main_variables(), *map(locals_of, theirs)):
        yield from ((name, value) for name, value in list(scope.items()) if not UNNAMED.fullmatch(str(name)))


def variable_names(kind: type) -> dict[int, str]:
    return {id(value): name for name, value in reversed(list(variables())) if issubclass(type(value), kind)}


class Names:
    """The path of every module, from the variable that holds its outermost parent."""

    variables: ClassVar[dict[int, str]] = {}

    def __init__(self) -> None:
        self.modules = {id(module): module for module in live_modules()}
        # A verdict may come after the function that made a model has returned. This cycle keeps the modules for
        # that, until the collector next runs.
        self.cycle = self
        self.paths: dict[int, str] = {}
        self.parents: dict[int, int] = {}  # Two models that no variable holds may have the same paths.
        # The function whose variable named a module may have returned since the last time.
        Names.variables = {key: name for key, name in Names.variables.items() if key in self.modules}
        held = Names.variables = {**variable_names(nn.Module), **Names.variables}
        children = {id(child) for module in self.modules.values() for child in children_of(module).values()}
        roots = [module for key, module in self.modules.items() if key not in children]
        for root in sorted(roots, key=lambda module: id(module) not in held):
            name = held.get(id(root))
            while (inner := children_of(root).get(WRAPPED.get(type(root).__name__, ""))) is not None:
                self.paths[id(root)] = name or type(root).__name__
                self.parents.setdefault(id(inner), id(root))
                root, name = inner, held.get(id(inner), name)
            keys: dict[str, int] = {}
            for path, module in nn.Module.named_modules(root, prefix=name or type(root).__name__):
                keys[path] = id(module)
                self.paths.setdefault(id(module), path)
                self.parents.setdefault(id(module), keys.get(path.rpartition(".")[0], 0))


# The adapter asks the questions below only to report. They share one search of the heap, until forget().


@functools.lru_cache(maxsize=1)
def current() -> Names:
    return Names()


@functools.lru_cache(maxsize=1)
def parameter_groups() -> list[dict[str, Any]]:
    return [group for one in instances(torch.optim.Optimizer) for group in getattr(one, "param_groups", ())]


def forget() -> None:
    current.cache_clear()
    parameter_groups.cache_clear()


def path_of(module: int) -> str:
    return current().paths.get(module, "")


def module_at(path: str) -> int:
    return next((key for key, known in current().paths.items() if known == path), 0)


def variable_of(key: int) -> str:
    """A part of a SequentialLR or a ChainedScheduler goes by the name of the whole, which is what gets stepped."""
    schedules = [(name, value) for name, value in variables() if issubclass(type(value), LRScheduler)]
    wholes = (name for name, value in schedules if key in map(id, vars_of(value).get("_schedulers", ())))
    return next(wholes, variable_names(object).get(key, ""))


def unregistered(path: str, module: nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """The parameters that a module keeps in plain containers, as "net.layers[0].weight"."""
    found: list[tuple[str, torch.Tensor]] = []
    for attribute, value in vars(module).items():
        if type(value) not in (list, tuple, dict) or attribute in MODULE_TABLES:
            continue
        for key, item in itertools.islice(value.items() if type(value) is dict else enumerate(value), MAX_LAYERS):
            name = f"{path}.{attribute}[{key!a}]" if type(key) in (int, str) else f"{path}.{attribute}[...]"
            if issubclass(type(item), nn.Module):
                found += nn.Module.named_parameters(item, name)
            elif issubclass(type(item), nn.Parameter):
                found.append((name, item))
    registered = set(map(id, nn.Module.parameters(module))) if found else set()
    return ((name, tensor) for name, tensor in found if id(tensor) not in registered)


def state() -> list[tuple[str, torch.Tensor]]:
    """Every parameter and buffer, also a parameter that only a variable holds."""
    modules, found = current().modules, {}
    for key, path in reversed(current().paths.items()):
        found.update(
            {id(tensor): (f"{path}.{name}", tensor) for name, tensor in reversed([*own_tensors(modules[key])])}
        )
    # A layer in a plain list is nobody's child, so its path says nothing of where it is.
    for key, path in current().paths.items():
        for name, tensor in unregistered(path, modules[key]):
            if not found.get(id(tensor), ("",))[0].startswith(path.partition(".")[0] + "."):
                found[id(tensor)] = (name, tensor)
    loose = [(name, tensor) for name, tensor in tensor_variables() if is_parameter(tensor) and id(tensor) not in found]
    named = [*reversed(found.values()), *loose]
    return [(name, part) for name, tensor in named for part in inner_tensors(tensor) or [tensor]]


def gradients() -> list[tuple[str, torch.Tensor]]:
    return [(name, tensor.grad) for name, tensor in state() if tensor.is_leaf and tensor.grad is not None]


def optimizer_state() -> list[tuple[str, torch.Tensor]]:
    states = [state for one in instances(torch.optim.Optimizer) for state in getattr(one, "state", {}).values()]
    entries = [entry for state in states if isinstance(state, dict) for entry in state.items()]
    return [(str(name), value) for name, value in entries if isinstance(value, torch.Tensor)]


def tensor_variables() -> list[tuple[str, torch.Tensor]]:
    return [(name, value) for name, value in variables() if issubclass(type(value), torch.Tensor)]


def parameters_of(key: int) -> list[torch.Tensor]:
    return [] if (module := current().modules.get(key)) is None else list(nn.Module.parameters(module))


def loss_scale() -> float | None:
    return max((each.get_scale() for each in instances(torch.amp.GradScaler)), default=None)


def is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, nn.Parameter)


def inner_tensors(wrapper: Any) -> list[torch.Tensor]:
    """What a subclass such as DTensor keeps its values in."""
    fields = wrapper.__tensor_flatten__()[0] if hasattr(wrapper, "__tensor_flatten__") else []
    return [inner for field in fields if isinstance(inner := getattr(wrapper, field), torch.Tensor)]


def module_state(key: int) -> tuple[str, str, bool, bool, int] | None:
    """Its path and type, whether it is in train mode, whether an optimizer trains any of it, and its parent."""
    if (module := current().modules.get(key)) is None:
        return None
    held = {id(parameter) for group in parameter_groups() for parameter in group["params"]}
    is_trained = any(each.requires_grad and id(each) in held for each in nn.Module.parameters(module))
    training = vars(module).get("training", True)
    return path_of(key), type(module).__name__, training, is_trained, current().parents.get(key, 0)


def module_size(key: int, argument: str) -> int | None:
    size = vars(module).get(argument) if (module := current().modules.get(key)) is not None else None
    size = size[0] if type(size) is tuple and len(size) == 1 else size
    return int(size) if isinstance(size, int) else None


def optimizer_setting(key: str) -> float | None:
    """`lr` or `eps`, if all of the program's optimizers agree on it."""
    values = {group[key] for group in parameter_groups() if isinstance(group.get(key), (int, float))}
    return float(values.pop()) if len(values) == 1 else None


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


def running_statistics() -> list[torch.Tensor]:
    norms = (module for module in known_modules() if "track_running_stats" in vars(module))
    return [buffer for norm in norms for buffer in nn.Module.buffers(norm, recurse=False)]


def is_training(key: int) -> bool:
    return all(module.training for module in known_modules() if id(module) == key)
