"""The Python half of the PyTorch adapter of `culprit watch`."""

from __future__ import annotations

import os
import platform
import site
import sys
import sysconfig

import torch

from . import build, hooks, names, records


def attach() -> None:
    """Starts watching this process, or records why it cannot be done. It never raises."""
    if is_launcher():
        return
    try:
        adapter = build.load_adapter()
        framework = [os.path.dirname(torch.__file__), os.path.dirname(os.path.dirname(__file__))]
        libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
        libraries += [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
        hooks.install(adapter)
        adapter.attach(
            records,
            names,
            [folder + os.sep for folder in framework],
            [folder + os.sep for folder in libraries],
            "CULPRIT_WATCH_REPRO" in os.environ,
            "CULPRIT_WATCH_AS_DEVICE" in os.environ,
        )
        records.write("attached", torch=str(torch.__version__), python=platform.python_version())
    except Exception as error:
        records.write("unattached", reason=str(error) or repr(error))


def is_launcher() -> bool:
    """torchrun imports torch but trains nothing, so watching it says nothing about the job."""
    command = getattr(sys, "orig_argv", [])
    module = command[command.index("-m") + 1] if sys.argv[:1] == ["-m"] and "-m" in command else ""
    is_script = os.path.basename(sys.argv[0] if sys.argv else "") == "torchrun"
    return is_script or module in ("torch.distributed.run", "torch.distributed.launch")
