"""Attaches the adapter to a process that has imported torch."""

from __future__ import annotations

import os
import platform
import sys
from types import FunctionType
from typing import Any

import torch

from . import blocks, build, hooks, lifetime, names, places, records, seeds, settings, step_limit


def attach(backlog: Any, is_late: bool) -> Any:
    """Starts watching this process and gives the host, or records why it cannot be done.

    It `is_late` if the program has had the use of torch already.
    """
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
        if is_late:
            hook_imported_names()
            host.resume()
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


def hook_imported_names() -> None:
    """A `from torch.nn.utils import clip_grad_norm_` that ran before we attached has bound the bare function."""
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in ("torch", __package__):
            continue
        for name, value in names.vars_of(module).items():
            if type(value) is FunctionType and str(value.__module__).startswith("torch."):
                hooked = names.vars_of(sys.modules.get(value.__module__)).get(value.__name__)
                if type(hooked) is FunctionType and vars(hooked).get("__wrapped__") is value:
                    vars(module)[name] = hooked


def working_folder() -> str | None:
    try:
        return os.getcwd()
    except OSError:  # It has been removed.
        return None
