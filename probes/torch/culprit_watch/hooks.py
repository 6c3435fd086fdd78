"""Tells the adapter what PyTorch's ops do not show: backward() calls, batches, eval() and the end."""

from __future__ import annotations

import atexit
import functools
import importlib
import itertools
import operator
import os
import sys
import traceback
from collections import UserDict
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any, Callable

import torch
from torch.utils.data import Subset, dataloader, get_worker_info
from torch.utils.data._utils import fetch

Function = Callable[..., Any]

MAX_BATCH_PARTS = 256


def install(adapter: ModuleType) -> None:
    watch_backward(adapter)
    watch_loaders(adapter)
    watch_modes(adapter)
    watch_captures(adapter)
    watch_exit(adapter)
    os.register_at_fork(
        before=adapter.before_fork, after_in_parent=adapter.after_fork, after_in_child=adapter.after_fork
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


def watch_backward(adapter: ModuleType) -> None:
    @around(torch.autograd, "_engine_run_backward")
    def run_backward(run: Function, outputs: Any, *args: Any, **kwargs: Any) -> Any:
        roots = list(filter(torch.is_tensor, outputs))
        adapter.before_backward(roots)
        try:
            return run(outputs, *args, **kwargs)
        except RuntimeError as error:
            adapter.backward_failed(roots, ascii(str(error)))
            raise


def watch_loaders(adapter: ModuleType) -> None:
    def note(batch: Any, dataset: Any, indices: Any, in_worker: bool) -> None:
        adapter.note_batch(list(tensors_in(batch, "batch")), samples_of(dataset, indices), in_worker)

    @around(dataloader._BaseDataLoaderIter, "_next_index")
    def next_index(original: Function, iterator: Any) -> Any:
        indices = original(iterator)
        if getattr(iterator, "_in_order", True):
            vars(iterator).setdefault("_culprit_indices", {})[getattr(iterator, "_send_idx", 0)] = indices
        return indices

    @around(dataloader._BaseDataLoaderIter, "__next__")
    def next_batch(original: Function, iterator: Any) -> Any:
        batch = original(iterator)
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

    hide_from_compiler(note, tensors_in, samples_of)


def tensors_in(batch: Any, name: str, depth: int = 4) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(batch, torch.Tensor):
        yield name, batch
    elif isinstance(batch, (list, tuple, dict, UserDict)) and depth > 0:
        parts = batch.items() if isinstance(batch, Mapping) else enumerate(batch)
        for key, part in itertools.islice(parts, MAX_BATCH_PARTS):
            yield from tensors_in(part, f"{name}.{key!a}".replace("'", ""), depth - 1)


def samples_of(dataset: Any, indices: Any) -> list[int]:
    """The indices into the whole data set, beneath any Subset. Empty if they are not integers."""
    try:
        samples = [operator.index(index) for index in (indices if isinstance(indices, list) else [indices])]
        while isinstance(dataset, Subset):
            samples, dataset = [operator.index(dataset.indices[sample]) for sample in samples], dataset.dataset
    except (TypeError, LookupError):
        return []
    return samples if all(abs(sample) < 2**63 for sample in samples) else []


def watch_modes(adapter: ModuleType) -> None:
    @around(torch.nn.RNNBase, "train")
    def train(original: Function, rnn: torch.nn.Module, mode: bool = True) -> Any:
        if mode is False:
            adapter.note_eval(rnn)
        return original(rnn, mode)


def watch_captures(adapter: ModuleType) -> None:
    @around(torch.cuda.CUDAGraph, "capture_begin")
    def capture_begin(original: Function, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        adapter.pause(1)

    @around(torch.cuda.CUDAGraph, "capture_end")
    def capture_end(original: Function, *args: Any, **kwargs: Any) -> None:
        adapter.pause(-1)
        original(*args, **kwargs)


def watch_exit(adapter: ModuleType) -> None:
    def finish(error: BaseException | None) -> None:
        if error is None:
            adapter.finish(None, [])
            return
        lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
        from_op = isinstance(error, (RuntimeError, IndexError, ValueError))
        adapter.finish(str(error).encode(errors="replace"), lines if from_op else [])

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
