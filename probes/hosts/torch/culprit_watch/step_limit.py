"""Ends the program after the steps that `--steps` allows."""

from __future__ import annotations

import atexit
import os
import sys
import time
from typing import Any

import torch

from . import records
from .wrapping import Function, around

SECONDS_BETWEEN_PROGRESS = 1
SECONDS_FOR_GROUP_THREADS = 0.25


def install(host: Any) -> None:
    if not os.environ.get("CULPRIT_WATCH_STEPS"):
        return
    limit = int(os.environ["CULPRIT_WATCH_STEPS"])
    told_at = time.monotonic()
    was_asked = False

    # Not at the last update itself, or the rest of that step would be lost: its schedule, its log, its validation.
    @around(torch.autograd, "_engine_run_backward")
    def run_backward(run: Function, *args: Any, **kwargs: Any) -> Any:
        nonlocal told_at, was_asked
        steps = host.steps_completed()
        if steps >= limit:
            if was_asked:
                leave_at_once()
            was_asked = True
            host.cut_short()
            if has_process_group():
                atexit.register(leave_process_group)
            raise SystemExit(0)
        if time.monotonic() - told_at > SECONDS_BETWEEN_PROGRESS:
            told_at = time.monotonic()
            records.write("progress", steps=steps)
        return run(*args, **kwargs)


def has_process_group() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def leave_process_group() -> None:
    """The program's own call comes after its loop, and a group's threads can abort a process that ends without it."""
    if has_process_group():
        torch.distributed.destroy_process_group()
    # Those that a model keeps alive need the interpreter to free their last work, and cannot be joined.
    time.sleep(SECONDS_FOR_GROUP_THREADS)


def leave_at_once() -> None:
    """For a loop that catches everything and goes on."""
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
