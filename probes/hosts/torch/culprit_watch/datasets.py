"""Finds the column of a data set that a part of a batch was taken from."""

from __future__ import annotations

import contextlib
import warnings
import weakref
from collections import UserDict
from collections.abc import Iterator
from typing import Any

import torch

from .names import vars_of

datasets: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
readers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # A list takes no weak reference.
MAX_LISTED_VALUES = 1 << 22  # The job waits while they are looked through.


def note_dataset(dataset: Any, iterator: Any) -> None:
    if type(dataset).__weakrefoffset__:
        datasets[id(dataset)] = dataset
    elif iterator is not None:
        readers[id(dataset)] = iterator


def dataset_at(key: int) -> Any:
    dataset = datasets.get(key, getattr(readers.get(key), "_dataset", None))
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    return dataset


def columns_in(value: Any, size: int, depth: int = 2) -> Iterator[Any]:
    """What may be a column of a data set, found without running any of its code."""
    if type(value).__name__ in ("Tensor", "ndarray"):
        yield value
    elif type(value) is list and value and len(value) * size <= MAX_LISTED_VALUES:
        if isinstance(value[0], (dict, UserDict, tuple)):
            for key in range(len(value[0])) if isinstance(value[0], tuple) else value[0]:
                with contextlib.suppress(LookupError, TypeError):
                    yield [sample[key] for sample in value]
        else:
            yield value
    elif depth > 0:
        parts = value if type(value) is tuple else (value if type(value) is dict else vars_of(value)).values()
        yield from (column for part in list(parts) for column in columns_in(part, size, depth - 1))


def column_of(dataset: int, samples: list[int], part: torch.Tensor) -> torch.Tensor | None:
    """The column of a data set whose rows these samples took `part` from, whatever it is called."""
    for value in columns_in(dataset_at(dataset), part.numel() // max(len(samples), 1)):
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            is_tensors = type(value) is list and isinstance(value[0], torch.Tensor)
            column = torch.stack(value) if is_tensors else torch.as_tensor(value)
            rows = column[samples].to(part.dtype)
            if rows.shape == part.shape and torch.equal(rows.nan_to_num(), part.nan_to_num()):
                return column
    return None
