"""`culprit fix -- COMMAND`. Most cases take the stand-in for PyTorch, since each starts a program three times."""

import json
import shutil
import signal
import socket
import subprocess
import time

import pytest
from watching import ENVIRONMENT, EXECUTABLE, HERE, PYTHON, checked

FAULT = """\
import os, sys, time
from leaf import Leaf, learn
leaf = x = Leaf()
x += 1  # shift
hidden = x
"""
CAN_ISOLATE = subprocess.run(["unshare", "-Urmn", "true"], capture_output=True, check=False).returncode == 0
needs_namespaces = pytest.mark.skipif(not CAN_ISOLATE, reason="this machine allows no namespaces")
ISOLATION = [] if CAN_ISOLATE else ["--isolate", "none"]


class Project:
    def __init__(self, folder, env):
        self.folder, self.env = folder, {**ENVIRONMENT, "TMPDIR": str(folder.parent / "tmp"), **env}
        self.folder.mkdir()
        (folder.parent / "tmp").mkdir()
        self.script = folder / "train.py"
        shutil.copy(HERE / "programs/leaf.py", folder)

    def start(self, *options, command=(PYTHON, "train.py"), under=()):
        words = [*under, EXECUTABLE, "fix", "--json", "../report.json", *options, "--", *command]
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen(words, cwd=self.folder, env=self.env, text=True, start_new_session=True, **pipes)

    def fix(self, source, *options, **how):
        self.script.write_bytes(source.encode())
        process = self.start(*ISOLATION, *options, **how)
        self.out, self.err = process.communicate(timeout=600)
        return process.returncode

    def verified(self):
        findings = checked(json.loads((self.folder.parent / "report.json").read_text()))["findings"]
        return [fix for finding in findings for fix in finding["fixes"] if fix["verified"]]


@pytest.fixture
def project(tmp_path, stand_in):
    return Project(tmp_path / "project", stand_in)


def test_the_diff_is_alone_on_standard_output_and_patch_takes_it(project):
    assert project.fix(FAULT + "print('trained')\n") == 1
    assert project.script.read_text().startswith(FAULT)
    assert project.err.count("trained\n") == 1
    assert "rerun 2 of at most" in project.err
    assert len(project.verified()) == 1
    subprocess.run(["patch", "-p0"], input=project.out, text=True, cwd=project.folder, check=True)
    assert "x = x + 1  # shift\n" in project.script.read_text()


def test_write_mends_the_same_fault_in_a_second_place_and_keeps_line_ends(project):
    again = "if not leaf.was_written:\n    y = Leaf()\n    y += 2\n    hidden = y\n"
    assert project.fix((FAULT + again).replace("\n", "\r\n"), "--write") == 0
    mended = (FAULT + again).replace("x += 1", "x = x + 1").replace("y += 2", "y = y + 2")
    assert project.script.read_bytes() == mended.replace("\n", "\r\n").encode()


def test_the_same_line_in_a_second_place_is_mended_too(project):
    again = "if not leaf.was_written:\n    x = Leaf()\n    x += 1  # shift\n    hidden = x\n"
    assert project.fix(FAULT + again, "--write") == 0
    assert project.script.read_text() == (FAULT + again).replace("x += 1", "x = x + 1")


def test_the_editor_runs_once_and_a_script_needs_no_dashes(project, tmp_path):
    """The job names a wrapper as its interpreter, which counts the runs of the editor."""
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\necho run >> {tmp_path}/editor.log\nexec {PYTHON} "$@"\n')
    python.chmod(0o755)
    project.script.write_text(f"import sys\nsys.executable = '{python}'\n{FAULT}time.sleep(0.3)\n")
    words = [EXECUTABLE, "fix", "--isolate", "none", PYTHON, "train.py"]
    done = subprocess.run(words, cwd=project.folder, env=project.env, capture_output=True, text=True, check=False)
    assert "+x = x + 1" in done.stdout, done.stderr
    assert (tmp_path / "editor.log").read_text() == "run\n"


