"""What needs no PyTorch: streams, signals, runs that cannot be watched, and the driver's assert lines."""

import signal

import pytest
from watching import EXECUTABLE, PYTHON, Running, watch

ASSERT_LINE = "Loss.cu:250: nll_loss: block: [0,0,0], thread: [%d,0,0] Assertion `t < n_classes` failed."
FAKE_CUDA_PROGRAM = EXECUTABLE.parents[1] / "tests/fake_trap_program"


def test_streams_pass_through_and_an_unwatched_run_is_not_clean():
    outcome = Running("watch", "--", "sh", "-c", "cat; echo aside >&2; exit 7").finish("given\n")
    assert (outcome.status, outcome.out, outcome.report["status"]) == (2, "given\n", "error")
    assert outcome.err.startswith("aside\n")
    assert outcome.report["environment"]["exit_status"] == 7
    assert not any(probe["ran"] for probe in outcome.report["probes"].values())


@pytest.mark.parametrize("flags", [["-I"], ["-u", "-E"], ["-uS"]])
def test_isolated_python_is_named(flags):
    outcome = watch("--", PYTHON, *flags, "-c", "pass")
    assert outcome.status == 2
    assert f"`python -{flags[-1][-1]}` skips" in outcome.err


def test_a_missing_program():
    outcome = watch("--", "./no-such-program")
    assert outcome.status == 2
    assert "cannot run ./no-such-program: No such file" in outcome.err


def test_the_users_own_sitecustomize_still_runs(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('theirs')")
    assert watch("--", PYTHON, "-c", "pass", env={"PYTHONPATH": str(tmp_path)}).out == "theirs\n"


@pytest.mark.parametrize("sent", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_signals_reach_the_program(sent):
    code = f"""
import signal, sys, time
signal.signal({sent:d}, lambda *_: sys.exit(42))
print("ready", flush=True)
time.sleep(600)"""
    running = Running("watch", "--", PYTHON, "-c", code)
    assert running.process.stdout.readline() == "ready\n"
    running.process.send_signal(sent)
    outcome = running.finish()
    assert (outcome.status, outcome.report["environment"]["exit_status"]) == (2, 42)
    assert (outcome.report["status"] == "interrupted") == (sent != signal.SIGUSR1)


def test_thousands_of_assert_lines_become_one_finding():
    code = f"""
import sys
sys.stderr.write("before\\n" + "".join({ASSERT_LINE!r} % (i + 3) + "\\n" for i in range(5000)) + "unfinished")"""
    outcome = watch("--fold-asserts", "always", "--", PYTHON, "-c", code)
    (finding,) = outcome.findings
    assert (finding["evidence"]["threads"], finding["evidence"]["thread"]) == (5000, [3, 0, 0])
    assert outcome.status == 1
    assert "before\n" in outcome.err and "unfinished" in outcome.err and "thread: [3," not in outcome.err


@pytest.mark.skipif(not FAKE_CUDA_PROGRAM.exists(), reason="built without CUPTI")
def test_the_injection_library_names_the_kernel():
    assert watch("--", FAKE_CUDA_PROGRAM, "harmless").status == 0
    outcome = watch("--fold-asserts", "always", "--", FAKE_CUDA_PROGRAM, "harmless", "fail")
    (finding,) = outcome.findings
    assert finding["cause"]["kernel"] and finding["evidence"]["threads"] > 0
    assert (outcome.status, outcome.report["probes"]["cupti"]) == (1, {"ran": True})
