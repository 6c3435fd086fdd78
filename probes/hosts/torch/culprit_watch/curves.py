"""Records the points of the curves that the adapter has gathered."""

from __future__ import annotations

import math
import mmap
from typing import Optional

import torch

from . import records

FIELDS = ("series", "step", "loss", "gradient_norm", "gradient_norm_before_clipping", "learning_rate", "memory_bytes")
Point = tuple[int, int, list[Optional[float]]]  # All but the last of those.


def write(points: list[Point], device: str) -> None:
    memory = memory_in_use(torch.device(device))
    records.write("curves", points=[as_json(series, step, *values, memory) for series, step, values in points])


def as_json(*values: float | None) -> dict[str, float | str]:
    return {name: each if math.isfinite(each) else str(each) for name, each in zip(FIELDS, values) if each is not None}


def memory_in_use(device: torch.device) -> int | None:
    """What PyTorch has allocated on an accelerator, or what the process has resident."""
    if device.type != "cpu":
        memory_allocated = getattr(getattr(torch, device.type, None), "memory_allocated", None)
        return memory_allocated(device) if memory_allocated else None
    try:
        with open("/proc/self/statm", "rb", buffering=0) as pages:
            return int(pages.read(256).split()[1]) * mmap.PAGESIZE
    except OSError:  # The program may have no descriptor left.
        return None
