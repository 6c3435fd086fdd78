"""Every program in cases/, with values read at once as on a CPU, and through the journal as on a GPU."""

import json
import re

import pytest
from watching import HERE, PYTHON, watch

SOURCES = [path.read_text() for path in sorted((HERE / "cases").glob("*.py"))]
NAMES = [name for source in SOURCES for name in re.findall(r"^@.*\ndef (\w+)", source, re.MULTILINE)]


@pytest.fixture(scope="module", params=["host", "device"])
def run(request):
    as_device = request.param == "device"
    outcome = watch("--", PYTHON, "-m", "cases", env={"CULPRIT_WATCH_AS_DEVICE": "1"} if as_device else {})
    assert outcome.report["environment"]["exit_status"] == 0, outcome.err
    return outcome, json.loads(outcome.out), as_device


def place(site):
    return [site.get("file"), site.get("line")]


def belongs(finding, case):
    return place(finding["cause"]) in case["lines"][""] or place(finding["symptom"]) in case["lines"][""]


@pytest.mark.parametrize("name", NAMES)
def test_case(run, name):
    outcome, cases, as_device = run
    case = cases[name]
    found = [finding for finding in outcome.findings if belongs(finding, case)]
    if case["rule"] is None:
        assert (case["death"], [finding["message"] for finding in found]) == (None, [])
        return

    assert [(f["rule"], f["severity"]) for f in found] == [(case["rule"], case["severity"])], case["death"]
    finding = found[0]
    assert place(finding["cause"]) in case["lines"]["# cause"], finding["message"]
    if case["lines"]["# symptom"]:
        assert place(finding["symptom"]) in case["lines"]["# symptom"]
    for part, wanted in (("evidence", case["on_device" if as_device else "evidence"]), ("cause", case["cause"])):
        assert {key: finding[part].get(key) for key in wanted} == wanted


def test_nothing_else_is_reported(run):
    outcome, cases, _ = run
    assert sorted(cases) == sorted(NAMES)
    assert [f for f in outcome.findings if not any(belongs(f, case) for case in cases.values())] == []
    assert "failed to run" not in outcome.err
