"""Tells the adapter of each pass over a DataLoader, and of the random numbers that its workers start from."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch.utils.data import (
    DataLoader,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
    dataloader,
    default_collate,
    get_worker_info,
)
from torch.utils.data._utils import fetch

from . import generators, names, records, set_up
from .loaders import Reading, reading_of, records_of, samples_of, tensors_in
from .places import Place
from .wrapping import Function, around, hide_from_compiler

MAX_VALUES = 4096  # Of a tensor, by which batches are told apart.
RANDOM_SAMPLERS = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


class Pass(NamedTuple):
    """As DataPass in probes/core/events.h."""

    number: int
    dataset: Any
    made_at: Place | None
    shuffles: bool
    stacks_samples: bool
    sampler_epoch: int | None


def install(host: Any) -> None:
    # An iterator with persistent workers is made once, and handed out for each pass.
    @around(DataLoader, "__iter__")
    def begin_pass(original: Function, loader: Any) -> Any:
        iterator = original(loader)
        with contextlib.suppress(Exception):  # A subclass may have made any iterator, from any sampler.
            host.note_pass(pass_of(loader, reading_of(iterator)))
        return iterator

    @around(dataloader._MultiProcessingDataLoaderIter, "_next_data")
    def next_data(original: Function, iterator: Any) -> Any:
        batch = original(iterator)
        # Workers take turns, so each has now handed a batch over. Those that persist have started only once.
        reading = reading_of(iterator)
        if iterator._num_yielded + 1 == len(iterator._workers) and not reading.has_started_workers:
            reading.has_started_workers = True
            host.note_workers(reading.number, list(streams_of(iterator._workers)))
        return batch

    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        around(fetcher, "fetch")(fetch_first)
    hide_from_compiler(pass_of, samplers_of, streams_of, records_of)


def samplers_of(loader: Any) -> Iterator[Any]:
    """Its own, and those that they wrap."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    for _ in range(4):
        yield sampler
        members = names.vars_of(sampler)
        sampler = members.get("sampler", members.get("batch_sampler"))


def pass_of(loader: Any, reading: Reading) -> Pass:
    shuffles, epoch = False, None
    for sampler in samplers_of(loader):
        members, has_epoch = names.vars_of(sampler), hasattr(type(sampler), "set_epoch")
        shuffles |= isinstance(sampler, RANDOM_SAMPLERS) or members.get("shuffle", has_epoch) is True
        if has_epoch and type(members.get("epoch")) is int:
            epoch = members["epoch"]
    stacks = loader.batch_sampler is not None and loader.collate_fn is default_collate
    made_at = reading.given_at or set_up.loaders.get(loader)
    return Pass(reading.number, samples_of(loader.dataset, [])[0], made_at, shuffles, stacks, epoch)


def fetch_first(original: Function, fetcher: Any, indices: Any) -> Any:
    """Records what a worker's first batch has drawn on, before it is handed over."""
    if get_worker_info() is None or vars(fetcher).get("_culprit_has_fetched"):
        return original(fetcher, indices)
    fetcher._culprit_has_fetched, draws = True, None
    with contextlib.suppress(Exception):  # A data set can hold anything.
        draws = generators.Draws(fetcher.dataset, getattr(fetcher.collate_fn, "collate", None))
    batch = original(fetcher, indices)
    with contextlib.suppress(Exception):
        streams = list(draws.streams()) if draws else []
        if isinstance(fetcher, fetch._IterableDatasetFetcher):
            # Its workers may shuffle alike on purpose, and then take a share each. So the batch has to tell.
            values = [tensor.flatten()[:MAX_VALUES].tolist() for _, tensor in tensors_in(batch, "batch")]
            digest = generators.digest(values)
            streams = [(name, state + digest) for name, state in [*streams, ("", "")]] if values else []
        if streams:
            records.write("drawn", streams=json.dumps(streams))
    return batch


def streams_of(workers: list[Any]) -> Iterator[tuple[int, str, str]]:
    for number, worker in enumerate(workers):
        for record in list(records_of(getattr(worker, "pid", 0), "drawn"))[-1:]:
            yield from ((number, name, state) for name, state in json.loads(record["streams"]))
