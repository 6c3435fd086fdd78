"""Tells the adapter of process groups and of DistributedDataParallel. It never takes part in the job."""

from __future__ import annotations

import contextlib
import hashlib
import sys
import weakref
from collections import deque
from typing import Any, NamedTuple

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import dataloader

from . import heap, lifetime, loaders, names
from .wrapping import Function, around


class Group(NamedTuple):
    key: str  # The same on all of its ranks.
    ranks: list[int]
    own_rank: int


jobs: list[str] = []  # One for each default group that there has been.
lengths: deque[tuple[int, int]] = deque(maxlen=16)  # Of the last readings of loaders, by their numbers.
wrappers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def install(host: Any) -> None:
    if distributed.is_available():
        watch_groups(host)
        watch_wrappers(host)
        watch_lengths()


def watch_groups(host: Any) -> None:
    c10d = distributed.distributed_c10d

    # Not init_process_group, which some of PyTorch's modules have imported already.
    @around(c10d, "_update_default_pg")
    def update(original: Function, group: Any) -> None:
        original(group)
        if group is not None:
            jobs.append(f"{meeting_place()}:{len(jobs)}")
            host.join_job()

    @around(c10d, "destroy_process_group")
    def destroy(original: Function, group: Any = None) -> None:
        if distributed.is_initialized() and not lifetime.is_failing():
            is_all = group is None or group is distributed.group.WORLD
            host.leave_groups(all_groups() if is_all else list(filter(None, [facts_of(group)])))
        original(group)

    distributed.destroy_process_group = c10d.destroy_process_group


def watch_wrappers(host: Any) -> None:
    @around(DistributedDataParallel, "__init__")
    def wrap(original: Function, wrapper: Any, *args: Any, **kwargs: Any) -> None:
        original(wrapper, *args, **kwargs)
        wrappers[id(wrapper)] = wrapper
        if group := facts_of(wrapper.process_group):
            tensors = [tensor for _, tensor in parameters_of(id(wrapper))]
            host.note_wrapper(wrapper, group, tensors, bool(wrapper.find_unused_parameters or wrapper.static_graph))

    @around(DistributedDataParallel, "_pre_forward")
    def before_forward(original: Function, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return original(wrapper, *args, **kwargs)
        try:
            result = original(wrapper, *args, **kwargs)
        except RuntimeError as error:
            host.wrapper_failed(wrapper, ascii(str(error)))
            raise
        host.note_wrapper_forward(wrapper, bool(wrapper.require_backward_grad_sync))
        return result

    @around(DistributedDataParallel, "no_sync")
    def no_sync(original: Function, wrapper: Any) -> Any:
        if not torch.compiler.is_compiling():
            host.note_no_sync(wrapper)
        return original(wrapper)


def has_plain_length(sampler: Any) -> bool:
    """Any other `__len__` may shuffle or run a collective, and so must run only when the program asks."""
    if type(sampler) in (list, range, tuple):
        return True
    owner = getattr(getattr(type(sampler), "__len__", None), "__module__", None) or ""
    inner = [part for name, part in names.vars_of(sampler).items() if name in ("sampler", "batch_sampler")]
    return owner.startswith(("torch.", "accelerate.")) and all(map(has_plain_length, inner))


def watch_lengths() -> None:
    @around(dataloader._BaseDataLoaderIter, "__init__")
    def begin(original: Function, iterator: Any, loader: Any) -> None:
        original(iterator, loader)
        with contextlib.suppress(Exception):  # Not every sampler has a length.
            if jobs and has_plain_length(iterator._index_sampler):
                lengths.append((loaders.reading_of(iterator).number, len(iterator)))


def meeting_place() -> Any:
    """Each rank may spell the store's host in its own way."""
    with contextlib.suppress(Exception):
        store = distributed.distributed_c10d._get_default_store()
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        return getattr(store, "port", None) or getattr(store, "path", "")
    return ""


# The adapter asks the questions below only when it meets something new.


def facts_of(group: Any) -> Group | None:
    """None for a group that was made by other means than torch.distributed's."""
    with contextlib.suppress(Exception):
        if isinstance(group, torch.ScriptObject):
            group = distributed.ProcessGroup.unbox(group)
        ranks = distributed.get_process_group_ranks(group)
        key = hashlib.sha256(ascii((jobs[-1], group.group_name, ranks)).encode()).hexdigest()[:16]
        return Group(key, ranks, distributed.get_rank())
    return None


def all_groups() -> list[Group]:
    return list(filter(None, map(facts_of, list(distributed.distributed_c10d._world.pg_group_ranks))))


def batches_in(reading: int) -> int:
    return dict(lengths).get(reading, 0)


def parameters_of(key: int) -> list[tuple[str, torch.Tensor]]:
    """Those that the wrapper has not been told to leave alone."""
    if (wrapper := wrappers.get(key)) is None:
        return []
    named = torch.nn.Module.named_parameters(wrapper.module)
    return [(name, tensor) for name, tensor in named if name not in wrapper.parameters_to_ignore]


def owner_of(key: int, name: str) -> int:
    with contextlib.suppress(AttributeError, KeyError):
        return id(wrappers[key].module.get_submodule(name.rpartition(".")[0]))
    return 0


def has_sharded_model() -> bool:
    fsdp = sys.modules.get("torch.distributed.fsdp")
    kinds = [getattr(fsdp, name) for name in ("FSDPModule", "FullyShardedDataParallel") if hasattr(fsdp, name)]
    return any(map(heap.instances, kinds))
