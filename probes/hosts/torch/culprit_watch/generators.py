"""Tells the adapter of the seeds that the program sets, and digests the states of its random generators."""

from __future__ import annotations

import contextlib
import dis
import functools
import hashlib
import itertools
import numbers
import pickle
import random
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

from . import names, places
from .wrapping import Function, around, around_once_imported, hide_from_compiler

TORCH, NUMPY, PYTHON = range(3)  # As Generator in probes/core/events.h.
MAX_ITEMS, MAX_OBJECTS = 64, 4096  # Of a list, and of all that a data set leads to.


def install(host: Any) -> None:
    def hook_for(generator: int) -> Function:
        def set_seed(original: Function, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            seed = next(itertools.chain(args, kwargs.values()), None)
            is_given = not torch.compiler.is_compiling() and isinstance(seed, numbers.Integral)
            if is_given and (caller := places.caller(decides_on_seed)):
                host.note_seed(generator, str(seed), caller.place)
            return result

        return set_seed

    around(torch.random, "manual_seed")(hook_for(TORCH))
    torch.manual_seed = torch.random.manual_seed
    around(random, "seed")(hook_for(PYTHON))
    around_once_imported("numpy.random:seed", hook_for(NUMPY))
    hide_from_compiler(global_state, digest, decides_on_seed)


def decides_on_seed(code: CodeType) -> bool:
    """Of a helper such as set_seed(), the call is what matters. One with a loop is more than a helper."""
    return places.is_users(code) and ("seed" not in code.co_name or dis.opmap["FOR_ITER"] in code.co_code[::2])


def digest(state: Any) -> str:
    return hashlib.sha256(pickle.dumps(state)).hexdigest()[:16]


def global_state(generator: int) -> str:
    if generator == PYTHON:
        return digest(random.getstate())
    if generator == NUMPY:
        return digest(sys.modules["numpy.random"].get_state())
    states = [torch.get_rng_state()]
    for name in ("cuda", "xpu", torch._C._get_privateuse1_backend_name()):
        with contextlib.suppress(AttributeError, RuntimeError):  # A device that is not in use must stay so.
            if (device := getattr(torch, name)).is_initialized():
                states.append(device.get_rng_state())
    return digest([state.tolist() for state in states])


def state_of(value: Any) -> Any:
    """None for what is no generator."""
    numpy = sys.modules.get("numpy.random")
    kind = type(value)
    if numpy is not None and issubclass(kind, numpy.Generator):
        return value.bit_generator.state
    if numpy is not None and issubclass(kind, numpy.RandomState):
        return value.get_state()
    if issubclass(kind, random.Random) and not issubclass(kind, random.SystemRandom):
        return value.getstate()
    return value.get_state().tolist() if kind is torch.Generator and value.device.type == "cpu" else None


def parts_of(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """What code that has a value can get at, found without running any of it."""
    kind = type(value)
    if kind in (list, tuple):
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value[:MAX_ITEMS]))
    elif kind is dict:
        yield from (
            (f"{name}[{key!r}]", item) for key, item in itertools.islice(value.items(), MAX_ITEMS) if type(key) is str
        )
    elif kind is MethodType:
        yield name, value.__self__
    elif kind is functools.partial:
        yield from ((name, part) for part in (value.func, value.args, value.keywords))
    elif kind is FunctionType:
        if places.is_users(value.__code__):
            yield from ((key, value.__globals__[key]) for key in value.__code__.co_names if key in value.__globals__)
            for key, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
                with contextlib.suppress(ValueError):
                    yield key, cell.cell_contents
    elif not issubclass(kind, (type, ModuleType, torch.Tensor)):
        yield from ((f"{name}.{key}", part) for key, part in names.vars_of(value).items())
        yield from ((f"{name}.{key}", part) for key, part in vars(kind).items())


class Draws:
    """Which generators a DataLoader's worker draws on for its first batch, and from what state."""

    def __init__(self, dataset: Any, collate: Any) -> None:
        self.generators: dict[str, Any] = {"torch": torch.default_generator, "random": vars(random).get("_inst")}
        if (numpy := sys.modules.get("numpy.random.mtrand")) is not None:
            self.generators["numpy.random"] = vars(numpy).get("_rand")
        waiting, seen = [("dataset", dataset), ("collate_fn", collate)], set(map(id, self.generators.values()))
        for name, value in waiting:
            if id(value) in seen or type(value) in (int, float, str, bytes, bool):
                continue
            seen.add(id(value))
            if state_of(value) is not None:
                self.generators[name] = value
            elif len(waiting) < MAX_OBJECTS:
                waiting += parts_of(name, value)
        self.before = {name: digest(state_of(each)) for name, each in self.generators.items()}

    def streams(self) -> Iterator[tuple[str, str]]:
        for name, generator in self.generators.items():
            if (after := digest(state_of(generator))) != self.before[name]:
                # One that has seed() may be seeded for each sample, so where it has come to counts too.
                can_be_seeded = hasattr(generator, "seed")
                yield name, self.before[name] + (after if can_be_seeded else "")
