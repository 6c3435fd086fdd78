"""`watch` on an exported config finds what `run` finds in the config: the same rule, cause and evidence."""

import json
import re

import pytest
from watching import ROOT, run_and_watch

FOLDERS = ("broken", "repaired", "healthy")
CONFIGS = [config for folder in FOLDERS for config in sorted(ROOT.glob(f"testdata/{folder}/*.json"))]

# A script has no names for these.
CONFIG_ONLY = {"split", "column"}
# These hold random numbers, which are not the same in PyTorch, or take a replay.
MEASURED = {"operands", "layers", "growth", "preview", "smallest", "largest", "values"}
# These hold places in the code, or what only the adapter measures.
MEASURED |= {"made_at", "made_from", "scalar", "usage", "lines", "bytes_per_step"}
# A config tells how long its epochs are, and an export has no DataLoader to show it.
MEASURED |= {"updates", "batches"}

JUDGED_SOONER = (
    {"position", "rate", "peak_rate"},
    "a config tells how many epochs it has, so its schedule is judged sooner",
)

# What differs, and why. "findings" means that `watch` has none.
DIFFERENCES = {
    "broken/ddp_broadcast_between_forwards": (
        {"findings"},
        "the config behaves as PyTorch 2.4, and since 2.12 this is no fault",
    ),
    "broken/scale_lost_on_replicas": ({"findings"}, "DataParallel makes no replicas on a CPU"),
    "broken/cosine_stepped_by_batch": JUDGED_SOONER,
    "broken/part_of_a_sequence_stepped_by_batch": JUDGED_SOONER,
    "broken/one_cycle_too_short": ({"rate"}, "the two cosines differ in their last bit"),
    "broken/tanh_into_bce": ({"value", "sample", "offenders_in_batch"}, "they depend on the random weights"),
    "broken/forward_under_no_grad": (
        {"code", "module"},
        "no op shows `with no_grad()`, and TorchScript compiles that class, so it cannot be hooked",
    ),
    "broken/labels_blended_by_mixup": ({"reason"}, "PyTorch has reworded this error since 2.4"),
    "broken/nan_pixel": ({"harm", "tensor"}, "the engine scans buffers after the step, so it meets the output first"),
}


def name_of(config):
    return f"{config.parent.name}/{config.stem}"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_and_watch(CONFIGS, tmp_path_factory.mktemp("exports"))


def is_same_code(in_config, in_script):
    section, name = in_config["pointer"].split("/")[1:3]
    code, line = (
        json.loads(re.findall(r'"(?:\\.|[^"])*"', in_config["source"])[-1]).strip(),
        in_script["source"].strip(),
    )
    if section == "data":  # The line that makes the column, or the one that takes a batch from it.
        return code in line or "column[rows]" in line
    if section == "objects":  # Its constructor, or its call in the standard loop.
        return name in line
    return code in line if "/layers/" in in_config["pointer"] else code == line


def facts(finding):
    evidence = {key: value for key, value in finding["evidence"].items() if key not in CONFIG_ONLY | MEASURED}
    evidence.get("layer", {}).pop("site", None)
    return {
        "rule": finding["rule"],
        "severity": finding["severity"],
        "module": finding["cause"].get("module"),
        **evidence,
    }


def differences(ours, theirs):
    if len(ours) != len(theirs):
        return {"extra findings" if theirs else "findings": (ours, theirs)}
    found = {}
    for one, other in zip(ours, theirs):
        first, second = facts(one), facts(other)
        found |= {key: (first.get(key), second.get(key)) for key in first | second if first.get(key) != second.get(key)}
        if not is_same_code(one["cause"], other["cause"]):
            found["code"] = (one["cause"]["source"], other["cause"]["source"])
    return found


@pytest.mark.parametrize("config", CONFIGS, ids=name_of)
def test_watch_agrees_with_run(results, config):
    found = differences(results[config]["run"], results[config]["watch"])
    expected, _reason = DIFFERENCES.get(name_of(config), (set(), ""))
    assert set(found) == expected, found
