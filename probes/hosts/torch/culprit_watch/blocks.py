"""Judges a part of a process by itself: a `with culprit.watch()` block, a test or a cell.

While a block is open, the records of this process and of its children are copied to one file. The executable makes
the block's report from its stretch of that file.

This runs amid a test's mocks, so the functions that tests like to replace are imported by name, and open() is avoided.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import threading
from io import FileIO
from json import dumps, loads
from os import getpid, unlink
from pathlib import Path
from time import time
from typing import Any, Callable, NamedTuple

from . import observing, settings

Record = dict[str, Any]

# How a test's subprocesses learn of it under `culprit watch`.
TEST_VARIABLE = "CULPRIT_WATCH_TEST"
inherited = loads(settings.variables.get(TEST_VARIABLE) or "{}") if settings.is_supervised else {}

copies: list[str] = inherited.get("copies", [])  # Each exists only while its process has a block open.
tests: list[tuple[str, str]] = inherited.get("tests", [])  # The open blocks of tests, by id, with the tests' names.
open_blocks: list[Block] = []
attachment: Record | None = None  # Whether this process is watched, which every block's report needs.
progress = {"steps": 0, "ops": 0}  # Of the whole process, as last recorded.
has_begun_any = False
label_of: Callable[[str], str] = str  # What reports call a source file.
numbers = itertools.count()
lock = threading.RLock()


class Rendering(NamedTuple):
    json: str
    text: str


class Block:
    def __init__(self, subject: str, is_test: bool = False) -> None:
        """Begins it. What a test finds counts only if the test fails."""
        global has_begun_any
        self.subject, self.is_test = subject, is_test
        self.id = f"{getpid()}-{next(numbers)}"
        self.copy = os.path.join(settings.variables["CULPRIT_WATCH_DIR"], f"blocks-{getpid()}.txt")
        self.records: list[Record] = []
        self.ending: list[Record] = []
        self.offset = 0
        with lock:
            if observing.holders > 0 and observing.host is not None:
                observing.host.start_afresh()
            observing.hold()
            self.began_at, self.progress_before = time(), progress
            try:
                self.offset = append(self.copy, b"", os.O_CREAT)
            except OSError as error:
                self.note_loss(error)
            if self.copy not in copies:
                copies.append(self.copy)
            open_blocks.append(self)
            has_begun_any = True
            if is_test:
                tests.append((self.id, subject))
                if len(tests) == 1:
                    publish_tests()

    def end(self, error: BaseException | None = None, has_passed: bool = False) -> None:
        """`error` is the exception that left it. The findings of a test that `has_passed` are withdrawn."""
        with lock:
            try:
                if observing.host is not None:
                    from . import errors

                    errors.end_block(observing.host, None if has_passed else error, wants_verdicts=not has_passed)
                self.collect(error, has_passed)
            finally:
                self.leave()

    def collect(self, error: BaseException | None, has_passed: bool) -> None:
        try:
            with FileIO(self.copy) as file:
                file.seek(self.offset)
                self.records += map(loads, file.readall().splitlines())
            if self.is_test and self.has_incidents():
                self.give_outcome(has_passed)
        except (OSError, ValueError) as loss:
            self.note_loss(loss)
        if not self.is_test:  # It reports what it would without pytest.
            self.records = [record for record in self.records if record["record"] != "tested"]
        for record in self.records:
            if record["record"] == "progress":
                record.update({key: record.get(key, 0) - count for key, count in self.progress_before.items()})
        self.ending = ending_of(error)

    def give_outcome(self, has_passed: bool) -> None:
        outcome = line_of(make_record("tested", block=self.id, passed=has_passed))
        copy(outcome)
        if settings.is_supervised:
            append(os.path.join(os.path.dirname(self.copy), f"tests-{getpid()}.jsonl"), outcome, os.O_CREAT)

    def leave(self) -> None:
        open_blocks.remove(self)
        if self.is_test:
            tests.remove((self.id, self.subject))
            if not tests:
                publish_tests()
        is_own = self.id.startswith(f"{getpid()}-")  # A fork leaves the block too.
        if is_own and not any(block.copy == self.copy for block in open_blocks):
            with contextlib.suppress(OSError):
                unlink(self.copy)
        observing.release()

    def note_loss(self, error: Exception) -> None:
        self.records.append(make_record("unchecked", reason=f"records were lost: {error}"))

    def has_incidents(self) -> bool:
        return any("incident" in record for record in self.records)

    def has_gaps(self) -> bool:
        return any(record["record"] in ("unchecked", "trouble") for record in self.records)

    def news(self, has_color: bool = False) -> Rendering | None:
        """Its report, if that has a finding or tells of a gap in the checks. Most blocks so start no process."""
        if not self.has_incidents() and not self.has_gaps():
            return None
        rendering = self.render(has_color)
        return rendering if self.has_gaps() or loads(rendering.json)["findings"] else None

    def render(self, has_color: bool = False) -> Rendering:
        """Raises OSError if the executable gives no report."""
        launch = make_record("launch", command=[self.subject], host=os.uname().nodename, time=self.began_at)
        state = [] if attachment is None or attachment in self.records else [attachment]
        if attachment is None and (reason := why_unwatched()):
            state = [make_record("unattached", probe="torch", reason=reason)]
        # The caller decides what is shown, in CI too.
        env = {**os.environ, "GITHUB_ACTIONS": "", "CLICOLOR_FORCE": "1" if has_color else ""}
        with tempfile.TemporaryDirectory(prefix="culprit-") as folder:
            Path(folder, "block").mkdir()
            records = (launch, *state, *self.records, *self.ending)
            Path(folder, "block/records.jsonl").write_bytes(b"".join(map(line_of, records)))
            command = [settings.variables["CULPRIT_WATCH_EXECUTABLE"], "report", folder, "--json", "-"]
            command += ["--python", sys.executable] if sys.executable else []
            done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        rendering = Rendering(done.stdout.decode(), done.stderr.decode(errors="replace"))
        if not rendering.json:
            raise OSError(f"`culprit report` ended with status {done.returncode}: {rendering.text}")
        return rendering


def is_failure(error: BaseException | None) -> bool:
    """What a generator's close() or pytest's skip() raises is none."""
    return isinstance(error, Exception) or (isinstance(error, SystemExit) and bool(error.code))


def ending_of(error: BaseException | None) -> list[Record]:
    if is_failure(error):
        return [make_record("unchecked", reason=f"it raised {type(error).__name__}"), make_record("exit", status=1)]
    return [make_record("exit", status=0, interrupted=isinstance(error, KeyboardInterrupt))]


def why_unwatched() -> str | None:
    """None also where torch has not been imported."""
    if observing.host is not None or not observing.has_tried:
        return None
    return str((attachment or {}).get("reason", "culprit's hook does not work with this PyTorch"))


def make_record(kind: str, **fields: Any) -> Record:
    return {"record": kind, "pid": getpid(), "time": time(), **fields}


def line_of(record: Record) -> bytes:
    return dumps(record, ensure_ascii=False).encode(errors="replace") + b"\n"


def test_fields() -> Record:
    """For the record of an incident. One test may run others, and then it is the outermost that counts."""
    return {"test": tests[0][1], "blocks": [block for block, _ in tests]} if tests else {}


def publish_tests() -> None:
    if settings.is_supervised:
        os.environ[TEST_VARIABLE] = dumps({"tests": tests, "copies": copies}) if tests else ""


def copy(line: bytes) -> None:
    for path in copies:
        try:
            append(path, line)
        except FileNotFoundError:
            pass
        except OSError as error:
            for block in open_blocks:
                block.note_loss(error)


def append(path: str, line: bytes, flags: int = 0) -> int:
    """In one write, since children share the file. Gives its size."""
    with FileIO(os.open(path, os.O_WRONLY | os.O_APPEND | flags, 0o600), "ab") as file:
        if file.write(line) != len(line):
            raise OSError(f"{path} is cut short")
        return file.tell()


def renew_lock() -> None:
    global lock
    lock = threading.RLock()


os.register_at_fork(after_in_child=renew_lock)
