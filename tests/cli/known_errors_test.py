"""An ignored or baselined error does not end the run, so it cannot hide what follows."""

import pytest
from conftest import HEALTHY_STEP, culprit, read_report, write_config

COUNT = "count += 1"
KNOWN = {
    "inplace-conflict": "if count == 1: model(x).sigmoid().mul_(2).sum().backward()",
    "device-assert": "if count == 1: F.cross_entropy(model(x), torch.full((4,), 7))",
    "invalid-op": "if count == 1: x @ x",
    "no-grad-path": "if count == 1: model(x).detach().sum().backward()",
    "non-finite": "if count == 1: (model(x) - 99).sqrt().sum().backward(); optimizer.step()",
}
LATER = "if count == 3: model.weight.mul_(2)"


def config_with(*lines):
    phase = {"name": "train", "data": "train", "before": ["count = 0"], "step": [COUNT, *lines, *HEALTHY_STEP]}
    return write_config("m.json", phases=[phase])


@pytest.mark.parametrize("rule", KNOWN)
def test_an_ignored_error_hides_no_later_one(rule):
    culprit("run", config_with(KNOWN[rule], LATER), "--ignore", rule, "--json", "report.json", status=1)
    report = read_report()
    assert [finding["rule"] for finding in report["ignored"]] == [rule]
    assert [(finding["rule"], finding["cause"]["step"]) for finding in report["findings"]] == [("leaf-inplace", 2)]


@pytest.mark.parametrize("rule", KNOWN)
def test_a_baselined_error_hides_no_later_one(rule):
    culprit("run", config_with(KNOWN[rule]), "--json", "old.json", status=1)
    culprit("run", config_with(KNOWN[rule], LATER), "--baseline", "old.json", "--json", "report.json", status=1)
    assert {f["rule"]: f["in_baseline"] for f in read_report()["findings"]} == {rule: True, "leaf-inplace": False}


def test_the_report_says_what_a_known_error_left_unchecked():
    culprit("run", config_with("if count < 3: x @ x"), "--ignore", "invalid-op", "--json", "report.json")
    report = read_report()
    assert report["steps_completed"] == 4
    assert ["ended 2 steps" in entry["message"] for entry in report["undecided"]] == [True]


def test_an_ignored_nan_hides_no_nan_from_elsewhere():
    later = "if count == 3: optimizer.zero_grad(); (model(x) - 99).log().sum().backward(); optimizer.step()"
    ignore = "non-finite@/phases/0/step/1"
    culprit("run", config_with(KNOWN["non-finite"], later), "--ignore", ignore, "--json", "report.json", status=1)
    assert [finding["cause"]["op"] for finding in read_report()["findings"]] == ["log"]
