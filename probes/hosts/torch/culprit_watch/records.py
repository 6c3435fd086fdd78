"""Writes this process's records for the supervisor: JSON lines, each on disk as soon as it is made."""

from __future__ import annotations

import contextlib
import json
import linecache
import os
import re
import threading
from pathlib import Path
from typing import Any, Callable

import torch

from . import blocks, repros, settings

FOLDER = settings.variables["CULPRIT_WATCH_DIR"]
REPRO_FOLDER = os.environ.get("CULPRIT_WATCH_REPRO", "")
known_rank = int(os.environ["RANK"]) if os.environ.get("RANK", "").isdecimal() else None

# The adapter switches torch.compile off while it calls us.
set_compiler = torch._C._dynamo.eval_frame.set_eval_frame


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
        number = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, repros.PRIVATE)
        self.file, self.is_inherited = (number, os.fstat(number)), False
        return number


log = Log()
saved: dict[str, dict[str, str]] = {}  # The evidence that names a finding's files, by their name.

# By kind of record. Each is called with the record's fields.
listeners: dict[str, Callable[..., None]] = {}


def write(kind: str, **fields: Any) -> blocks.Record:
    if kind in listeners:
        listeners[kind](**fields)
    record = blocks.make_record(kind, **without_none({"probe": "torch", "rank": rank(), **fields}))
    line = blocks.line_of(record)
    log.flush(line)
    blocks.copy(line)
    return record


def write_progress(steps: int, ops: int) -> None:
    blocks.progress = {"steps": steps, "ops": ops}
    write("progress", **blocks.progress)


def write_incident(kind: str, key: str, text: str, tensors: dict[str, torch.Tensor], script: tuple[bytes, ...]) -> None:
    """`script` holds the statements of a replay, the words for its fault, and its device."""
    incident = json.loads(text, object_hook=without_none)
    for site in (incident["cause"], incident["symptom"], *incident["chain"]):
        site.update(without_none({"rank": rank()}))
    name = re.sub(r"\W+", "-", f"{incident['rule']}-line-{incident['cause'].get('line', 0)}-{os.getpid()}")
    if tensors and kind != "lead" and name not in saved:
        try:
            saved[name] = save_repro(name, tensors, *(part.decode(errors="replace") for part in script))
        except (OSError, RuntimeError) as error:
            write("trouble", reason=f"cannot save {name} in {REPRO_FOLDER}: {error}")
    incident["evidence"].update(saved.get(name, {}))
    write(kind, key=key or None, incident=incident, **blocks.test_fields())


def save_repro(name: str, tensors: dict[str, torch.Tensor], statements: str, fault: str, device: str) -> dict[str, str]:
    paths = {"repro": Path(REPRO_FOLDER, f"{name}.safetensors")}
    repros.save_tensors(tensors, paths["repro"])
    if statements:
        paths["replay"] = Path(REPRO_FOLDER, f"{name}.py")
        repros.save_script(statements, fault, device, paths["replay"])
    return {field: str(path) for field, path in paths.items()}


def rank() -> int | None:
    """The last that was known, since a fault may be settled after the process group is gone."""
    global known_rank
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        known_rank = torch.distributed.get_rank()
    return known_rank


def without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def place(characters: list[int], line: int, begin: int, end: int) -> tuple[bytes, bytes, int, int]:
    """A file's name, a line's text, and the columns. Python counts those in bytes and from 0, reports from 1."""
    file = "".join(map(chr, characters))
    source = linecache.getline(file, line).rstrip("\r\n").encode(errors="replace")
    if not source or begin < 0:
        return os.fsencode(blocks.label_of(file)), source, 0, 0
    column, end_column = (len(source[:at].decode(errors="ignore")) + 1 for at in (begin, end if end >= 0 else None))
    return os.fsencode(blocks.label_of(file)), source, column, end_column
