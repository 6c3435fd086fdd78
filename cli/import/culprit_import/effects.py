"""What a forward does that no tracer sees. A config leaves it out, so it is listed."""

import contextlib
import pickle
import random
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn


def generator_states() -> dict[str, bytes]:
    states = {"random": random.getstate()}
    if numpy_random := sys.modules.get("numpy.random"):
        states["numpy.random"] = numpy_random.get_state()
    return {name: pickle.dumps(state) for name, state in states.items()}


def collection_sizes(model: nn.Module) -> dict[str, int]:
    """Of the lists, dicts and the like that the user's code keeps on a module."""
    pytorchs_own = vars(nn.Module())
    return {
        f"{type(module).__name__}.{name}": len(value)
        for module in model.modules()
        for name, value in vars(module).items()
        if isinstance(value, (list, dict, set, deque)) and name not in pytorchs_own
    }


@contextlib.contextmanager
def noting_effects(model: nn.Module, not_kept: list[str]) -> Iterator[None]:
    """Around real calls of the model."""
    states, sizes = generator_states(), collection_sizes(model)
    enter: Any = torch.autocast.__enter__

    def note_autocast(region: Any) -> Any:
        not_kept.append("the forward enters torch.autocast, which was left out")
        return enter(region)

    with mock.patch.object(torch.autocast, "__enter__", note_autocast):
        yield
    drawn = [name for name, state in generator_states().items() if state != states.get(name, state)]
    not_kept += [f"the forward draws on `{name}`, and the config keeps one outcome" for name in drawn]
    grown = [name for name, size in collection_sizes(model).items() if size > sizes.get(name, size)]
    not_kept += [f"what the forward adds to {name} was left out" for name in grown]
