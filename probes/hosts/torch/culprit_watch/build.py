"""Compiles the C++ adapter against this PyTorch and this Python, once, and loads it."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import torch

from . import records

SOURCES = Path(__file__).parent.parent / "adapter"
TORCH = Path(torch.__file__).parent


class BuildError(Exception):
    """Says why the adapter cannot be built, in words for the user."""


def load_adapter() -> ModuleType:
    ctypes.CDLL(str(rules_library()))  # The adapter asks for it by name.
    name = f"adapter-{fingerprint()}.so"
    library = Path(os.environ.get("CULPRIT_WATCH_PREBUILT", os.environ["CULPRIT_CACHE_DIR"]), name)
    if not is_intact(library):
        library = Path(os.environ["CULPRIT_CACHE_DIR"], name)
        library.parent.mkdir(parents=True, exist_ok=True)
        with open(library.with_suffix(".lock"), "w") as lock:
            with contextlib.suppress(OSError):  # Where there are no locks, each rank builds.
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not is_intact(library):
                compile_adapter(library)
    spec = importlib.util.spec_from_file_location("culprit_adapter", library)
    assert spec is not None and spec.loader is not None
    adapter = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(adapter)
    return adapter


def rules_library() -> Path:
    """The rules come compiled with culprit, once for each of libstdc++'s two kinds of string."""
    abi = "" if torch.compiled_with_cxx11_abi() else "_old_abi"
    return Path(os.environ["CULPRIT_WATCH_LIBRARIES"], f"libculprit_rules{abi}.so")


def seal(content: bytes) -> bytes:
    """A library in the cache ends in its own digest, because loading a damaged one kills the process."""
    return content + hashlib.sha256(content).digest()


def is_intact(library: Path) -> bool:
    try:
        content = library.read_bytes()
    except OSError:
        return False
    return content == seal(content[: -hashlib.sha256().digest_size])


def fingerprint() -> str:
    digest = hashlib.sha256()
    for part in (torch.__version__, torch.version.git_version, sys.version, os.uname().machine, *flags()):
        digest.update(str(part).encode())
    for source in sorted(SOURCES.rglob("*.*")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


def flags() -> list[str]:
    # NDEBUG changes the layout of RecordFunction, and PyTorch's releases define it.
    abi = int(torch.compiled_with_cxx11_abi())
    return ["-DNDEBUG", "-fPIC", "-fno-plt", "-fvisibility=hidden", "-w", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]


def compile_adapter(library: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if shutil.which(compiler[0]) is None:
        raise BuildError(f"no C++ compiler: {compiler[0]} was not found. Install g++, or set CXX")
    python_headers = Path(sysconfig.get_path("include"))
    if not (python_headers / "Python.h").exists():
        raise BuildError(f"{python_headers} has no Python.h. Install this Python's headers (python3-dev)")
    records.write("building", torch=str(torch.__version__))

    # conda keeps PyTorch's headers and libraries under the environment's prefix, which is a venv's base.
    folders = (TORCH, Path(sys.prefix), Path(sys.base_prefix))
    common = [*compiler, *flags(), f"-I{python_headers}", *(f"-I{folder / 'include'}" for folder in folders)]
    links = [*(f"-L{folder / 'lib'}" for folder in folders), "-ltorch_python", "-ltorch_cpu", "-lc10"]
    links.append(str(rules_library()))
    log = library.with_suffix(".log")
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        # PyTorch's headers take most of the time, so they are read once for each of two halves, side by side.
        # What is in a subfolder does little for each op, and the loops over values ask for -O3 themselves.
        halves = {"-O1": sorted(SOURCES.glob("*.cpp")), "-O0": sorted(SOURCES.glob("*/*.cpp"))}
        commands = [[*common, "-O1", f"-iquote{SOURCES}", "-x", "c", "-c", str(SOURCES / "frames.c"), "-o", "frames.o"]]
        for level, sources in halves.items():
            Path(scratch, f"half{level}.cpp").write_bytes(
                b"".join(b'#include "%b"\n' % bytes(source.relative_to(SOURCES)) for source in sources)
            )
            files = ["-c", f"half{level}.cpp", "-o", f"half{level}.o"]
            commands.append([*common, level, "-std=c++20", f"-iquote{SOURCES}", *files])
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda command: run(command, scratch, log), commands))
        objects = [*(f"half{level}.o" for level in halves), "frames.o"]
        run([*common, "-shared", *objects, "-o", "adapter.so", *links], scratch, log)
        built = Path(scratch, "adapter.so")
        built.write_bytes(seal(built.read_bytes()))
        built.replace(library)


def run(command: list[str], folder: str, log: Path) -> None:
    env = {**os.environ, "TMPDIR": folder}
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode != 0:
        log.write_bytes(os.fsencode(shlex.join(command)) + b"\n" + done.stderr)
        raise BuildError(f"the adapter does not compile against PyTorch {torch.__version__}; see {log}")
