"""What `watch` adds to a healthy step in steady state, as the test device counts it."""

import json
import subprocess

import pytest
from watching import ENVIRONMENT, HERE, PYTHON, watch

MOST_LAUNCHES, MOST_SCRATCH_BYTES = 20, 16 * 1024


@pytest.fixture(scope="module", params=["resnet", "gpt", "closure"])
def runs(request):
    command = [PYTHON, "programs/steady.py", "sim", request.param]
    with subprocess.Popen(command, cwd=HERE, env=ENVIRONMENT, stdout=subprocess.PIPE) as plain:
        outcome = watch("--", *command)
        assert (outcome.status, outcome.report["status"]) == (0, "clean"), outcome.err
        return json.load(plain.stdout), json.loads(outcome.out)


def added(runs, counter):
    plain, watched = runs
    return [ours[counter] - theirs[counter] for theirs, ours in zip(plain["steps"], watched["steps"])]


def test_launches(runs):
    assert max(added(runs, "launches")) <= MOST_LAUNCHES
    assert min(added(runs, "launches")) > 0, "a step went unchecked"


def test_a_step_waits_once_and_shares_the_programs_own_wait(runs):
    assert {step["waits"] for step in runs[1]["steps"]} == {1}


def test_no_activation_is_read_again(runs):
    sizes = runs[0]["bytes"]
    gradients = sizes["parameters"]
    assert max(added(runs, "bytes_read")) <= sum(sizes.values()) + gradients + MOST_SCRATCH_BYTES


def test_no_activation_is_held(runs):
    plain, watched = runs
    assert watched["peak_bytes"] <= plain["peak_bytes"] + plain["bytes"]["batch"] + MOST_SCRATCH_BYTES


def test_the_weights_are_identical(runs):
    plain, watched = runs
    assert (watched["digest"], watched["hazards"]) == (plain["digest"], 0)