def test_a_script_without_its_interpreter_is_told_so(project):
    assert project.fix(FAULT, command=("train.py",)) == 2
    assert "`-- python train.py`" in project.err


@needs_namespaces
def test_reruns_change_no_file_and_reach_no_tracker(project, tmp_path):
    (tmp_path / "old.ckpt").write_text("old")
    with socket.create_server(("127.0.0.1", 0)) as tracker:
        source = f"""
import socket, subprocess
open("log.txt", "a").write("ran\\n")
subprocess.run("echo ran >> ../shell.txt", shell=True, check=True)
if not leaf.was_written:
    assert os.environ["WANDB_MODE"] == "disabled"
    assert socket.socket().connect_ex({tracker.getsockname()}) != 0
    os.remove("../old.ckpt")
    open("new.ckpt", "w").close()
"""
        assert project.fix(FAULT + source) == 1
    assert project.verified(), project.err
    assert [(tmp_path / name).read_text() for name in ("project/log.txt", "shell.txt", "old.ckpt")] == [
        "ran\n",
        "ran\n",
        "old",
    ]
    assert not (project.folder / "new.ckpt").exists()
    assert list((tmp_path / "tmp").iterdir()) == []


@needs_namespaces
def test_without_namespaces_it_refuses_before_the_first_run(project):
    forbid = 'echo 0 > /proc/sys/user/max_mnt_namespaces && exec "$@"'  # Only within its own user namespace.
    under = ("unshare", "-Ur", "sh", "-c", forbid, "sh")
    source = FAULT + "open('log.txt', 'a').write('ran')\n"
    assert project.fix(source, under=under) == 2
    assert "--isolate none" in project.err
    assert not (project.folder / "log.txt").exists()
    assert project.fix(source, "--isolate", "none", under=under) == 1
    assert project.verified()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import os\nif os.path.exists('done'): raise SystemExit\nopen('done', 'w')\n" + FAULT, "did not show"),
        (FAULT + "learn('net.head.weight', *['net.body.weight'] * leaf.was_written)\n", "`net.body.weight` no longer"),
        (FAULT + "assert leaf.was_written, 'broken by the edit'\n", "broken by the edit"),
    ],
)
def test_an_edit_that_is_not_proved_is_not_written(project, source, reason):
    assert project.fix(source, "--write") == 1
    assert reason in project.err
    assert (project.out, project.verified(), project.script.read_text()) == ("", [], source)


def test_ctrl_c_in_a_trial_leaves_the_source(project, tmp_path):
    source = FAULT + "time.sleep(0 if leaf.was_written else 600)\n"
    project.script.write_text(source)
    process = project.start("--write", *ISOLATION)
    next(line for line in process.stderr if "rerun 2" in line)
    time.sleep(0.5)
    process.send_signal(signal.SIGINT)
    assert "nothing was changed" in process.communicate(timeout=20)[1]
    assert (process.returncode, project.script.read_text()) == (2, source)
    assert list((tmp_path / "tmp").iterdir()) == []


MODEL = """\
import torch


def loss_of(model, x):
    hidden = model(x).sigmoid()
    hidden *= 2  # Stretch it.
    return (hidden - 1.5).square().mean()
"""

ENDLESS = """\
import torch
from model import loss_of

torch.distributed.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
while True:
    optimizer.zero_grad()
    loss_of(model, torch.randn(8, 4)).backward()
    optimizer.step()
"""


def test_an_imported_module_of_an_endless_job_under_torchrun(tmp_path):
    project = Project(tmp_path / "project", {})
    (project.folder / "model.py").write_text(MODEL)
    command = (PYTHON, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2", "train.py")
    assert project.fix(ENDLESS, "--write", command=command) == 0, project.err
    assert (project.folder / "model.py").read_text() == MODEL.replace("hidden *= 2", "hidden = hidden * 2")
    assert project.script.read_text() == ENDLESS
