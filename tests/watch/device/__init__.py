"""`sim`, a PyTorch device that computes on the CPU and behaves as CUDA does. Importing this registers it.

README.md says what it imitates, and what it does not.
"""

import contextlib
import ctypes
import dataclasses
from collections.abc import Iterator

import torch
from torch.utils.backend_registration import generate_methods_for_privateuse1_backend

from . import module, native

torch._register_device_module("sim", module)  # type: ignore[no-untyped-call]
generate_methods_for_privateuse1_backend(for_storage=True)


@dataclasses.dataclass(frozen=True)
class Counters:
    launches: int  # Kernels, memsets and copies, as many as CUDA would take.
    waits: int  # Times that the host blocked on the device.
    bytes_read: int
    allocated_bytes: int
    peak_bytes: int  # Since torch.accelerator.reset_peak_memory_stats().
    hazards: int  # Reads of what another stream wrote, with nothing to order the two.
    calls_after_error: int  # Launches, waits, queries and events attempted after an assert was first raised.

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters(*(now - then for now, then in zip(dataclasses.astuple(self), dataclasses.astuple(earlier))))


def counters() -> Counters:
    return Counters(*native.counters[: len(dataclasses.fields(Counters))])


def set_latency(launches: int = 64, seconds: float = 0.05) -> None:
    """Work that nothing waits for lands after this many more launches, or else this much time."""
    native.set_latency(launches, seconds)


@contextlib.contextmanager
def pool(all_threads: bool = False) -> Iterator[list[torch.Tensor]]:
    """The warm-up of CUDA-graph trees: what is allocated inside must be freed, or added to the list of outputs."""
    outputs: list[torch.Tensor] = []
    native.open_pool(all_threads)
    try:
        yield outputs
    finally:
        addresses = [output.untyped_storage().data_ptr() for output in outputs]
        strays = native.close_pool((ctypes.c_void_p * len(addresses))(*addresses), len(addresses))
    if strays:
        raise RuntimeError(f"Detected {strays} tensor(s) in the graph's pool not tracked as outputs")


@contextlib.contextmanager
def capture(graph: torch.accelerator.Graph) -> Iterator[list[torch.Tensor]]:
    """Captures on a new stream, with the check of `pool`."""
    with torch.Stream(), pool(all_threads=True) as outputs, graph:
        yield outputs
