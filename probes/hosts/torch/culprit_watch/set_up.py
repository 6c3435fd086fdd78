"""Keeps the user's lines that set a run up, to be blamed for a fault that surfaces inside a library."""

from __future__ import annotations

import contextlib
import inspect
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.utils.data import DataLoader

from . import names, places, statements, weights
from .places import Place
from .wrapping import Function, around, around_once_imported, hide_from_compiler


class Call(NamedTuple):
    place: Place
    package: str
    subject: Any = None


# By the names of probes/core/host.h's SetUp, latest last. Subjects are ids and numbers, which keep nothing alive.
calls: defaultdict[str, deque[Call]] = defaultdict(lambda: deque(maxlen=64))
casts: dict[int, Call] = {}  # By module.
hooks: dict[int, Place] = {}  # By module, and at 0 for all modules.
drivers: dict[tuple[str, int], Call] = {}  # By line: the call that a library runs a loop beneath.
loaders: weakref.WeakKeyDictionary[Any, Place] = weakref.WeakKeyDictionary()


def install(host: Any) -> None:
    for what, function in host.set_up_calls():
        hook = weights.library_hook(host) if what == "weights" else library_hook(what, function.partition(".")[0])
        around_once_imported(function, hook)
    around_once_imported("torch.utils.checkpoint:check_backward_validity", check_inputs)
    watch_casts()
    watch_rates()
    watch_backward_hooks()

    @around(DataLoader, "__init__")
    def make_loader(original: Function, loader: Any, *args: Any, **kwargs: Any) -> None:
        original(loader, *args, **kwargs)
        note("loader", id(vars(loader).get("dataset")))
        with contextlib.suppress(TypeError):  # A subclass may have no hash.
            if caller := places.caller():
                loaders[loader] = caller.place

    hide_from_compiler(note, note_cast, note_driver, given_at, places.caller, places.place_in.__wrapped__)


def note(what: str, subject: Any = None) -> None:
    if caller := places.caller():
        calls[what].append(Call(caller.place, caller.package, subject))


