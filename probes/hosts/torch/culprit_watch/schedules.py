"""Tells the adapter of learning-rate schedulers and their steps."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections import Counter
from typing import Any

import torch
from torch.optim import lr_scheduler

from .wrapping import Function, around, hide_from_compiler

# The last three do not call the constructor of the first.
CLASSES = ("LRScheduler", "SequentialLR", "ChainedScheduler", "ReduceLROnPlateau")


def install(host: Any) -> None:
    hooked: weakref.WeakSet[type] = weakref.WeakSet()

    def step(original: Function, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(scheduler, *args, **kwargs)
        if not torch.compiler.is_compiling():
            with contextlib.suppress(Exception):  # A subclass may keep anything under these names.
                host.note_schedule_step(scheduler, getattr(scheduler, "last_epoch", 0), rate_of(scheduler))
        return result

    def make(original: Function, scheduler: Any, *args: Any, **kwargs: Any) -> None:
        original(scheduler, *args, **kwargs)
        with contextlib.suppress(Exception):
            owner = next(each for each in type(scheduler).__mro__ if "step" in vars(each))
            if owner not in hooked:
                hooked.add(owner)
                around(owner, "step")(step)
            host.note_schedule(scheduler, innermost(scheduler.optimizer), settings_of(scheduler), rate_of(scheduler))

    for name in CLASSES:
        around(getattr(lr_scheduler, name), "__init__")(make)
    hide_from_compiler(rate_of, innermost, settings_of)


def rate_of(scheduler: Any) -> float:
    """One that is a tensor could not be read without a wait."""
    rates = [group["lr"] for group in scheduler.optimizer.param_groups]
    return math.nan if isinstance(rates[0], torch.Tensor) else max(rates)


def innermost(optimizer: Any) -> Any:
    """A library's wrapper takes no step of its own."""
    inner = vars(optimizer).get("optimizer")
    return innermost(inner) if isinstance(inner, torch.optim.Optimizer) else optimizer


def settings_of(scheduler: Any) -> dict[str, float]:
    """Its numbers, with those that transformers binds to the function of a LambdaLR."""
    given = dict(vars(scheduler))
    for function in given.get("lr_lambdas", ()):
        given.update(getattr(function, "keywords", {}))
    if isinstance(given.get("milestones"), Counter):
        given["milestones"] = max(given["milestones"], default=None)
    return {name: value for name, value in given.items() if isinstance(value, (int, float))}
