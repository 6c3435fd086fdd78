"""The curves of a watched program, and their comparison with a baseline's."""

import copy
import json
import math

import pytest
from watching import PYTHON, Running, merge, watch


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("records")


@pytest.fixture(scope="module")
def on_cpu(folder):
    return watch("--dir", folder, "--", PYTHON, "programs/loops.py", "cpu", env={"CULPRIT_WATCH_LEARNING": "1"})


def numbers(values):
    return [value if math.isfinite(value) else math.nan for value in map(float, values)]


def assert_has_its_curves(outcome):
    measured, report = json.loads(outcome.out), outcome.report
    phases = ["train", *(f"train_{number}" for number in range(2, len(measured) + 1))]
    assert list(report["curves"]) == phases
    for phase, curves in zip(phases, measured):
        recorded = {**report["curves"][phase], "gradient_norm": report["gradient_norms"][phase]}
        for name, values in curves.items():
            assert numbers(recorded[name]) == pytest.approx(numbers(values), 1e-5, 1e-6, nan_ok=True), (phase, name)


def test_each_kind_of_loop_has_the_curves_that_it_measures_itself(on_cpu):
    assert (on_cpu.status, on_cpu.findings) == (0, []), on_cpu.err
    assert_has_its_curves(on_cpu)
    assert on_cpu.report["steps_completed"] == 7 * 6 - 1  # A GradScaler skips one.
    assert min(on_cpu.report["curves"]["train"]["memory_bytes"]) > 50e6


@pytest.mark.usefixtures("on_cpu")
def test_what_learns_has_a_gradient_and_is_changed(folder):
    records = [json.loads(line) for file in folder.glob("*/torch-*.jsonl") for line in file.read_text().splitlines()]
    names = [name for record in records if record["record"] == "learning" for name in record["parameters"]]
    assert len(names) == 7 * 4
    assert {name.partition(".")[2] for name in names} == {"0.weight", "0.bias", "2.weight", "2.bias"}


def test_curves_come_from_a_device_and_outlive_a_kill():
    outcome = watch("--", PYTHON, "programs/loops.py", "sim", "--killed")
    assert outcome.report["environment"]["signal"] == 9, outcome.err
    assert_has_its_curves(outcome)


def diff(tmp_path, old, new):
    for name, report in (("old", old), ("new", new)):
        (tmp_path / name).write_text(json.dumps(report))
    return Running("diff", tmp_path / "old", tmp_path / "new", "--loss-tolerance", "0.05").finish()


def test_only_the_loss_is_held_to_the_baseline(on_cpu, tmp_path):
    new = copy.deepcopy(on_cpu.report)
    new["curves"]["train_2"]["memory_bytes"][1] *= 2
    new["curves"]["train_2"]["learning_rate"][1] *= 2
    assert diff(tmp_path, on_cpu.report, new).status == 0
    new["curves"]["train_2"]["loss"][4] *= 1.1
    outcome = diff(tmp_path, on_cpu.report, new)
    [finding] = outcome.findings
    assert (outcome.status, finding["rule"]) == (1, "loss-regression")
    assert (finding["symptom"]["phase"], finding["evidence"]["step"]) == ("train_2", 4)


def test_a_missing_loss_is_no_pass(on_cpu, tmp_path):
    without = {**on_cpu.report, "curves": {}}
    for old, new, words in ((without, on_cpu.report, "the baseline has none"), (on_cpu.report, without, "this run")):
        outcome = diff(tmp_path, old, new)
        assert (outcome.status, outcome.report["status"]) == (2, "error")
        assert words in outcome.report["error"]["message"]


def test_a_long_run_is_thinned_and_the_lowest_rank_with_a_loss_stands_for_all(tmp_path):
    def record(rank, **values):
        points = [
            {"series": 0, "step": step, **{name: step * by for name, by in values.items()}} for step in range(25_000)
        ]
        return json.dumps({"record": "curves", "pid": rank + 1, "rank": rank, "points": points}) + "\n"

    (tmp_path / "launch").mkdir()
    (tmp_path / "launch/all.jsonl").write_text(record(2, loss=2) + record(0, learning_rate=1) + record(1, loss=1))
    report = merge(tmp_path).report
    assert report["curves"] == {"train": {"loss": list(range(0, 25_000, 4))}}
    assert report["thinned"] == {"curves": {"train": {"loss": 4}}}
