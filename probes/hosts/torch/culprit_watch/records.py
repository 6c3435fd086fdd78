"""Writes this process's records for the supervisor: JSON lines, each on disk as soon as it is made."""

from __future__ import annotations

import contextlib
import ctypes
import json
import linecache
import os
import re
import struct
import threading
import time
from pathlib import Path
from typing import Any, Callable

import torch

FOLDER = os.environ["CULPRIT_WATCH_DIR"]
REPRO_FOLDER = os.environ.get("CULPRIT_WATCH_REPRO", "")
PRIVATE = 0o600
known_rank = int(os.environ["RANK"]) if os.environ.get("RANK", "").isdecimal() else None

# The adapter switches torch.compile off while it calls us.
set_compiler = torch._C._dynamo.eval_frame.set_eval_frame

SAFETENSORS_DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


class Log:
    """This process's file. It stays open, and what cannot be written now is kept for the next time."""

    def __init__(self) -> None:
        self.backlog: Any = bytearray(1)  # See probes/watch/backlog.h.
        self.file: tuple[int, os.stat_result] | None = None
        self.restart()
        os.register_at_fork(after_in_child=self.restart)

    def restart(self) -> None:
        self.lock = threading.RLock()
        self.unwritten = bytearray()
        self.is_behind = False
        self.path = os.path.join(FOLDER, f"torch-{os.getpid()}.jsonl")
        self.is_inherited = True

    def flush(self, line: bytes = b"") -> None:
        with self.lock:
            self.unwritten += line
            with contextlib.suppress(OSError):  # A full disk must not end the program.
                while self.unwritten:
                    del self.unwritten[: os.write(self.descriptor(), bytes(self.unwritten))]
            if self.is_behind != bool(self.unwritten):
                self.is_behind = not self.is_behind
                slot = os.getpid() % len(self.backlog)
                self.backlog[slot] = (self.backlog[slot] + (1 if self.is_behind else -1)) % 256

    def descriptor(self) -> int:
        if self.file is not None:
            number, opened = self.file
            # The program may have closed it, and given its number to a file of its own.
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(number), opened):
                    if not self.is_inherited:
                        return number
                    os.close(number)
        number = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, PRIVATE)
        self.file, self.is_inherited = (number, os.fstat(number)), False
        return number


log = Log()
saved: set[Path] = set()

# By kind of record. Each is called with the record's fields.
listeners: dict[str, Callable[..., None]] = {}


def write(kind: str, **fields: Any) -> None:
    if kind in listeners:
        listeners[kind](**fields)
    record = {"record": kind, "probe": "torch", "pid": os.getpid(), "rank": rank(), "time": time.time(), **fields}
    log.flush(json.dumps(without_none(record), ensure_ascii=False).encode(errors="replace") + b"\n")


def write_progress(steps: int) -> None:
    write("progress", steps=steps)


def write_incident(kind: str, key: str, text: str, kept: dict[str, torch.Tensor]) -> None:
    incident = json.loads(text)
    for site in (incident["cause"], incident["symptom"], *incident["chain"]):
        site["rank"] = rank()
    name = re.sub(r"\W+", "-", f"{incident['rule']}-line-{incident['cause'].get('line', 0)}-{os.getpid()}")
    path = Path(REPRO_FOLDER, f"{name}.safetensors")
    if kept and kind != "lead":
        try:
            save_tensors(kept, path)
            saved.add(path)
        except (OSError, RuntimeError) as error:
            write("trouble", reason=f"cannot save {path}: {error}")
    if path in saved:
        incident["evidence"]["repro"] = str(path)
    write(kind, key=key or None, incident=incident)


def rank() -> int | None:
    """The last that was known, since a fault may be settled after the process group is gone."""
    global known_rank
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        known_rank = torch.distributed.get_rank()
    return known_rank


def without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_none(item) for key, item in value.items() if item is not None}
    return [without_none(item) for item in value] if isinstance(value, list) else value


def place(characters: list[int], line: int, begin: int, end: int) -> tuple[bytes, bytes, int, int]:
    """A file's name, a line's text, and the columns. Python counts those in bytes and from 0, reports from 1."""
    file = "".join(map(chr, characters))
    source = linecache.getline(file, line).rstrip("\r\n").encode(errors="replace")
    if not source or begin < 0:
        return os.fsencode(file), source, 0, 0
    column, end_column = (len(source[:at].decode(errors="ignore")) + 1 for at in (begin, end if end >= 0 else None))
    return os.fsencode(file), source, column, end_column


def save_tensors(tensors: dict[str, torch.Tensor], path: Path) -> None:
    """Writes safetensors directly, since the program's environment need not have that package or NumPy."""
    header: dict[str, Any] = {}
    data = bytearray()
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].element_size()):
        if tensor.dtype in SAFETENSORS_DTYPES:
            host = tensor.detach().cpu().resolve_neg().contiguous()
            offsets = [len(data), len(data) + host.nbytes]
            header[name] = {"dtype": SAFETENSORS_DTYPES[host.dtype], "shape": host.shape, "data_offsets": offsets}
            data += ctypes.string_at(host.data_ptr(), host.nbytes)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    partial = path.with_suffix(".partial")
    with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, PRIVATE)) as file:
        file.write(struct.pack("<Q", len(text)) + text + data)
    partial.replace(path)
