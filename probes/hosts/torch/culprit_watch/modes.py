"""Tells the adapter of the calls that put modules in eval mode, and of those that switch an RNN either way."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import torch
from torch import nn

from . import set_up
from .wrapping import Function, around, hide_from_compiler

# The modules that eval() was called on, by id, latest last.
subjects: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()
follows_train: dict[int, bool] = {}


def install(host: Any) -> None:
    original = nn.Module.train
    is_switching = has_trained = False

    # Not around(), whose second frame would count: a loop may call train() on hundreds of modules in each step.
    @functools.wraps(original)
    def train(self: nn.Module, mode: bool = True) -> Any:
        nonlocal is_switching, has_trained
        if mode is not False:
            has_trained = True
            return original(self, mode)
        if is_switching or not getattr(self, "training", False) or torch.compiler.is_compiling():
            return original(self, mode)
        subjects.pop(id(self), None)
        subjects[id(self)], follows_train[id(self)] = self, has_trained
        host.note_mode(self, False)
        is_switching = True
        try:
            return original(self, mode)
        finally:
            is_switching = False

    hide_from_compiler(train)
    nn.Module.train = train  # type: ignore[method-assign]

    @around(nn.RNNBase, "train")
    def train_rnn(original: Function, rnn: nn.Module, mode: bool = True) -> Any:
        if rnn.training != mode:
            host.note_mode(rnn, mode is not False)
        return original(rnn, mode)


def evaluated_with(key: int) -> tuple[int, bool]:
    """The latest of those to hold a module, or 0. One that has gone back to train mode left it as it found it."""
    around_it = {id(module) for module in set_up.outward_from(key) if not module.training}
    latest = next((subject for subject in reversed(list(subjects)) if subject in around_it), 0)
    return latest, follows_train.get(latest, False)
