"""Runs a compiled region that raised once more without the compiler, in a child, so that its ops can be seen."""

from __future__ import annotations

import contextlib
import os
import re
import signal
import sys
import traceback
import warnings
from typing import Any, NamedTuple

import torch

from . import places, records
from .wrapping import Function

SECONDS = 20
# Python's audit events for what would reach beyond the child.
EFFECTS = ("socket.", "subprocess.", "shutil.", "os.system", "os.exec", "os.posix_spawn", "os.fork", "os.kill")
FILE_EFFECTS = ("os.remove", "os.rename", "os.mkdir", "os.rmdir", "os.link", "os.symlink", "os.truncate")


class Region(NamedTuple):
    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    called_at: places.Place | None


def is_an_ops(error: BaseException) -> bool:
    """A kernel has met a bad index, or the compiler an op that refuses its operands."""
    is_index = isinstance(error, (RuntimeError, IndexError)) and re.search("out of (bounds|range)", str(error))
    return bool(is_index) or type(error).__name__ == "TorchRuntimeError"


def region_in(error: BaseException) -> Region | None:
    """The outermost call of a compiled function on the way to an error."""
    called_at = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if places.is_users(code):
            called_at = places.place_in(code, code.co_filename, frame.f_lasti, line)._replace(begin=-1, end=-1)
        elif code.co_filename.endswith("/torch/_dynamo/eval_frame.py"):
            scope = frame.f_locals
            if {"fn", "args", "kwargs"} <= scope.keys() and "Disable" not in type(scope.get("self")).__name__:
                return Region(scope["fn"], scope["args"], scope["kwargs"], called_at)
    return None


def run_again(host: Any, errors: list[BaseException], explain: Function) -> None:
    """A forked child cannot use a GPU, so this is for the CPU alone."""
    region = next(filter(None, map(region_in, filter(is_an_ops, errors))), None)
    is_on_gpu = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    if region is None or is_on_gpu or host.has_found_error():
        return
    with contextlib.suppress(OSError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of a fork beside threads.
        if (child := os.fork()) != 0:
            os.waitpid(child, 0)
            return
        try:
            isolate()
            host.note_compiled_call(region.called_at)
            region.function(*region.args, **region.kwargs)
        except Exception as error:
            explain(error)
        finally:
            os._exit(0)


def isolate() -> None:
    """The region's Python has had its effects once already."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(SECONDS)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in os.listdir("/proc/self/fd"):
        os.dup2(nowhere, int(descriptor))
    sys.addaudithook(refuse_effects)
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    torch._dynamo.config.disable = True
    with contextlib.suppress(AttributeError):
        torch.compiler.set_stance("force_eager")


def refuse_effects(event: str, arguments: tuple[Any, ...]) -> None:
    writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
    is_ours = writes and str(arguments[0]).startswith((records.FOLDER, records.REPRO_FOLDER or records.FOLDER))
    if (writes and not is_ours) or event.startswith((*EFFECTS, *FILE_EFFECTS)):
        raise PermissionError(event)
