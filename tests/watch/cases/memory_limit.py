"""Programs that run into a limit on their address space."""

import contextlib
import resource
from pathlib import Path

import torch
from torch import nn

from . import expects


@contextlib.contextmanager
def little_memory(spare=32 << 20):
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


@expects("out-of-memory", holds="graphs", holder=None)
def graphs_collected_by_a_comprehension():
    encoder = nn.Sequential(nn.Linear(16, 512), nn.Hardswish(), nn.Linear(512, 1))
    gallery = torch.zeros(200, 1024, 16)

    def embed(images):
        return encoder(images)

    with little_memory():
        return [embed(images) for images in gallery]  # cause


@expects("out-of-memory", holds="tensors")
def results_collected_from_a_generator():
    encoder, gallery = nn.Linear(16, 512), torch.zeros(200, 1024, 16)
    with little_memory(), torch.no_grad():
        return list(map(encoder, gallery))  # cause
