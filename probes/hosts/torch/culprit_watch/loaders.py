"""Tells the adapter of each batch, with its samples, and keeps what the code that made it did to their values."""

from __future__ import annotations

import contextlib
import itertools
import json
import numbers
import operator
from collections import UserDict, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.data import Subset, dataloader, default_collate, get_worker_info
from torch.utils.data._utils import fetch, pin_memory

from . import datasets, records, set_up
from .places import Place
from .wrapping import Function, around, hide_from_compiler

MAX_BATCH_PARTS = 256


class Making(NamedTuple):
    """As in adapter/diagnosis/collations.h."""

    part: str
    low: float
    high: float
    is_sure: bool
    op: str
    line: Place | None
    library: Place | None


class Reading:
    """One iterator's way through a DataLoader."""

    counter = itertools.count(1)

    def __init__(self, given_at: Place | None = None) -> None:
        self.number = next(Reading.counter)
        self.given_at = given_at
        self.indices: dict[int, Any] = {}  # By task.
        self.makings: list[Making] = []
        self.workers: list[int] = []
        self.has_started_workers = False
        readings.append(self)


readings: deque[Reading] = deque(maxlen=16)


class Collator:
    """Stands in a fetcher for its collate_fn, where both the samples and their batch can be seen."""

    def __init__(self, host: Any, collate: Function, reading: Reading) -> None:
        self.host, self.collate, self.reading = host, collate, reading

    def __call__(self, samples: Any) -> Any:
        batch = self.collate(samples)
        with contextlib.suppress(Exception):  # Samples can be anything.
            for making in self.host.makings_in(self.reading.number, list(tensors_in(batch, "batch"))):
                self.keep(Making(*making), samples)
        return batch

    def keep(self, making: Making, samples: Any) -> None:
        if making in self.reading.makings or not (making.is_sure or self.has_added(making.low, samples)):
            return
        self.reading.makings.append(making)
        if get_worker_info() is not None:
            records.write("making", making=json.dumps(making))

    def has_added(self, value: float, samples: Any) -> bool:
        if self.collate is default_collate or not isinstance(samples, list):
            return False
        # A bare number may be a key, by which the collator looks its sample up.
        return not isinstance(samples[0], numbers.Number) and not may_hold(samples, value)


def install(host: Any) -> None:
    def note(batch: Any, dataset: Any, indices: Any, iterator: Any) -> None:
        dataset, samples = samples_of(dataset, indices)
        datasets.note_dataset(dataset, iterator)
        reading = None if iterator is None else reading_of(iterator)
        number, given_at = (reading.number, reading.given_at) if reading else (0, None)
        host.note_batch(list(tensors_in(batch, "batch")), samples, dataset, number, given_at, reading is None)

    @around(dataloader._BaseDataLoaderIter, "__init__")
    def begin(original: Function, iterator: Any, loader: Any) -> None:
        original(iterator, loader)
        iterator._culprit = Reading(set_up.given_at(iterator._dataset) if set_up.note_driver() else None)

    @around(dataloader._BaseDataLoaderIter, "_next_index")
    def next_index(original: Function, iterator: Any) -> Any:
        indices = original(iterator)
        if getattr(iterator, "_in_order", True):
            reading_of(iterator).indices[getattr(iterator, "_send_idx", 0)] = indices
        return indices

    @around(dataloader._BaseDataLoaderIter, "__next__")
    def next_batch(original: Function, iterator: Any) -> Any:
        try:
            batch = original(iterator)
        except StopIteration:
            host.note_end_of_data()
            raise
        reading = reading_of(iterator)
        if not reading.workers and hasattr(iterator, "_workers"):
            reading.workers = [getattr(worker, "pid", 0) for worker in iterator._workers]
        # With workers, indices are drawn several batches ahead, and the tasks are numbered.
        note(batch, iterator._dataset, reading.indices.pop(getattr(iterator, "_rcvd_idx", 1) - 1, None), iterator)
        return batch

    @around(fetch._BaseDatasetFetcher, "__init__")
    def make_fetcher(original: Function, fetcher: Any, *args: Any, **kwargs: Any) -> None:
        original(fetcher, *args, **kwargs)
        # The adapter's own history shows all that the default does in this process.
        if get_worker_info() is not None:
            fetcher.collate_fn = Collator(host, fetcher.collate_fn, Reading())
        elif fetcher.collate_fn is not default_collate and readings:
            fetcher.collate_fn = Collator(host, fetcher.collate_fn, readings[-1])

    @around(fetch._MapDatasetFetcher, "fetch")
    def fetch_batch(original: Function, fetcher: Any, indices: Any) -> Any:
        batch = original(fetcher, indices)
        if get_worker_info() is not None:
            note(batch, fetcher.dataset, indices, None)
        return batch

    # That thread only copies batches, and its ops would queue behind the training thread's for our lock.
    @around(pin_memory, "_pin_memory_loop")
    def pin_batches(original: Function, *args: Any, **kwargs: Any) -> None:
        torch._C._autograd._enable_record_function(False)
        original(*args, **kwargs)

    hide_from_compiler(note, tensors_in, samples_of, reading_of, datasets.note_dataset, may_hold)
    hide_from_compiler(Reading.__init__, Collator.__init__, Collator.__call__, Collator.keep, Collator.has_added)


def reading_of(iterator: Any) -> Reading:
    reading: Reading = vars(iterator).get("_culprit") or vars(iterator).setdefault("_culprit", Reading())
    return reading


def records_of(worker: int, kind: str) -> Iterator[dict[str, Any]]:
    """A worker writes them before it hands the batch over."""
    with contextlib.suppress(OSError, ValueError):
        for line in Path(records.FOLDER, f"torch-{worker}.jsonl").read_bytes().splitlines():
            if (record := json.loads(line))["record"] == kind:
                yield record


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


def may_hold(samples: Any, value: float, depth: int = 6) -> bool:
    """False only if every value of the samples has been seen, and none is this one."""
    if isinstance(samples, (int, float)):
        return samples == value
    if isinstance(samples, torch.Tensor) or type(samples).__module__ == "numpy":
        return not getattr(samples, "is_cpu", True) or bool((samples == value).any())
    if isinstance(samples, (list, tuple, dict, UserDict)) and depth > 0:
        parts = samples.values() if isinstance(samples, Mapping) else samples
        return any(may_hold(part, value, depth - 1) for part in parts)
    return samples is not None  # A collator may turn text or a path into any value.


# The adapter asks the questions below only to report.


def making_of(number: int, part: str, value: float) -> Making | None:
    """The narrowest that accounts for a value."""
    makings = []
    for reading in (each for each in readings if each.number == number):
        makings += [*reading.makings, *(making for worker in reading.workers for making in makings_of(worker))]
    fitting = [making for making in makings if making.part == part and making.low <= value <= making.high]
    return min(fitting, key=lambda making: making.high - making.low, default=None)


def makings_of(worker: int) -> Iterator[Making]:
    return (Making(*json.loads(record["making"])) for record in records_of(worker, "making"))
