"""Baselines, `culprit diff` and ignores."""

import json
from pathlib import Path

import pytest
from conftest import BROKEN_STEP, HEALTHY_STEP, culprit, read_report, read_sarif, write_config
from junitparser import JUnitXml


@pytest.fixture
def baseline():
    culprit("run", write_config("a.json", BROKEN_STEP), write_config("b.json"), "--json", "old.json", status=1)
    return ["run", "a.json", "./b.json", "--baseline", "old.json", "--json", "report.json"]


def test_a_known_finding_passes_after_its_line_moved(baseline):
    write_config("a.json", ["unused = 1", *BROKEN_STEP])
    Path("a.json").write_text("// a comment\n" + Path("a.json").read_text().replace("  ", "\t"))
    assert "in baseline[inplace-conflict]" in culprit(*baseline, "--junit", "j.xml", "--sarif", "report.sarif").stdout
    assert read_report()["reports"][0]["findings"][0]["in_baseline"] is True
    assert read_sarif()["results"][0]["baselineState"] == "unchanged"
    assert JUnitXml.fromfile("j.xml").failures == 0


def test_the_same_fault_in_another_config_is_new_and_the_mended_one_is_listed(baseline):
    write_config("a.json", HEALTHY_STEP)
    write_config("b.json", BROKEN_STEP)
    assert "fixed[inplace-conflict]" in culprit(*baseline, status=1).stdout
    mended, broken = read_report()["reports"]
    assert len(mended["fixed"]) == 1
    assert broken["findings"][0]["in_baseline"] is False


def test_diff_shows_what_a_run_with_the_baseline_would(baseline):
    write_config("b.json", BROKEN_STEP)
    shown = culprit(*baseline, status=1).stdout
    assert culprit("diff", "old.json", "report.json", status=1).stdout == shown
    culprit("diff", "report.json", "old.json")


def test_a_curve_that_leaves_the_baseline_is_a_finding():
    culprit("run", write_config("m.json"), "--json", "old.json")
    compare = ["run", "m.json", "--baseline", "old.json", "--json", "report.json", "--loss-tolerance"]
    culprit(*compare, "0")
    write_config("m.json", lr=5)
    culprit(*compare, "1000")
    culprit(*compare, "1e-6", "--sarif", "report.sarif", status=1)
    [finding] = read_report()["findings"]
    assert (finding["rule"], finding["symptom"]["step"]) == ("loss-regression", 1)
    assert read_sarif()["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "m.json"


@pytest.mark.parametrize("text", ["", "[1, 2", "[" * 100000, '{"schema_version": 2}', '{"schema_version": 1}'], ids=len)
def test_a_bad_baseline_replaces_a_stale_report_but_never_itself(text):
    Path("old.json").write_text(text)
    culprit("run", write_config("m.json"), "--baseline", "old.json", "--json", "report.json", status=2)
    assert "not a culprit report" in read_report()["error"]["message"]
    culprit("run", "m.json", "--baseline", "old.json", "--json", "old.json", status=2)
    assert Path("old.json").read_text() == text


@pytest.mark.parametrize(("pointer", "status"), [("/phases/0/step/2", 0), ("/phases", 0), ("/phases/0/step/1", 1)])
def test_ignore_silences_a_rule_at_a_place(pointer, status):
    ignore = [{"rule": "inplace-conflict", "pointer": pointer, "reason": "on purpose"}]
    culprit("run", write_config("m.json", BROKEN_STEP, ignore=ignore), status=status)


def test_an_ignored_finding_stays_visible():
    culprit("run", write_config("m.json", BROKEN_STEP), "--json", "report.json", status=1)
    ignore = [{"fingerprint": read_report()["findings"][0]["fingerprint"], "reason": "on purpose"}]
    write_config("m.json", BROKEN_STEP, ignore=ignore)
    done = culprit("run", "m.json", "--json", "report.json", "--sarif", "report.sarif", "--html", "report.html")
    assert read_report()["findings"] == []
    assert read_report()["ignored"][0]["reason"] == "on purpose"
    assert read_sarif()["results"] == []
    assert "on purpose" in read_sarif()["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
    assert "on purpose" in done.stdout
    assert "on purpose" in Path("report.html").read_text()


def test_a_watched_program_that_failed_is_no_success_once_saved():
    culprit("run", write_config("m.json", BROKEN_STEP), "--json", "report.json", status=1)
    report = read_report()
    report["environment"]["exit_status"] = 1
    Path("saved.json").write_text(json.dumps(report))
    assert "program itself failed" in culprit("report", "saved.json", "--ignore", "inplace-conflict", status=2).stderr


def test_a_misspelt_rule_in_ignore_is_refused():
    config = write_config("m.json", ignore=[{"rule": "inplace-conflicts", "reason": "on purpose"}])
    assert "did you mean `inplace-conflict`?" in culprit("run", config, status=2).stdout
