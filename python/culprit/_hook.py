"""Loads the hook of `culprit watch`, which the executable carries, into this process."""

from __future__ import annotations

import atexit
import importlib.metadata
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from types import ModuleType

PACKAGE = "culprit_watch"
lock = threading.Lock()


def module(name: str) -> ModuleType:
    """One of probes/hosts/torch/culprit_watch. Raises OSError if the executable cannot be run."""
    with lock:
        if PACKAGE not in sys.modules:  # Else it is loaded already, perhaps by `culprit watch`.
            load()
    return importlib.import_module(f"{PACKAGE}.{name}")


def load() -> None:
    folder = private_folder()
    done = subprocess.run([executable(), "hook", folder / "hook"], capture_output=True, check=False)
    if done.returncode != 0:
        raise OSError(f"culprit cannot watch: {done.stderr.decode(errors='replace').strip()}")
    variables = dict(os.fsdecode(entry).split("=", 1) for entry in done.stdout.split(b"\0") if entry)

    spec = importlib.util.spec_from_file_location(PACKAGE, folder / "hook" / PACKAGE / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])
    importlib.import_module(f"{PACKAGE}.observing").serve({**variables, "CULPRIT_WATCH_DIR": str(folder)})


def private_folder() -> Path:
    folder, owner = Path(tempfile.mkdtemp(prefix="culprit-")), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # And not a fork.
            shutil.rmtree(folder, ignore_errors=True)

    return folder


def executable() -> str:
    """The one that was installed with this module, since a kernel's PATH often lacks its environment's bin/."""
    site_packages = Path(__file__).parent.parent
    for distribution in importlib.metadata.distributions(name="culprit", path=[str(site_packages)]):
        for file in distribution.files or ():
            if file.match("bin/culprit") and (site_packages / file).exists():
                return str(site_packages / file)
    if found := shutil.which("culprit"):
        return found
    raise FileNotFoundError("the `culprit` executable is neither installed with this module nor on the PATH")
