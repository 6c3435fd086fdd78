"""Records the points of the curves that the adapter has gathered."""

from __future__ import annotations

import math
import mmap
from typing import Optional

import torch

from . import records

NAMES = ("loss", "gradient_norm", "gradient_norm_before_clipping", "learning_rate")
Point = tuple[int, int, list[Optional[float]]]  # The series, the step, and a value for each name.


def write(points: list[Point], device: str) -> None:
    memory = memory_in_use(torch.device(device))
    fields = [
        {"series": series, "step": step, **dict(zip(NAMES, map(as_json, values))), "memory_bytes": memory}
        for series, step, values in points
    ]
    records.write("curves", points=fields)


def as_json(value: float | None) -> float | str | None:
    return value if value is None or math.isfinite(value) else str(value)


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
