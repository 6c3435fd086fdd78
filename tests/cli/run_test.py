"""Exit statuses, streams, signals and files of `culprit run` and `culprit check`."""

import json
import os
import pty
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BROKEN_STEP, EXECUTABLE, HEALTHY_STEP, WARNED_STEP, culprit, read_report, write_config

FOREVER = ["--epochs", "1000000000"]


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize(
    ("step", "fail_on", "status", "outcome"),
    [
        (HEALTHY_STEP, "warning", 0, "clean"),
        (WARNED_STEP, "error", 0, "findings"),
        (WARNED_STEP, "warning", 1, "findings"),
        (BROKEN_STEP, "error", 1, "findings"),
        (BROKEN_STEP, "never", 0, "findings"),
        (["loss = ("], "never", 2, "error"),
    ],
)
def test_exit_status_and_report_agree(command, step, fail_on, status, outcome):
    culprit(command, write_config("m.json", step), "--fail-on", fail_on, "--json", "report.json", status=status)
    assert read_report()["status"] == outcome


def test_text_makes_way_for_a_report_on_stdout():
    config = write_config("m.json", BROKEN_STEP)
    assert "error[inplace-conflict]" in culprit("run", config, status=1).stdout
    done = culprit("run", config, "--json", "-", status=1)
    assert json.loads(done.stdout)["findings"][0]["rule"] == "inplace-conflict"
    assert "error[inplace-conflict]" in done.stderr


def test_a_bad_config_is_shown_at_its_line_and_passes_no_probe():
    done = culprit("run", write_config("m.json", epoch=2), "--json", "report.json", status=2)
    assert '"epoch": 2' in done.stdout
    assert "did you mean `epochs`?" in done.stdout
    assert not any(probe["ran"] for probe in read_report()["probes"].values())


def test_one_bad_config_does_not_stop_the_others():
    configs = [write_config("a.json", BROKEN_STEP), "missing.json", write_config("c.json")]
    culprit("run", *configs, "--json", "report.json", status=2)
    assert [each["status"] for each in read_report()["reports"]] == ["findings", "error", "clean"]


def test_each_report_has_the_command_for_its_own_config():
    configs = [write_config("a.json"), write_config("b.json")]
    culprit("check", "--steps", "1", *configs, "--json", "report.json")
    commands = [each["environment"]["command"][1:] for each in read_report()["reports"]]
    assert commands == [["check", "--steps", "1", config, "--json", "report.json"] for config in configs]


def test_many_findings_cost_in_proportion():
    def cost(count):
        write_config("m.json", [f"loss{i} = F.mse_loss(model(x)[:, :1], y[:, 0])" for i in range(count)])
        before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
        culprit("check", "m.json", "--json", "report.json", "--sarif", "report.sarif", "--html", "report.html")
        seconds = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before
        findings = json.loads(Path("report.json").read_text())["findings"]
        assert len(findings) == count
        assert findings[0]["fixes"][0]["edits"]
        return seconds, Path("report.json").stat().st_size

    (few_seconds, few_bytes), (seconds, size) = cost(50), cost(400)
    assert seconds < 16 * few_seconds + 0.5
    assert size < 10 * few_bytes


def test_a_probe_that_is_off_is_reported_as_not_checked():
    done = culprit("run", write_config("m.json", WARNED_STEP), "--probes", "non-finite", "--json", "report.json")
    report = read_report()
    assert report["findings"] == []
    assert [name for name, probe in report["probes"].items() if probe["ran"]] == ["non-finite"]
    assert "not checked" in done.stdout


def test_steps_epochs_and_seed():
    def losses(*flags):
        culprit("run", write_config("m.json"), "--json", "report.json", *flags)
        return read_report()["curves"]["train"]["loss"]

    assert len(losses("--epochs", "3")) == 12
    assert losses("--steps", "2") == losses()[:2]
    assert losses("--seed", "1") != losses()


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--steps", "0"], "from 1"),
        (["--threads", "2x"], "whole number"),
        (["--jsno", "r.json"], "did you mean `--json`?"),
        (["--probes", "non-finit"], "did you mean `non-finite`?"),
        (["--ignore", "nonfinite@a.py"], "did you mean `non-finite`?"),
        (["--loss-tolerance", "0.1"], "needs a --baseline"),
        (["--loss-tolerance", "nan"], "takes a number"),
        (["--baseline", "m.json"], "not a culprit report"),
        (["--json", "no/folder/r.json"], "cannot write"),
        (["--html", "."], "Is a directory"),
        (["--json", "r", "--sarif", "./r"], "both write"),
        (["--json", "-", "--junit", "-"], "both write"),
    ],
)
def test_bad_flags_are_refused_before_the_run(flags, complaint):
    done = culprit("run", write_config("m.json"), *FOREVER, *flags, status=2)
    assert complaint in done.stdout + done.stderr


@pytest.mark.parametrize("target", ["a.json", "b.json"])
def test_a_report_never_overwrites_a_config(target):
    before = Path(write_config(target)).read_text()
    culprit("run", "--json", target, write_config("b.json"), status=2)
    assert Path(target).read_text() == before


def test_a_full_disk_leaves_the_old_report():
    culprit("check", write_config("m.json"), "--json", "report.json")
    old = Path("report.json").read_text()
    done = culprit(
        *["run", write_config("m.json"), "--json", "report.json"],
        status=2,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
    )
    assert "cannot write report.json" in done.stderr
    assert Path("report.json").read_text() == old
    assert sorted(os.listdir()) == ["m.json", "report.json"]


def test_a_reader_that_left_costs_no_report():
    reader, writer = os.pipe()
    os.close(reader)
    command = [EXECUTABLE, "run", write_config("m.json", BROKEN_STEP), "--json", "report.json"]
    assert subprocess.run(command, stdout=writer, check=False).returncode == 1
    assert read_report()["status"] == "findings"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_a_report_of_what_ran(number):
    config = write_config("m.json", [*HEALTHY_STEP, "if epoch == 1 and step == 0: print('under way')"])
    command = [EXECUTABLE, "run", config, write_config("next.json"), *FOREVER, "--json", "report.json"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "under way\n" in process.stderr
        process.send_signal(number)
        assert process.wait(60) == 2
    first, second = read_report()["reports"]
    assert first["status"] == second["status"] == "interrupted"
    assert first["steps_completed"] >= 4


@pytest.mark.parametrize(("no_color", "colored"), [("", True), ("1", False)])
def test_a_terminal_gets_progress_and_colour(monkeypatch, no_color, colored):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    ours, theirs = pty.openpty()
    screen = b""
    with subprocess.Popen([EXECUTABLE, "run", write_config("m.json"), *FOREVER], stdout=theirs, stderr=theirs) as run:
        os.close(theirs)
        while b"loss" not in screen:
            screen += os.read(ours, 4096)
        run.send_signal(signal.SIGINT)
        while b"so far" not in screen:
            screen += os.read(ours, 4096)
    assert b"train epoch" in screen
    assert (b"\x1b[0m" in screen) == colored
