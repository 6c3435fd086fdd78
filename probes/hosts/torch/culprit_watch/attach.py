"""Attaches the adapter to a process that has imported torch."""

from __future__ import annotations

import os
import platform
import sys
from typing import Any

import torch

from . import blocks, build, hooks, lifetime, names, places, records, seeds, settings, step_limit


def attach(backlog: Any) -> Any:
    """Starts watching this process and gives the host, or records why it cannot be done."""
    if lifetime.is_launcher():
        return None
    records.log.backlog = backlog
    try:
        if settings.is_supervised:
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
        blocks.attachment = records.write(
            "attached",
            torch=str(torch.__version__),
            python=platform.python_version(),
            executable=sys.executable,
            cwd=working_folder(),
            rules=host.rules(),
        )
    except Exception as error:
        blocks.attachment = records.write("unattached", reason=str(error) or repr(error))
        return None
    return host


def working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It has been removed.
        return None
