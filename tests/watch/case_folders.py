"""The tests that every package of cases gets. Python starts once, and forks for each case."""

import json

import pytest
from cases import verdicts
from watching import HERE, PYTHON, watch


def suite_for(package, **env):
    """The fixture `outcome` and two tests, for a module to keep under their own names."""
    names = [name for path in sorted((HERE / package).glob("*.py")) for name in verdicts.names_in(path)]

    @pytest.fixture(scope="module")
    def outcome():
        done = watch("--", PYTHON, "-m", package, env={"CULPRIT_TEST_DEVICE": "cpu", **env})
        assert done.report["environment"]["exit_status"] == 0, done.err
        return done

    @pytest.mark.parametrize("name", names)
    def test_case(outcome, name):
        problems = verdicts.problems(json.loads(outcome.out)[name], outcome.findings)
        assert not problems, "\n".join(problems)

    def test_nothing_else_is_reported(outcome):
        strays = verdicts.strays(json.loads(outcome.out), outcome.findings)
        assert not strays, strays
        assert "failed to run" not in outcome.err, outcome.err

    return outcome, test_case, test_nothing_else_is_reported
