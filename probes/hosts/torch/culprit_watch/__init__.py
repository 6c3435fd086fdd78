"""The Python half of the PyTorch adapter of `culprit watch`."""

from __future__ import annotations

import os
import platform
import site
import sys
import sysconfig
from typing import Any

import torch

from . import build, hooks, lifetime, names, records


def attach(backlog: Any) -> None:
    """Starts watching this process, or records why it cannot be done."""
    if lifetime.is_launcher():
        return
    records.log.backlog = backlog
    try:
        lifetime.watch()
        adapter = build.load_adapter()
        framework = [os.path.dirname(torch.__file__), os.path.dirname(os.path.dirname(__file__))]
        libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
        libraries += [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
        host = adapter.Host(
            records,
            names,
            [folder + os.sep for folder in framework],
            [folder + os.sep for folder in libraries],
            torch.nn.Module,
            "CULPRIT_WATCH_REPRO" in os.environ,
        )
        hooks.install(host)
        host.observe()
        records.write("attached", torch=str(torch.__version__), python=platform.python_version(), rules=host.rules())
    except Exception as error:
        records.write("unattached", reason=str(error) or repr(error))
