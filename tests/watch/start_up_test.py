"""The hook, the cache and the folders: they cost the job nothing and tell nobody its secrets."""

import os
import subprocess
from pathlib import Path

import pytest
from watching import PYTHON, shell, watch

IMPORT = ["--", PYTHON, "-c", "import torch"]


def compiles(env, command=IMPORT):
    outcome = watch(*command, env=env)
    assert outcome.status == 0, outcome.err
    return "compiling the adapter" in outcome.err


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 4], lambda data: b"", bytes.swapcase])
def test_a_damaged_adapter_is_rebuilt(stand_in, tmp_path, damage):
    env = {**stand_in, "CULPRIT_CACHE_DIR": str(tmp_path)}
    assert compiles(env)
    (library,) = tmp_path.glob("*.so")
    library.write_bytes(damage(library.read_bytes()))
    assert [compiles(env), compiles(env)] == [True, False]


def test_a_venv_compiles_against_its_base(stand_in, tmp_path):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", tmp_path], check=True)
    python = tmp_path / "bin/python"
    base = subprocess.check_output([python, "-c", "import sys; print(sys.base_prefix)"], text=True).strip()
    assert compiles({**stand_in, "CULPRIT_CACHE_DIR": str(tmp_path)}, ["--", python, "-c", "import torch"])
    words = Path(stand_in["STAND_IN"], "compiler.log").read_text().splitlines()[-1].split()
    assert f"-I{base}/include" in words and f"-L{base}/lib" in words


def test_a_home_that_cannot_be_written_to(stand_in, tmp_path):
    env = {**stand_in, "CULPRIT_CACHE_DIR": "", "XDG_CACHE_HOME": "", "HOME": "/proc", "TMPDIR": str(tmp_path)}
    assert [compiles(env), compiles(env)] == [True, False]
    (cache,) = tmp_path.iterdir()
    assert cache.stat().st_mode & 0o777 == 0o700


def test_a_missing_tmpdir(stand_in, tmp_path):
    assert compiles({**stand_in, "CULPRIT_CACHE_DIR": str(tmp_path), "TMPDIR": str(tmp_path / "missing")})


@pytest.mark.parametrize("has_own", [False, True])
def test_imports_give_what_they_would_without_us(tmp_path, has_own):
    if has_own:
        (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    code = """
import importlib
importlib.invalidate_caches()
for name in ("sitecustomize", "adapter"):
    try: print(importlib.import_module(name))
    except ImportError as error: print(error)"""
    env = {"PYTHONPATH": str(tmp_path)}
    plain = subprocess.check_output([PYTHON, "-c", code], text=True, env={**os.environ, **env})
    outcome = watch("--", PYTHON, "-c", code, env=env)
    assert outcome.out == plain and "sitecustomize" not in outcome.err.split("error:")[0]


def test_folders_are_private_and_the_umask_is_the_jobs(stand_in, tmp_path):
    script = """"$PYTHON" -c 'import torch'; umask; stat -c %a "${PYTHONPATH%%:*}" """
    old = os.umask(0)
    try:
        outcome = shell(script, "--dir", tmp_path / "records", "--save-repro", tmp_path / "repro", env=stand_in)
    finally:
        os.umask(old)
    assert outcome.out.split() == ["0000", "700"]
    assert {(path.is_dir(), path.stat().st_mode & 0o777) for path in tmp_path.rglob("*")} == {
        (True, 0o700),
        (False, 0o600),
    }


@pytest.mark.parametrize("start", [["env"], []])
def test_the_command_is_recorded_without_its_secrets(stand_in, tmp_path, start):
    outcome = watch("--dir", tmp_path, "--", *start, "HF_TOKEN=s3cr3t", *IMPORT[1:], "--token=s3cr3t", env=stand_in)
    records = "".join(path.read_text() for path in tmp_path.rglob("*.jsonl"))
    assert "HF_TOKEN" in records and "s3cr3t" not in records + outcome.err + str(outcome.report)
