"""A run is clean only if all of it was checked."""

import os
import signal

import pytest
from watching import PYTHON, Running, merge, shell, watch

HEALTHY = """"$PYTHON" -c 'import torch; torch.train()'"""
USE_UP_DESCRIPTORS = """
import os, resource
resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
try:
    while True: os.open(os.devnull, os.O_RDONLY)
except OSError: pass
"""
FILL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, -1))\n"
FREE_DISK = "resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))\n"


def run(code, env, *options):
    """Under a shell that hides how the process ended."""
    return watch(*options, "--", "sh", "-c", '"$PYTHON" -c "$0"; true', "import os, sys, torch\n" + code, env=env)


def why(outcome):
    assert (outcome.status, outcome.report["status"]) == (2, "error"), outcome.err
    return " ".join((outcome.out + outcome.err).split())


@pytest.mark.parametrize(
    "code",
    [
        USE_UP_DESCRIPTORS + "torch.fail()",
        USE_UP_DESCRIPTORS + "os.wait() if os.fork() else torch.fail()",
        FILL_DISK + "torch.fail()\n" + FREE_DISK,
    ],
    ids=["no descriptors", "no descriptors in a fork", "disk full for a while"],
)
def test_a_record_gets_through(stand_in, code):
    outcome = run(code, stand_in)
    assert (outcome.status, outcome.report["environment"].get("unchecked")) == (1, None)


def test_a_record_never_lands_in_the_programs_file(stand_in, tmp_path):
    code = f"os.closerange(3, 99); own = [open({str(tmp_path / 'own')!r}, 'a') for _ in range(9)]; torch.fail()"
    assert (run(code, stand_in).status, (tmp_path / "own").read_text()) == (1, "")


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (FILL_DISK + "torch.fail()", "could not write all its records"),
        ("import shutil; shutil.rmtree(os.environ['CULPRIT_WATCH_DIR'])", "records"),
        ("open(os.environ['CULPRIT_WATCH_DIR'] + '/x.jsonl', 'w').write('?\\n')", "line that cannot be read"),
        ("open(os.environ['CULPRIT_WATCH_DIR'] + '/x.jsonl', 'w').write('{')", "is cut short"),
        ("os.kill(os.getpid(), 9)", "was killed or crashed"),
        ("raise KeyError", "died of KeyError"),
        ("torch.train(); sys.exit(1)", "exited with an error"),
        ("torch.train()\ntry: sys.exit(1)\nfinally: print()", "exited with an error"),
        ("os.wait() if os.fork() else (torch.train(), os.kill(os.getpid(), 9))", "was killed or crashed"),
    ],
)
def test_what_went_unchecked_is_named_even_behind_an_ignored_error(stand_in, tmp_path, code, words):
    assert words in why(run(code, stand_in, "--dir", tmp_path))
    ignored = run("import time; torch.fail(); time.sleep(0.3)\n" + code, stand_in, "--ignore", "non-finite")
    assert words in why(ignored)
    assert not any(tmp_path.iterdir()) or merge(tmp_path).status == 2


def test_a_saved_report_remembers_what_its_error_outranked(stand_in, tmp_path):
    saved = run("torch.fail(); os.kill(os.getpid(), 9)", stand_in)
    assert saved.status == 1
    path = saved.save(tmp_path / "saved.json")
    for options in (["--baseline", path], ["--ignore", "non-finite"], ["--fail-on", "never"]):
        assert "was killed" in why(Running("report", path, *options).finish())


@pytest.mark.parametrize(
    "code",
    [
        "sys.exit(1)",
        "torch.train(); os._exit(0)",
        "torch.train()\ntry: sys.exit(1)\nexcept SystemExit: pass",
        "import threading; torch.train(); threading.Thread(target=sys.exit, args=[1]).start()",
        "import pickle; pickle.dumps((os._exit, sys.exit))",
        "import code; code.InteractiveInterpreter().runsource('1 / 0')",
        "import multiprocessing as mp\nwith mp.Pool(1) as pool: pool.apply(torch.train)",
        "import multiprocessing as mp\nwith mp.get_context('spawn').Pool(1) as pool: pool.apply(torch.train)",
    ],
)
def test_an_ordinary_ending_is_clean(stand_in, code):
    outcome = run(code, stand_in)
    assert outcome.status == 0, outcome.err


@pytest.mark.parametrize("python", ['PYTHONPATH=. "$PYTHON"', '"$PYTHON" -E', '"$PYTHON" -I', 'env -i "$PYTHON"'])
def test_a_process_without_the_hook(stand_in, python):
    code = f"import sys; sys.path.insert(0, {stand_in['STAND_IN']!r}); import torch"
    reason = why(shell(f'{HEALTHY}; {python} -c "{code}" --token=s3cr3t', env=stand_in))
    assert "without culprit's hook" in reason and "s3cr3t" not in reason


def test_a_command_that_sets_pythonpath_with_env_is_watched(stand_in):
    command = ["env", "A=1", "PYTHONPATH=" + stand_in["STAND_IN"], PYTHON, "-c", "import torch; torch.fail()"]
    assert watch("--", *command, env=stand_in).status == 1


def test_ctrl_c_ends_the_wait_for_the_background(stand_in):
    training = """"$PYTHON" -c 'import time, torch; time.sleep(60)'"""
    running = Running("watch", "--", "sh", "-c", f"{training} >/dev/null 2>&1 & echo $!", env=stand_in)
    assert any("waiting for" in line for line in running.process.stderr)
    running.process.send_signal(signal.SIGINT)
    outcome = running.finish()
    os.kill(int(outcome.out), signal.SIGKILL)
    assert (outcome.status, outcome.report["status"]) == (2, "interrupted")


def test_training_in_the_background_is_waited_for(stand_in):
    training = """"$PYTHON" -c 'import time, torch; time.sleep(1); torch.fail()'"""
    assert shell(f"{HEALTHY}; (sleep 1; {training}) >/dev/null 2>&1 &", env=stand_in).status == 1


def test_a_leftover_daemon_is_left_alone(stand_in):
    outcome = shell(f"{HEALTHY}; sleep 60 >/dev/null 2>&1 & echo $!", env=stand_in)
    os.kill(int(outcome.out), signal.SIGKILL)  # Raises unless it still runs.
    assert outcome.status == 0 and "`sleep 60` is still running" in outcome.err


@pytest.mark.parametrize("first", ["pass", "torch.fail()"])
def test_an_interrupted_job_that_exits_politely(stand_in, first):
    code = f"import signal, sys, torch; {first}; signal.signal(15, lambda *_: sys.exit(0)); print(flush=True); input()"
    running = Running("watch", "--ignore", "non-finite", "--", PYTHON, "-c", code, env=stand_in)
    running.process.stdout.readline()
    running.process.terminate()
    running.process.wait(30)
    outcome = running.finish()
    assert (outcome.status, outcome.report["environment"]["exit_status"]) == (2, 0)
    assert "interrupted" in outcome.err
