"""Every program in cases/, on the CPU and on the test device, from a cold start and after healthy steps."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from cases import verdicts
from watching import PYTHON, watch

RUNS = [(device, state) for device in ("cpu", "sim") for state in ("cold", "warm")]


@functools.cache
def start(device, state, *names):
    """A future keeps a failure too, which every case would otherwise meet again in a run of its own."""
    words = ["--", PYTHON, "-m", "cases", *(["--warm"] if state == "warm" else []), *names]
    return ThreadPoolExecutor().submit(watch, *words, env={"CULPRIT_TEST_DEVICE": device})


def run(*arguments):
    return start(*arguments).result()


def cases_of(outcome):
    assert outcome.report["environment"]["exit_status"] == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize(("device", "state", "name"), [(*run, name) for run in RUNS for name in verdicts.names(run[0])])
def test_case(device, state, name):
    outcome = run(device, state)
    problems = verdicts.problems(cases_of(outcome)[name], outcome.findings)
    assert not problems, "\n".join(problems)


@pytest.mark.parametrize(("device", "state"), RUNS)
def test_nothing_else_is_reported(device, state):
    outcome = run(device, state)
    cases = cases_of(outcome)
    assert sorted(cases) == sorted(verdicts.names(device))
    assert verdicts.strays(cases, outcome.findings) == []
    assert "failed to run" not in outcome.err


def test_forked_workers_leave_nothing_unchecked():
    """Among the other cases, their findings would decide the status."""
    outcome = run("sim", "cold", "workers_forked_after_the_model_has_moved")
    assert (outcome.status, outcome.report["status"]) == (0, "clean"), outcome.err
