"""Compiles the C++ adapter against this PyTorch and this Python, once, and loads it."""

from __future__ import annotations

import contextlib
import ctypes
import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import ModuleType

import torch

from . import records, settings

SOURCES = Path(__file__).parent.parent / "adapter"
PYTHON_HEADERS = Path(sysconfig.get_path("include"))
# conda keeps PyTorch's headers and libraries under the environment's prefix, which is a venv's base.
PREFIXES = (Path(torch.__file__).parent, Path(sys.prefix), Path(sys.base_prefix))

# What a compiler says when the machine failed it, and not the code.
MISHAPS = re.compile(
    rb"\bKilled\b|signal terminated|(with|due to) signal|No space left|quota exceeded|limit exceeded|File too large"
    rb"|out of memory|memory exhausted|Cannot allocate memory|temporarily unavailable|Too many open|Input/output error"
)
RARE_COLLECTIONS = "--param=ggc-min-expand=400"  # GCC spends a tenth of its time on its own garbage. Clang ignores it.
SEARCH_PATHS = ("PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_LIBRARY_PATH")
SECONDS_BEFORE_RETRY = 24 * 3600  # For a cause that circumstances() does not see.


class BuildError(Exception):
    """Says why the adapter cannot be built, in words for the user."""


class CompileError(BuildError):
    """The compiler has refused the code, and would do so again."""


def load_adapter() -> ModuleType:
    ctypes.CDLL(str(rules_library()))  # The adapter asks for it by name.
    name = f"adapter-{fingerprint()}.so"
    tries_again = "CULPRIT_WATCH_RETRY" in os.environ  # As `culprit doctor` does.
    library = Path(settings.variables["CULPRIT_CACHE_DIR"], name)
    for built in (Path(settings.variables.get("CULPRIT_WATCH_PREBUILT", library.parent), name), library):
        if is_intact(built):
            try:
                return load(built)
            except BuildError:
                if not tries_again:
                    raise
    library.parent.mkdir(parents=True, exist_ok=True)
    with open(library.with_suffix(".lock"), "w") as lock:
        with contextlib.suppress(OSError):  # Where there are no locks, each rank builds.
            fcntl.flock(lock, fcntl.LOCK_EX)
        if tries_again:
            library.with_suffix(".failed").unlink(missing_ok=True)
        if tries_again or not is_intact(library):
            compile_unless_hopeless(library)
    return load(library)


def load(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location("culprit_adapter", library)
    assert spec is not None and spec.loader is not None
    try:
        adapter = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(adapter)
    except ImportError as error:
        raise BuildError(f"the adapter does not load: {error}. {how_to_retry()}") from error
    return adapter


def how_to_retry() -> str:
    return f"Set CXX to another C++20 compiler, or mend this one, and run `culprit doctor --python {sys.executable}`"


def rules_library() -> Path:
    """The rules come compiled with culprit, once for each of libstdc++'s two kinds of string."""
    abi = "" if torch.compiled_with_cxx11_abi() else "_old_abi"
    return Path(settings.variables["CULPRIT_WATCH_LIBRARIES"], f"libculprit_rules{abi}.so")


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
    # Without the second, its headers declare all of its operators.
    macros = ["-DNDEBUG", "-DAT_PER_OPERATOR_HEADERS", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]
    return [*macros, "-fPIC", "-fno-plt", "-fvisibility=hidden", "-w"]


def find_compiler() -> list[str]:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(compiler[0]) is None:
        raise BuildError(f"no C++ compiler: {compiler[0]} was not found. Install g++, or set CXX")
    if not (PYTHON_HEADERS / "Python.h").exists():
        raise BuildError(f"{PYTHON_HEADERS} has no Python.h. Install this Python's headers (python3-dev)")
    return compiler


def circumstances(compiler: list[str]) -> str:
    """Changes when the cause of a failed compile may have gone: with the compiler, or with what it can find."""
    programs = map(Path, filter(None, map(shutil.which, [*compiler, "as", "ld"])))
    folders = [folder / part for folder in (*PREFIXES, Path("/usr")) for part in ("include", "lib")]
    files = [*programs, *folders, PYTHON_HEADERS, rules_library()]
    changed_at = [(os.path.realpath(file), os.stat(file).st_mtime_ns) for file in files if os.path.exists(file)]
    facts = (compiler, changed_at, [os.environ.get(name) for name in SEARCH_PATHS])
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def compile_unless_hopeless(library: Path) -> None:
    """A compile that fails takes as long as one that works, so a failure is remembered."""
    compiler = find_compiler()
    failure, now = library.with_suffix(".failed"), circumstances(compiler).encode()
    with contextlib.suppress(OSError):
        if failure.read_bytes() == now and time.time() - failure.stat().st_mtime < SECONDS_BEFORE_RETRY:
            raise refusal(library.with_suffix(".log"))
    try:
        compile_adapter(compiler, library)
    except CompileError:
        failure.write_bytes(now)
        raise


def refusal(log: Path) -> CompileError:
    return CompileError(
        f"the adapter does not compile against PyTorch {torch.__version__}; see {log}. {how_to_retry()}"
    )


def compile_adapter(compiler: list[str], library: Path) -> None:
    records.write("building", torch=str(torch.__version__))
    if not settings.is_supervised:
        print(f"culprit: compiling the adapter for PyTorch {torch.__version__}, only this once", file=sys.stderr)
    common = [*compiler, *flags(), f"-I{PYTHON_HEADERS}", *(f"-I{folder / 'include'}" for folder in PREFIXES)]
    links = [*(f"-L{folder / 'lib'}" for folder in PREFIXES), "-ltorch_python", "-ltorch_cpu", "-lc10"]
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
            commands.append([*common, level, "-std=c++20", RARE_COLLECTIONS, f"-iquote{SOURCES}", *files])
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda command: run(command, scratch, log), commands))
        objects = [*(f"half{level}.o" for level in halves), "frames.o"]
        run([*common, "-shared", *objects, "-o", "adapter.so", *links], scratch, log)
        built = Path(scratch, "adapter.so")
        built.write_bytes(seal(built.read_bytes()))
        built.replace(library)


def run(command: list[str], folder: str, log: Path) -> None:
    env = {**os.environ, "TMPDIR": folder, "LC_ALL": "C"}
    done = subprocess.run(command, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode == 0:
        return
    log.write_bytes(os.fsencode(shlex.join(command)) + b"\n" + done.stderr)
    was_signalled = not 0 < done.returncode <= 128
    if was_signalled or MISHAPS.search(done.stderr):
        raise BuildError(f"the compiler was killed, or ran short of memory or disk space; see {log}")
    raise refusal(log)
