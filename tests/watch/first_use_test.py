"""`culprit doctor --python`, and what is remembered of a compile that failed."""

import subprocess

import pytest
from watching import ENVIRONMENT, EXECUTABLE, PYTHON, watch


def doctor(python, env=None):
    command = [EXECUTABLE, "doctor", "--python", python]
    return subprocess.run(command, env={**ENVIRONMENT, **(env or {})}, capture_output=True, text=True, check=False)


def launch(env):
    outcome = watch("--", PYTHON, "-c", "import torch", env=env)
    return outcome.status, "compiling the adapter" in outcome.err


@pytest.fixture
def with_compiler(stand_in, tmp_path):
    def variables(script):
        (tmp_path / "c++").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "c++").chmod(0o755)
        return {**stand_in, "CXX": str(tmp_path / "c++"), "CULPRIT_CACHE_DIR": str(tmp_path / "cache")}

    return variables


def test_a_real_interpreter_can_be_watched():
    done = doctor(PYTHON)
    assert done.returncode == 0 and "It can be watched" in done.stdout, done
    assert ENVIRONMENT["CULPRIT_CACHE_DIR"] in done.stdout


def test_what_the_doctor_has_compiled_needs_no_compiler(stand_in, tmp_path):
    env = {**stand_in, "CULPRIT_CACHE_DIR": str(tmp_path)}
    assert "Install g++, or set CXX" in doctor(PYTHON, {**env, "CXX": "absent"}).stdout
    assert "compiling the adapter" in doctor(PYTHON, env).stderr
    assert launch({**env, "CXX": "absent"}) == (0, False)


def test_why_an_interpreter_cannot_be_watched(tmp_path):
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", tmp_path], check=True)
    for python, reason in [(tmp_path / "bin/python", "no PyTorch"), ("absent", "absent"), ("false", "status 1")]:
        done = doctor(python)
        assert done.returncode == 2 and reason in done.stdout.partition("It cannot be watched: ")[2]


def test_a_failed_compile_waits_for_the_doctor_or_another_compiler(with_compiler, stand_in):
    env = with_compiler("echo 'fatal error: span: No such file or directory\ncompilation terminated.' >&2; exit 1")
    assert [launch(env), launch(env)] == [(2, True), (2, False)]
    done = doctor(PYTHON, env)
    assert done.returncode == 2 and "compiling the adapter" in done.stderr and "does not compile" in done.stdout
    assert launch(with_compiler(f'exec {stand_in["CXX"]} "$@"')) == (0, True)


def test_a_mishap_is_no_lasting_failure(with_compiler):
    env = with_compiler('eval "$ENDING"')
    for ending in (
        "kill -9 $$",
        "echo 'c++: fatal error: Killed signal terminated program cc1plus' >&2; exit 1",
        "echo 'fatal error: error writing to x.s: No space left on device' >&2; exit 1",
        "exit 1",
    ):
        assert launch({**env, "ENDING": ending}) == (2, True)


def test_the_doctor_replaces_an_adapter_that_does_not_load(with_compiler, stand_in):
    env = with_compiler('while [ "$1" != -o ]; do shift; done; echo nonsense > "$2"')
    assert "culprit doctor --python" in watch("--", PYTHON, "-c", "import torch", env=env).err
    env["CXX"] = stand_in["CXX"]
    doctor(PYTHON, env)
    assert launch(env) == (0, False)
