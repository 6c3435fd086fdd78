"""No credential reaches a report, a summary or a log."""

import json
import subprocess
from pathlib import Path

import pytest
from conftest import BROKEN_STEP, culprit, read_report, read_sarif, write_config

SECRET = "s3cr3t"
ASSIGNMENT = f"password = 'é{SECRET}'"


@pytest.fixture(autouse=True)
def github(workspace, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "report.md")


def shown_by(*arguments, status):
    """Everything that the command prints or writes."""
    formats = [f"--{kind}=report.{kind}" for kind in ("json", "sarif", "junit", "html")]
    done = culprit(arguments[0], *formats, *arguments[1:], status=status)
    return done.stdout + done.stderr + "".join(file.read_text() for file in Path().glob("report.*"))


def test_a_source_line_is_masked_and_its_columns_still_hold():
    write_config("m.json", [f"{ASSIGNMENT}; {line}" for line in BROKEN_STEP])
    assert SECRET not in shown_by("run", "m.json", "--verify-fixes", status=1)
    [finding] = read_report()["findings"]
    cause = finding["cause"]
    assert cause["source"][cause["column"] - 1 : cause["end_column"] - 1] == "out *= 2"
    assert finding["fixes"][0]["verified"]
    assert "***" not in json.dumps([finding["fixes"], read_sarif()["results"][0].get("fixes")])

    Path("report.json").rename("base.json")
    write_config("m.json", BROKEN_STEP[:2] + [f"{ASSIGNMENT}; out *= 2"] + BROKEN_STEP[3:])
    assert SECRET not in shown_by("run", "m.json", "--baseline", "base.json", status=0)


def test_a_config_that_is_refused_is_quoted_masked():
    write_config("m.json", [f"{ASSIGNMENT}; ("])
    assert SECRET not in shown_by("run", "m.json", status=2)
    for command in ("fix", "summary", "export"):
        shown = culprit(command, "m.json", status=2).stderr
        assert "password = '***" in shown
        assert SECRET not in shown


@pytest.mark.parametrize("words", [[f"--token={SECRET}"], ["--token", SECRET], [f"https://me:{SECRET}@host/m.json"]])
def test_a_command_line_that_is_refused_is_quoted_masked(words):
    assert SECRET not in culprit("export", write_config("m.json"), *words, status=2).stderr


def test_a_watched_command_is_masked():
    shown = shown_by("watch", "--", "env", f"HF_TOKEN={SECRET}", "true", "--password", f"a {SECRET}", status=2)
    assert SECRET not in shown
    assert read_report()["environment"]["command"] == ["env", "HF_TOKEN=***", "true", "--password", "***"]


def test_a_report_that_was_saved_with_secrets_is_rendered_without():
    report = json.loads(culprit("run", write_config("m.json", BROKEN_STEP), "--json", "-", status=1).stdout)
    command = ["python", "train.py", "--api-key", f"a {SECRET}"]
    report["environment"]["command"], report["subject"] = command, " ".join(command)
    [finding] = report["findings"]
    finding["symptom"]["source"] = finding["evidence"]["error"] = f"get('https://me:{SECRET}@host')"
    report["ignored"] = [{**finding, "reason": f"see https://host/?sig={SECRET}"}]
    Path("old.json").write_text(json.dumps(report))
    assert SECRET not in shown_by("report", "old.json", status=1)
    assert SECRET not in shown_by("run", write_config("m.json"), "--baseline", "old.json", status=0)
    assert len(read_report()["fixed"]) == 1


def test_fix_shows_no_secret_and_keeps_it_in_the_config():
    write_config("m.json", [*BROKEN_STEP[:2], ASSIGNMENT, *BROKEN_STEP[2:]])
    diff = culprit("fix", "m.json", status=1).stdout
    assert SECRET not in diff
    subprocess.run(["patch", "-p0"], input=diff, text=True, check=True)
    culprit("run", "m.json")

    write_config("m.json", [f"{ASSIGNMENT}; {line}" for line in BROKEN_STEP])
    done = culprit("fix", "m.json", "--write")
    assert SECRET not in done.stdout + done.stderr
    assert Path("m.json").read_text().count(SECRET) == len(BROKEN_STEP)
