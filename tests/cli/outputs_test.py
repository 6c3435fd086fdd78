"""What an output may replace."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BROKEN_STEP, EXECUTABLE, HEALTHY_STEP, culprit, read_report, write_config

WRITERS = {
    **{kind: ["run", "m.json", f"--{kind}"] for kind in ("json", "sarif", "junit", "html", "trace")},
    "export": ["export", "m.json", "--output"],
    "init": ["init"],
}
NOT_OURS = [
    "a,b\n1,2\n",
    "import torch\n",
    "\n",
    '{"schema_version": 1, "reports": [3], "findings": []}',
    '{"version": "2.1.0", "runs": [{"tool": {"driver": {"name": "ruff"}}}]}',
    '<?xml version="1.0"?>\n<testsuites name="pytest" tests="1"/>',
    "<!DOCTYPE html>\n<title>culprit: my notes</title>",
    '{"traceEvents": []}',
    '{"schema_version": "driver", "a": ' + "[" * 100000,
]


@pytest.fixture(autouse=True)
def config(workspace):
    write_config("m.json")


@pytest.mark.parametrize("kind", WRITERS)
def test_an_output_replaces_only_an_empty_file_or_its_own_kind(kind):
    for name, writer in WRITERS.items():
        Path(name).touch()
        culprit(*writer, name)
    culprit(*WRITERS[kind], kind)
    for text in [*NOT_OURS, Path("m.json").read_text(), *(Path(name).read_text() for name in WRITERS if name != kind)]:
        Path("mine").write_text(text)
        done = culprit(*WRITERS[kind], "mine", status=2)
        assert "will not overwrite mine" in done.stderr
        assert done.stdout == ""
        assert Path("mine").read_text() == text


def test_an_export_that_was_edited_is_kept():
    script = Path("train.py")
    script.write_text('# The training run of "m.json", written by `culprit export`.\nimport torch\n')
    culprit("export", "m.json", "--output", script)
    edited = script.read_text().replace("lr=0.1", "lr=0.2")
    script.write_text(edited)
    assert "not an unedited exported script" in culprit("export", "m.json", "--output", script, status=2).stderr
    assert script.read_text() == edited


def test_a_report_on_several_configs_is_still_one_after_jq():
    culprit("run", "m.json", write_config("b.json"), "--json", "report.json")
    Path("report.json").write_text(json.dumps(read_report(), sort_keys=True))
    culprit("run", "m.json", "--json", "report.json")
    assert read_report()["subject"] == "m.json"


@pytest.mark.parametrize("kind", WRITERS)
def test_streams_are_written_to(kind):
    culprit(*WRITERS[kind], "/dev/null")
    with open("log", "a") as log:
        print("earlier", file=log, flush=True)
        subprocess.run([EXECUTABLE, *WRITERS[kind], "/dev/stdout"], stdout=log, check=True)
    earlier, added = Path("log").read_text().split("\n", 1)
    assert earlier == "earlier"
    assert added


def test_a_link_is_judged_by_its_target_and_kept():
    Path("link").symlink_to("report.json")
    culprit("run", "m.json", "--json", "link")
    assert read_report()["status"] == "clean"
    assert Path("link").is_symlink()
    culprit("run", "m.json", "--html", "link", status=2)


def test_watch_spares_its_script_and_what_the_script_writes():
    script = "open('results.json', 'w').write('mine')"
    Path("train.py").write_text(script)
    culprit("watch", "--json", "train.py", "--", sys.executable, "train.py", status=2)
    assert Path("train.py").read_text() == script
    assert not Path("results.json").exists()
    culprit("watch", "--json", "results.json", "--", sys.executable, "train.py", status=2)
    assert Path("results.json").read_text() == "mine"


@pytest.fixture
def renew():
    culprit("run", "m.json", "--json", "base.json")
    return ["--baseline", "base.json", "--json", "./base.json"]


@pytest.mark.parametrize(
    "failing",
    [["run", "m.json", "missing.json"], ["check", "m.json", "--ignore", "nothing"], ["watch", "false"]],
    ids=" ".join,
)
def test_a_run_that_could_not_diagnose_leaves_its_baseline(renew, failing):
    before = Path("base.json").read_text()
    assert "not renewed" in culprit(*failing, *renew, "--junit", "junit.xml", status=2).stderr
    assert Path("base.json").read_text() == before
    assert "<error" in Path("junit.xml").read_text()


def test_an_interrupted_run_leaves_its_baseline(renew):
    before = Path("base.json").read_text()
    write_config("m.json", [*HEALTHY_STEP, "if epoch == 0 and step == 0: print('under way')"], epochs=10**9)
    with subprocess.Popen([EXECUTABLE, "run", "m.json", *renew], stderr=subprocess.PIPE, text=True) as process:
        assert "under way\n" in process.stderr
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 2
    assert Path("base.json").read_text() == before


def test_a_run_that_ends_renews_its_baseline(renew):
    culprit("run", write_config("m.json", BROKEN_STEP), *renew, status=1)
    culprit("run", "m.json", *renew)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_fix_keeps_the_owner_the_mode_and_links(link):
    config = Path(write_config("m.json", BROKEN_STEP))
    config.chmod(0o640)
    if os.geteuid() == 0:
        os.chown(config, 1234, 5678)
    link("m.json", "link.json")
    before = config.stat()
    culprit("fix", "link.json", "--write")
    after = config.stat()
    assert (after.st_uid, after.st_gid, after.st_mode) == (before.st_uid, before.st_gid, before.st_mode)
    assert config.samefile("link.json")
    culprit("run", config)
