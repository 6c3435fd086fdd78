"""Writes what `--save-repro` asks for: a finding's tensors, and a script that repeats its step."""

from __future__ import annotations

import ctypes
import json
import os
import struct
from pathlib import Path

import torch

PRIVATE = 0o600

DTYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "I16": torch.int16,
    "I8": torch.int8,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}

SCRIPT = '''\
"""Repeats a training step up to its fault, from saved weights, inputs and random state. It needs only PyTorch.

The exit status is 1 if the fault comes again.
"""

import json
import sys
from pathlib import Path

import torch

FAULT = {fault!r}
DEVICE = {device!r}
DTYPES = {dtypes}


def load(path):
    content = bytearray(path.read_bytes())
    start = 8 + int.from_bytes(content[:8], "little")
    for name, about in json.loads(content[8:start]).items():
        begin, end = (start + offset for offset in about["data_offsets"])
        if end > begin:
            yield name, torch.frombuffer(content[begin:end], dtype=DTYPES[about["dtype"]]).view(about["shape"])


def tensors_in(results):
    if isinstance(results, (list, tuple)):
        return [tensor for result in results for tensor in tensors_in(result)]
    return [results] if torch.is_tensor(results) else []


def set_random_state(where, state):
    (torch if where == "cpu" else torch.get_device_module(where)).set_rng_state(state)


def expect_none(values, are_bad, what):
    if are_bad.any():
        place = are_bad.nonzero()[0].tolist()
        print(f"{{values[tuple(place)].item()}} at {{place}} is {{what}} {{FAULT}}")
        sys.exit(1)
    print("The fault did not come again.")


def expect_finite(values):
    expect_none(values, values.isnan() if values.isnan().any() else values.isinf(), "the result of")


def expect_within(values, low, high, ignored=float("nan")):
    expect_none(values, ((values < low) | (values > high)) & (values != ignored), "out of range for")


aten = torch.ops.aten
host = dict(load(Path(__file__).with_suffix(".safetensors")))
device = {{name: tensor.to(DEVICE) for name, tensor in host.items()}}

{statements}'''


def save_script(statements: str, fault: str, device: str, path: Path) -> None:
    save(SCRIPT.format(statements=statements, fault=fault, device=device, dtypes=DTYPES).encode(), path)


def save_tensors(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """Writes safetensors directly, since the program's environment need not have that package or NumPy."""
    codes = {dtype: code for code, dtype in DTYPES.items()}
    header = {}
    data = bytearray()
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        if tensor.dtype in codes:
            host = tensor.detach().cpu().resolve_neg().contiguous()
            offsets = [len(data), len(data) + host.nbytes]
            header[name] = {"dtype": codes[host.dtype], "shape": host.shape, "data_offsets": offsets}
            data += (ctypes.c_char * host.nbytes).from_address(host.data_ptr())
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    save(struct.pack("<Q", len(text)) + text + data, path)


def save(content: bytes, path: Path) -> None:
    partial = path.with_suffix(".partial")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, PRIVATE)) as file:
        file.write(content)
    partial.replace(path)
