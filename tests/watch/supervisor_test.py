"""What needs no PyTorch: streams, signals, runs that cannot be watched, and the driver's assert lines."""

import os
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


COUNT_SIGNALS = """
import os, signal, time
received = []
signal.signal(signal.SIGTERM, lambda *_: received.append(1))
if os.fork() == 0: os.setsid()
os.write(1, b"ready\\n")
while not received: time.sleep(0.01)
time.sleep(0.5)
os.write(1, b"%d" % len(received))"""


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_sigterm_reaches_each_process_once(send):
    running = Running("watch", "--", "sh", "-c", '"$0" -c "$1"; true', PYTHON, COUNT_SIGNALS, start_new_session=True)
    assert [running.process.stdout.readline() for _ in range(2)] == ["ready\n"] * 2
    send(running.process.pid, signal.SIGTERM)
    outcome = running.finish()
    assert (outcome.out, outcome.report["status"]) == ("11", "interrupted")


def test_a_hangup_under_nohup_interrupts_nothing(stand_in):
    code = "import os, time, torch; os.kill(os.getppid(), 1); time.sleep(0.3)"
    nohup = {"preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)}
    assert Running("watch", "--", PYTHON, "-c", code, env=stand_in, **nohup).finish().status == 0


@pytest.mark.parametrize("fold", ["always", "never"])
def test_the_job_outlives_culprit(stand_in, tmp_path, fold):
    code = "import sys, torch; sys.stderr.write('x' * 300_000); print('culprit_watch.records' in sys.modules)"
    script = 'echo ready; read _; "$PYTHON" -c "$0"'
    env = {**stand_in, "TMPDIR": str(tmp_path)}
    running = Running("watch", "--fold-asserts", fold, "--", "sh", "-c", script, code, env=env)
    running.process.stdout.readline()
    running.process.kill()
    running.process.wait()
    assert running.process.communicate("\n", timeout=60) == ("True\n", "x" * 300_000)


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
