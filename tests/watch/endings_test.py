"""Errors that end a job without ending its main thread. cases/refusals.py has those that a fork can show."""

import pytest
from watching import PYTHON, marked_line, watch

PROGRAM = "programs/endings.py"


@pytest.mark.parametrize("ending", ["in_a_child", "in_a_pool", "logged"])
def test_the_error_is_found(ending):
    outcome = watch("--", PYTHON, PROGRAM, ending)
    assert [(each["rule"], each["cause"]["line"]) for each in outcome.findings] == [
        ("invalid-op", marked_line(PROGRAM))
    ]
    assert outcome.status == 1
    assert "error[invalid-op]" in outcome.err


@pytest.mark.parametrize(
    ("ending", "status"),
    [("in_a_pool_and_expected", 0), ("logged_and_expected", 0), ("caught_before_another_failure", 2)],
)
def test_an_error_that_the_job_survived_is_no_finding(ending, status):
    outcome = watch("--", PYTHON, PROGRAM, ending)
    assert (outcome.findings, outcome.status) == ([], status), outcome.err
