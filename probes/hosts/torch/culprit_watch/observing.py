"""Observes PyTorch for as long as anyone wants that: `culprit watch`, pytest, a notebook or a block."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Any, Callable

from . import imports, settings

host: Any = None  # The adapter, once it is attached.
has_tried = False
holders = 0


def supervise() -> None:
    """For a process of `culprit watch`, at its start."""
    if not settings.is_supervised:  # Else an inner `culprit watch` has this process.
        settings.is_supervised = True
        hold()
        imports.around_import("torch", import_torch)
        imports.around_import("pytest", import_pytest)


def serve(variables: dict[str, str]) -> None:
    """For a process that watches itself."""
    settings.variables.update(variables)
    if "torch" not in sys.modules:
        imports.around_import("torch", import_torch)


def hold() -> None:
    global holders
    if host is None and "torch" in sys.modules:
        attach_once(bytearray(1), is_late=True)
    elif host is not None and holders == 0:
        host.resume()
    holders += 1


def release() -> None:
    global holders
    holders -= 1
    if host is not None and holders == 0:
        host.stop()


def import_torch(execute: Callable[[], None]) -> None:
    backlog = map_backlog() if settings.is_supervised else bytearray(1)
    execute()
    if holders > 0:
        attach_once(backlog, is_late=False)


def attach_once(backlog: Any, is_late: bool) -> None:
    global has_tried, host
    if has_tried:
        return
    try:
        from .attach import attach

        host = attach(backlog, is_late)
    except Exception:
        backlog[os.getpid() % len(backlog)] = 1  # The program must go on regardless.
    has_tried = True  # Not after Ctrl-C, which a notebook survives.


def map_backlog() -> Any:
    """The memory of probes/watch/backlog.h. The supervisor also tells by it which processes have this hook."""
    with contextlib.suppress(Exception):
        import ctypes
        import mmap

        path = os.environ["CULPRIT_WATCH_BACKLOG"]
        if "culprit-backlog" in os.readlink(path):  # Once the supervisor is gone, its pid may be another's.
            with open(path, "r+b") as file:
                backlog = mmap.mmap(file.fileno(), 0)
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(backlog))  # Mapped for as long as PyTorch is.
            return backlog
    return bytearray(1)


def import_pytest(execute: Callable[[], None]) -> None:
    """Not by PYTEST_PLUGINS, which would break any pytest of the job that has lost our PYTHONPATH."""
    execute()
    with contextlib.suppress(Exception):  # It may be too old, or another module of that name.
        from . import pytest_plugin

        pytest_plugin.register_in_every_run()
