"""The Python half of the PyTorch adapter of `culprit watch`."""

from __future__ import annotations

import os
import platform
import sys
from typing import Any

import torch

from . import build, hooks, lifetime, names, places, records, seeds, step_limit


def attach(backlog: Any) -> None:
    """Starts watching this process, or records why it cannot be done."""
    if lifetime.is_launcher():
        return
    records.log.backlog = backlog
    try:
        lifetime.watch()
        seeds.record_or_repeat()
        adapter = build.load_adapter()
        host = adapter.Host(
            records,
            names,
            places.FRAMEWORK,
            places.LIBRARIES,
            torch.nn.Module,
            "CULPRIT_WATCH_REPRO" in os.environ,
        )
        hooks.install(host)
        step_limit.install(host)
        host.observe()
        records.write(
            "attached",
            torch=str(torch.__version__),
            python=platform.python_version(),
            executable=sys.executable,
            cwd=working_folder(),
            rules=host.rules(),
        )
    except Exception as error:
        records.write("unattached", reason=str(error) or repr(error))


def working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It has been removed.
        return None
