"""Tells the adapter what PyTorch's ops do not show: backward() calls, optimizers, batches, modes and the end."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import itertools
import operator
import os
import sys
import traceback
from collections import UserDict
from collections.abc import Iterator, Mapping
from typing import Any, Callable

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import Subset, dataloader, get_worker_info
from torch.utils.data._utils import fetch, pin_memory

from . import names

Function = Callable[..., Any]

MAX_BATCH_PARTS = 256


def install(host: Any) -> None:
    watch_backward(host)
    watch_optimizers(host)
    watch_loaders(host)
    watch_modes(host)
    watch_checkpoints(host)
    watch_captures(host)
    watch_exit(host)
    os.register_at_fork(
        before=host.before_fork,
        after_in_parent=functools.partial(host.after_fork, False),
        after_in_child=functools.partial(host.after_fork, True),
    )


def around(owner: Any, name: str) -> Callable[[Function], None]:
    """Replaces a function with the decorated one, which gets the original as its first argument."""

    def replace(hook: Function) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return hook(original, *args, **kwargs)

        hide_from_compiler(wrapper, hook)
        setattr(owner, name, wrapper)

    return replace


def hide_from_compiler(*functions: Function) -> None:
    """Keeps torch.compile from tracing our code, without the seconds that importing torch._dynamo takes."""
    frames: Any = torch._C._dynamo.eval_frame
    for function in functions:
        if hasattr(frames, "skip_code"):
            frames.skip_code(function.__code__)
        else:
            skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.DEFAULT)
            frames.set_code_exec_strategy(function.__code__, skip)


def watch_backward(host: Any) -> None:
    @around(torch.autograd, "_engine_run_backward")
    def run_backward(run: Function, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        roots = list(filter(torch.is_tensor, outputs))
        host.before_backward(roots)
        try:
            gradients = run(outputs, *args, **kwargs)
        except RuntimeError as error:
            host.backward_failed(roots, ascii(str(error)))
            raise
        host.after_backward(list(filter(torch.is_tensor, gradients or ())))
        return gradients


def watch_optimizers(host: Any) -> None:
    @around(torch.optim.Optimizer, "add_param_group")
    def add_group(original: Function, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        host.note_group(optimizer, optimizer.param_groups[-1])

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


def watch_loaders(host: Any) -> None:
    def note(batch: Any, dataset: Any, indices: Any, in_worker: bool) -> None:
        dataset, samples = samples_of(dataset, indices)
        with contextlib.suppress(TypeError):
            names.datasets[id(dataset)] = dataset
        host.note_batch(list(tensors_in(batch, "batch")), samples, dataset, in_worker)

    @around(dataloader._BaseDataLoaderIter, "_next_index")
    def next_index(original: Function, iterator: Any) -> Any:
        indices = original(iterator)
        if getattr(iterator, "_in_order", True):
            vars(iterator).setdefault("_culprit_indices", {})[getattr(iterator, "_send_idx", 0)] = indices
        return indices

    @around(dataloader._BaseDataLoaderIter, "__next__")
    def next_batch(original: Function, iterator: Any) -> Any:
        try:
            batch = original(iterator)
        except StopIteration:
            host.note_end_of_data()
            raise
        # With workers, indices are drawn several batches ahead, and the tasks are numbered.
        task = getattr(iterator, "_rcvd_idx", 1) - 1
        note(batch, iterator._dataset, vars(iterator).get("_culprit_indices", {}).pop(task, None), False)
        return batch

    @around(fetch._MapDatasetFetcher, "fetch")
    def fetch_batch(original: Function, fetcher: Any, indices: Any) -> Any:
        batch = original(fetcher, indices)
        if get_worker_info() is not None:
            note(batch, fetcher.dataset, indices, True)
        return batch

    # That thread only copies batches, and its ops would queue behind the training thread's for our lock.
    @around(pin_memory, "_pin_memory_loop")
    def pin_batches(original: Function, *args: Any, **kwargs: Any) -> None:
        torch.autograd._enable_record_function(False)
        original(*args, **kwargs)

    hide_from_compiler(note, tensors_in, samples_of)


def tensors_in(batch: Any, name: str, depth: int = 4) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(batch, torch.Tensor):
        yield name, batch
    elif isinstance(batch, (list, tuple, dict, UserDict)) and depth > 0:
        parts = batch.items() if isinstance(batch, Mapping) else enumerate(batch)
        for key, part in itertools.islice(parts, MAX_BATCH_PARTS):
            yield from tensors_in(part, f"{name}.{key!a}".replace("'", ""), depth - 1)


def samples_of(dataset: Any, indices: Any) -> tuple[Any, list[int]]:
    """The whole data set, beneath any Subset, and the indices into it. There are none if they are not integers."""
    try:
        samples = [operator.index(index) for index in (indices if isinstance(indices, list) else [indices])]
        while isinstance(dataset, Subset):
            samples, dataset = [operator.index(dataset.indices[sample]) for sample in samples], dataset.dataset
    except (TypeError, LookupError):
        return dataset, []
    return dataset, samples if all(abs(sample) < 2**63 for sample in samples) else []


def watch_modes(host: Any) -> None:
    @around(torch.nn.RNNBase, "train")
    def train(original: Function, rnn: torch.nn.Module, mode: bool = True) -> Any:
        host.note_mode(rnn, mode is not False)
        return original(rnn, mode)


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


def watch_exit(host: Any) -> None:
    def finish(error: BaseException | None) -> None:
        if error is None:
            host.finish(None, [])
            return
        lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        from_op = isinstance(error, (RuntimeError, IndexError, ValueError))
        host.finish(str(error).encode(errors="replace"), lines if from_op else [])

    atexit.register(lambda: finish(getattr(sys, "last_value", None)))

    # The processes of mp.spawn hand their exception to the parent, and forked ones run no atexit.
    @around(importlib.import_module("torch.multiprocessing.spawn"), "_wrap")
    def run_rank(original: Function, function: Function, *args: Any) -> None:
        def run_and_finish(*arguments: Any) -> None:
            try:
                function(*arguments)
            except Exception as error:
                finish(error)
                raise
            finish(None)

        original(run_and_finish, *args)
