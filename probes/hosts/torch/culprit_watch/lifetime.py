"""Records that a process began and how it ended, since a shell or a launcher may not pass that on."""

from __future__ import annotations

import atexit
import contextlib
import dis
import functools
import multiprocessing
import os
import re
import sys
from pathlib import Path
from types import FrameType
from typing import Any, Callable

from . import blocks, records

# Not sys.argv, which multiprocessing replaces with the parent's.
COMMAND = os.fsdecode(Path("/proc/self/cmdline").read_bytes())

# The workers and probes of multiprocessing, joblib and inductor. Their owners kill them as a matter of course.
HELPER = re.compile(r"from multiprocessing\.|\.loky\.|torch[./]_inductor|cdll\.LoadLibrary")

# By pid, as a fork inherits them.
begun: set[int] = set()
trained: set[int] = set()
exits: dict[int, tuple[Any, FrameType]] = {}  # The last `sys.exit`, and the outermost frame of its thread.


def is_helper() -> bool:
    return multiprocessing.parent_process() is not None or HELPER.search(COMMAND) is not None


def is_launcher() -> bool:
    """torchrun imports torch but trains nothing, so watching it says nothing about the job."""
    program = sys.argv[0] if sys.argv else ""
    is_module = program == "-m" and re.search(r"-m\0?torch\.distributed\.(run|launch)\0", COMMAND) is not None
    return (is_module or os.path.basename(program) == "torchrun") and not is_helper()


def watch() -> None:
    if not is_helper():
        begin()
    records.listeners["progress"] = note_progress
    atexit.register(end)
    sys.exit = preceded_by(note_exit, sys.exit)
    os._exit = preceded_by(end, os._exit)
    os._exit.__module__ = "os"  # Pickle looks a function up there, and posix still has the original.


def preceded_by(first: Callable[..., None], function: Any) -> Any:
    @functools.wraps(function)
    def both(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(Exception):  # The process must end regardless.
            first(*args, **kwargs)
        return function(*args, **kwargs)

    return both


def begin() -> None:
    """It is for a test to judge how the processes end that it starts."""
    if os.getpid() not in begun and not blocks.tests:
        begun.add(os.getpid())
        records.write("began", program=os.path.basename(sys.argv[0]) if sys.argv else None)


def note_progress(steps: int, **_: Any) -> None:
    """A helper that trains must end well too, unless it is a daemon, as a Pool's workers are."""
    if steps > 0 and not multiprocessing.current_process().daemon:
        trained.add(os.getpid())
        begin()


def note_exit(code: Any = None) -> None:
    frame = sys._getframe()
    while frame.f_back is not None:
        frame = frame.f_back
    exits[os.getpid()] = code, frame


def exit_code() -> Any:
    """None if the program caught its `sys.exit`, as the outermost frame shows by having returned."""
    code, frame = exits.get(os.getpid(), (None, None))
    was_caught = frame is not None and dis.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
    return None if was_caught else code


def end(status: int | None = None) -> None:
    if os.getpid() in begun:
        records.write("ended", reason=failure(exit_code() if status is None else status))
    records.log.flush()


def is_failing() -> bool:
    """Whether the process is on its way out because of an error."""
    error = sys.exc_info()[1]
    code = error.code if isinstance(error, SystemExit) else error or exit_code()
    return bool(code) or failure(None) is not None


def fatal_error() -> BaseException | None:
    # Test runners and shells set these for exceptions that they caught, whose tracebacks stop short of the top.
    error, traceback = getattr(sys, "last_value", None), getattr(sys, "last_traceback", None)
    return error if traceback is not None and traceback.tb_frame.f_back is None else None


def failure(code: Any) -> str | None:
    if (error := fatal_error()) is not None:
        return f"died of {type(error).__name__}"
    # A script that only asks, say, whether there is a GPU answers with its status.
    return "exited with an error" if code and os.getpid() in trained else None