def library_hook(what: str, package: str) -> Function:
    def hook(original: Function, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        with contextlib.suppress(Exception):  # A tokenizer that is being loaded may have no length yet.
            if (caller := places.caller()) and caller.package in ("", package):
                subject: Any = None
                if what == "tokens":
                    subject = range(len(args[0]) - result, len(args[0]))
                elif what == "adapters":
                    if any(each.requires_grad for name, each in args[0].named_parameters() if args[0].prefix in name):
                        return result
                elif what == "data":
                    subject = {id(value): key for key, value in (*enumerate(args[1:]), *kwargs.items())}
                calls[what].append(Call(caller.place, package, subject))
        return result

    return hook


def check_inputs(original: Function, inputs: Any) -> None:
    """A reentrant checkpoint that the user calls, and that will record no graph."""
    has_graph = any(isinstance(each, torch.Tensor) and each.requires_grad for each in inputs)
    if not has_graph and (caller := places.caller()) and not caller.package:
        calls["checkpointing"].append(Call(caller.place, ""))
    original(inputs)


def dtype_of(module: nn.Module) -> torch.dtype | None:
    return next((each.dtype for each in vars(module).get("_parameters", {}).values() if each is not None), None)


def note_cast(module: nn.Module) -> None:
    if caller := places.caller():
        casts[id(module)] = Call(caller.place, caller.package, type(module))


def watch_casts() -> None:
    @around(nn.Module, "_apply")
    def apply(original: Function, module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        was_half = dtype_of(module) == torch.float16
        result = original(module, *args, **kwargs)
        if not was_half and dtype_of(module) == torch.float16:
            note_cast(module)
        return result


def watch_rates() -> None:
    @around(torch.optim.Optimizer, "__init__")
    def make_optimizer(original: Function, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        note("optimizer")

    @around(torch.optim.lr_scheduler.LRScheduler, "__init__")
    def make_scheduler(original: Function, scheduler: Any, *args: Any, **kwargs: Any) -> None:
        original(scheduler, *args, **kwargs)
        with contextlib.suppress(Exception):  # An optimizer's wrapper may have no defaults.
            if isinstance(given := scheduler.optimizer.defaults["lr"], (int, float)):
                note("schedule", given)


def watch_backward_hooks() -> None:
    def register(original: Function, *args: Any, **kwargs: Any) -> Any:
        if caller := places.caller():
            hooks[id(args[0]) if args and isinstance(args[0], nn.Module) else 0] = caller.place
        return original(*args, **kwargs)

    for kind in ("full_backward_hook", "full_backward_pre_hook"):
        around(nn.Module, f"register_{kind}")(register)
        around(nn.modules.module, f"register_module_{kind}")(register)


def note_driver() -> bool:
    """Whether a library begins to read a loader for a loop of its own, and not to hand the batches to the user."""
    caller = places.caller()
    if caller is None or caller.function is None:
        return False
    if caller.function.co_flags & inspect.CO_GENERATOR or caller.function.co_name in ("__iter__", "__next__"):
        return False
    drivers.pop(caller.place[:2], None)
    drivers[caller.place[:2]] = Call(caller.place, caller.package)
    return True


def given_at(dataset: Any) -> Place | None:
    """The line that made the data set's loader, or the data set that a trainer was given."""
    made = [call for call in calls["loader"] if call.subject == id(dataset) and not driver_of(call.place)]
    # A library that wraps the user's loader makes another for the same data.
    own = [call for call in made if not call.package]
    if own or made:
        return (own or made)[-1].place
    for call in reversed(calls["data"]):
        if id(dataset) in call.subject:
            return statements.argument_made_at(call.place, call.subject[id(dataset)])
    return calls["data"][-1].place if calls["data"] else None


# The adapter asks the questions below only to report.


def driver_of(place: tuple[str, int, int, int]) -> str:
    """Another call on the same line has none, if the columns are known."""
    driver = drivers.get(place[:2])
    return driver.package if driver and (place[2] == driver.place.begin or place[2] < 0) else ""


def last_driver() -> str:
    return next((driver.package for driver in reversed(drivers.values())), "")


def call_behind(what: str, module: int, number: float) -> tuple[Place, str] | None:
    if what == "freezing":
        place = statements.frozen_at(module)
        return (place, "") if place else None
    found = [call for call in calls[what] if not driver_of(call.place)]
    if what == "tokens":
        found = [call for call in found if call.subject.start <= number < call.subject.stop]
    elif what == "schedule":
        found = [call for call in found if number > call.subject]
    elif what == "precision":
        cast = [(casts.get(id(layer)), layer) for layer in layers_around(module)[:1] if is_half(module)]
        found = [call for call, layer in cast if call and call.subject is type(layer)]
    return (found[-1].place, found[-1].package) if found else None


def outward_from(key: int) -> Iterator[nn.Module]:
    """A module, and then those that hold it."""
    known = names.current()
    while (module := known.modules.get(key)) is not None:
        yield module
        key = known.parents.get(key, 0)


def layers_around(key: int) -> list[nn.Module]:
    """The nearest modules that have weights of their own."""
    for module in outward_from(key):
        if layers := [each for each in nn.Module.modules(module) if dtype_of(each) is not None]:
            return layers
    return []


def layers_near(key: int) -> list[int]:
    return [id(layer) for layer in layers_around(key)]


def is_half(key: int) -> bool:
    return any(dtype_of(layer) == torch.float16 for layer in layers_around(key)[:1])


def hook_around(maker: int, writer: int) -> Place | None:
    keys = [maker, writer, *(id(module) for key in (maker, writer) for module in outward_from(key)), 0]
    return next((hooks[key] for key in keys if key in hooks), None)
