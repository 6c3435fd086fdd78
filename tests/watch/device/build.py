"""Compiles the device against the running PyTorch, once."""

import fcntl
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import torch

SOURCES = Path(__file__).parent
TORCH = Path(torch.__file__).parent
# NDEBUG, as in PyTorch's releases, decides the layout of RecordFunction.
FLAGS = ["-std=c++20", "-O0", "-DNDEBUG", "-fPIC", "-shared", "-fvisibility=hidden", "-Wall"]


def library() -> Path:
    digest = hashlib.sha256(f"{torch.__version__} {torch.version.git_version} {FLAGS}".encode())
    for source in sorted([*SOURCES.glob("*.h"), *SOURCES.glob("*.cpp")]):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("CULPRIT_CACHE_DIR", Path.home() / ".cache/culprit"))
    cache.mkdir(parents=True, exist_ok=True)
    path = cache / f"sim-{digest.hexdigest()[:16]}.so"
    with open(path.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            unfinished = path.with_suffix(".part")
            compile_to(unfinished)
            unfinished.replace(path)
    return path


def compile_to(path: Path) -> None:
    # PyTorch's headers take most of the time, so they are read once for all files.
    unit = "".join(f'#include "{source}"\n' for source in sorted(SOURCES.glob("*.cpp")))
    abi = f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"
    inputs = ["-isystem", str(TORCH / "include"), "-x", "c++", "-", f"-L{TORCH / 'lib'}", "-ltorch_cpu", "-lc10"]
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    subprocess.run([*compiler, *FLAGS, abi, *inputs, "-o", str(path)], input=unit, text=True, check=True)
