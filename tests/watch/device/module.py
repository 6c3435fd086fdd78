"""`torch.sim`: the functions that PyTorch expects of a device's module, as `torch.cuda` has them."""

import contextlib
import ctypes

import torch

from . import native

current_stream = torch.accelerator.current_stream
set_stream = torch.accelerator.set_stream
synchronize = torch.accelerator.synchronize
is_initialized = native.is_initialized
_is_in_bad_fork = native.is_bad_fork


class device(contextlib.nullcontext[None]):
    """Selects a device, of which there is only one."""


def is_available() -> bool:
    return True


def device_count() -> int:
    return 1


def current_device() -> int:
    return 0


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def manual_seed_all(seed: int) -> None:
    native.philox[:] = [seed, 0]


def get_rng_state(device: object = None) -> torch.Tensor:
    return torch.frombuffer(bytearray(native.philox), dtype=torch.uint8)


def set_rng_state(state: torch.Tensor, device: object = None) -> None:
    ctypes.memmove(native.philox, state.data_ptr(), ctypes.sizeof(native.philox))


def __getattr__(name: str) -> bool:
    if name == "_initialized":  # Checkpointing saves the random state only if this is set.
        return bool(is_initialized())
    raise AttributeError(name)
