"""Every config in testdata/ gives the answer that it states. testdata/README.md explains the marks."""

import gzip
import json
import re
from pathlib import Path

import pytest
from conftest import ROOT, culprit, read_report, write_config

TESTDATA = ROOT / "testdata"
BROKEN = sorted(TESTDATA.glob("broken/*.json"))
SILENT = sorted([*TESTDATA.glob("repaired/*.json"), *TESTDATA.glob("healthy/*.json")])
FASHION = TESTDATA / "examples/fashion_mnist.json"
LABELS = Path("/usr/share/datasets/fashion-mnist/train-labels-idx1-ubyte.gz")


def expectation(config):
    return json.loads(re.search(r"// expect: (.*)", config.read_text())[1])


def broken_with(quality):
    return [config for config in BROKEN if expectation(config).get(quality)]


def name_of(config):
    return f"{config.parent.name}/{config.stem}"


def only_finding(command, config, *options):
    expected = expectation(config)
    severity = expected.get("severity", "error")
    culprit(command, config, "--json", "report.json", *options, status=int(severity == "error"))
    (finding,) = read_report()["findings"]
    assert (finding["rule"], finding["severity"]) == (expected["rule"], severity)
    for part in ("cause", "symptom", "evidence"):
        wanted = expected.get(part, {})
        assert {key: finding[part].get(key) for key in wanted} == wanted
    for number, line in enumerate(config.read_text().splitlines(), 1):
        for part in line.partition("  // ")[2].split(", "):
            assert not part or finding[part]["line"] == number, finding[part]
    return finding


@pytest.mark.parametrize("config", BROKEN, ids=name_of)
def test_run_names_the_cause(config):
    assert only_finding("run", config)["message"]
    assert (TESTDATA / "repaired" / config.name).exists()


@pytest.mark.parametrize("config", broken_with("static"), ids=name_of)
def test_check_names_the_cause_without_training(config):
    assert only_finding("check", config)["message"]


@pytest.mark.parametrize("config", broken_with("fixable"), ids=name_of)
def test_a_fix_is_proved(config):
    assert only_finding("run", config, "--verify-fixes")["fixes"][0]["verified"]


@pytest.mark.parametrize("command", ["run", "check"])
@pytest.mark.parametrize("config", SILENT, ids=name_of)
def test_no_false_alarm(config, command):
    culprit(command, config, "--json", "report.json")
    assert read_report()["findings"] == []


@pytest.mark.parametrize("seed", range(8))
def test_a_bias_that_gets_only_rounding_errors_does_not_speak_against_a_fix(seed):
    step = ["optimizer.zero_grad()", "F.mse_loss(model(x), y).backward()", "optimizer.step()"]
    phases = [{"name": "train", "data": "train", "step": step}]
    phases += [{"name": "test", "data": "train", "grad": False, "before": ["model.eval()"], "step": ["model(x)"]}]
    objects = {"model": "Sequential(Linear(3, 2), BatchNorm1d(2))", "optimizer": "SGD(model.parameters(), lr=0.01)"}
    write_config("norm.json", objects=objects, phases=phases, epochs=3, seed=seed)
    culprit("run", "norm.json", "--verify-fixes", "--json", "report.json")
    assert read_report()["findings"][0]["fixes"][0]["verified"]


def test_a_probe_that_is_left_out_does_not_look_passed():
    culprit("run", TESTDATA / "broken/nan_pixel.json", "--probes", "device-assert", "--json", "report.json")
    probes = read_report()["probes"]
    assert probes["device-assert"]["ran"]
    assert not probes["non-finite"]["ran"]


@pytest.mark.skipif(not LABELS.exists(), reason="dataset-fashion-mnist is not installed")
class TestFashionMnist:
    def test_one_epoch_learns(self):
        printed = culprit("run", FASHION, "--threads", "1").stderr  # Other tests are using the other cores.
        assert float(re.search(r"test accuracy ([\d.]+)%", printed)[1]) > 84

    @pytest.mark.parametrize("command", ["run", "check"])
    def test_one_bad_label_is_named(self, command):
        labels = bytearray(gzip.decompress(LABELS.read_bytes()))
        labels[8 + 41234] = 10
        Path("labels.idx").write_bytes(labels)
        Path("config.json").write_text(FASHION.read_text().replace(str(LABELS), "labels.idx"))
        culprit(command, "config.json", "--json", "report.json", status=1)
        evidence = read_report()["findings"][0]["evidence"]
        assert (evidence["sample"], evidence["value"], evidence["offenders"]) == (41234, 10, 1)
