"""Tells the adapter what PyTorch's ops do not show: backward() calls, optimizers, clipping and captures."""

from __future__ import annotations

import functools
import math
import os
import weakref
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from . import errors, generators, heap, loaders, modes, names, passes, ranks, schedules, set_up, weights
from .wrapping import Function, around, hide_from_compiler

optimizers: weakref.WeakValueDictionary[int, torch.optim.Optimizer] = weakref.WeakValueDictionary()  # Oldest first.


def install(host: Any) -> None:
    if "CULPRIT_WATCH_LEARNING" in os.environ:
        host.follow_learning()
    watch_backward(host)
    watch_optimizers(host)
    watch_zero_grad(host)
    watch_clipping(host)
    watch_checkpoints(host)
    watch_captures(host)
    modes.install(host)
    schedules.install(host)
    weights.install(host)
    generators.install(host)
    loaders.install(host)
    passes.install(host)
    set_up.install(host)
    ranks.install(host)
    errors.install(host)
    os.register_at_fork(
        before=host.before_fork,
        after_in_parent=functools.partial(host.after_fork, False),
        after_in_child=functools.partial(host.after_fork, True),
    )


def watch_backward(host: Any) -> None:
    @around(torch.autograd, "_engine_run_backward")
    def run_backward(run: Function, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        roots = list(filter(torch.is_tensor, outputs))
        host.before_backward(roots, kwargs.get("accumulate_grad", True))
        try:
            gradients = run(outputs, *args, **kwargs)
        except RuntimeError as error:
            host.backward_failed(roots, ascii(str(error)))
            raise
        host.after_backward(list(filter(torch.is_tensor, gradients or ())))
        return gradients


@functools.cache
def find_optimizers() -> None:
    """Those that were made before the hooks. It searches the whole heap, so only once."""
    for optimizer in heap.instances(torch.optim.Optimizer):
        if "param_groups" in vars(optimizer):
            optimizers[id(optimizer)] = optimizer


def live_optimizers() -> list[torch.optim.Optimizer]:
    return list(optimizers.values())


def forget_modules() -> None:
    """A new session brings modules of its own."""
    names.known_modules.calls = 0


def watch_optimizers(host: Any) -> None:
    @around(torch.optim.Optimizer, "add_param_group")
    def add_group(original: Function, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        host.note_group(optimizer, optimizer.param_groups[-1])
        optimizers[id(optimizer)] = optimizer

    # After the step, since a closure may clear and compute the gradients inside it.
    def after_step(optimizer: Any, *_: Any) -> None:
        if not torch.compiler.is_compiling():
            host.note_step(optimizer)

    register_optimizer_step_post_hook(after_step)

    @around(torch.amp.GradScaler, "step")
    def scaler_step(original: Function, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        result = original(scaler, optimizer, *args, **kwargs)
        host.note_scaler_step(scaler, optimizer)
        return result

    @around(torch.utils, "swap_tensors")
    def swap_tensors(original: Function, t1: torch.Tensor, t2: torch.Tensor) -> None:
        for tensor in filter(torch.is_tensor, (t1, t2)):
            host.release(tensor)
        original(t1, t2)

    hide_from_compiler(after_step)


def watch_zero_grad(host: Any) -> None:
    def zero_grad(original: Function, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if not torch.compiler.is_compiling():
            host.note_zero_grad()
        return result

    for owner in (torch.optim.Optimizer, torch.nn.Module):
        around(owner, "zero_grad")(zero_grad)


def watch_clipping(host: Any) -> None:
    def clip(original: Function, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling():
            return original(*args, **kwargs)
        parameters = args[0] if args else kwargs.get("parameters")
        limit = args[1] if len(args) > 1 else kwargs.get("max_norm", kwargs.get("clip_value"))
        # Only a generator tells whether it has run out.
        may_be_spent = hasattr(parameters, "__next__") and getattr(parameters, "gi_frame", None) is None
        since = host.writes()
        try:
            result = original(*args, **kwargs)
        except RuntimeError as error:
            if may_be_spent and "nested_tensorlist[0].empty()" in str(error):  # As clip_grad_value_ says it.
                host.note_empty_clipping(original.__name__)
            raise
        given = args[2] if len(args) > 2 else kwargs.get("total_norm")
        norm = next(filter(torch.is_tensor, (result, given)), None)
        limit = limit if isinstance(limit, (int, float)) else math.nan
        host.note_clipping(original.__name__, since, limit, may_be_spent, norm)
        return result

    for name in ("clip_grad_norm_", "clip_grad_value_"):
        around(torch.nn.utils.clip_grad, name)(clip)
        setattr(torch.nn.utils, name, getattr(torch.nn.utils.clip_grad, name))
    if hasattr(torch.nn.utils, "clip_grads_with_norm_"):
        around(torch.nn.utils, "clip_grads_with_norm_")(clip)


def watch_checkpoints(host: Any) -> None:
    @around(torch, "save")
    def save(original: Function, *args: Any, **kwargs: Any) -> Any:
        host.settle()  # The last update has not been read yet, and the program may end after this.
        return original(*args, **kwargs)


def watch_captures(host: Any) -> None:
    def capture_begin(original: Function, *args: Any, **kwargs: Any) -> None:
        host.settle()
        original(*args, **kwargs)
        host.pause(1)

    def capture_end(original: Function, *args: Any, **kwargs: Any) -> None:
        host.pause(-1)
        original(*args, **kwargs)

    def replay(original: Function, *args: Any, **kwargs: Any) -> None:
        host.note_graph_replay()
        original(*args, **kwargs)

    graphs = (torch.cuda.CUDAGraph, getattr(getattr(torch, "accelerator", None), "Graph", None))
    for graph in filter(None, graphs):
        around(graph, "capture_begin")(capture_begin)
        around(graph, "capture_end")(capture_end)
        around(graph, "replay")(replay)
