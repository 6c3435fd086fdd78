"""Every program in library_cases/. Python starts once, and forks for each."""

import json

import pytest
from cases import verdicts
from watching import HERE, PYTHON, watch

NAMES = [name for path in sorted((HERE / "library_cases").glob("*.py")) for name in verdicts.names_in(path)]


@pytest.fixture(scope="module")
def outcome():
    done = watch("--", PYTHON, "-m", "library_cases", env={"HF_HUB_OFFLINE": "1", "CULPRIT_TEST_DEVICE": "cpu"})
    assert done.report["environment"]["exit_status"] == 0, done.err
    return done


@pytest.mark.parametrize("name", NAMES)
def test_case(outcome, name):
    problems = verdicts.problems(json.loads(outcome.out)[name], outcome.findings)
    assert not problems, "\n".join(problems)


def test_nothing_else_is_reported(outcome):
    assert verdicts.strays(json.loads(outcome.out), outcome.findings) == []
    assert "failed to run" not in outcome.err


@pytest.mark.parametrize(
    ("topic", "words"),
    [
        ("classes", "num_labels="),
        ("tokens", "resize_token_embeddings"),
        ("positions", "truncation=True"),
        ("ignored-labels", "-100"),
        ("checkpointing", "use_reentrant"),
        ("frozen", "is_trainable=True"),
    ],
)
def test_the_first_advice_is_in_the_librarys_terms(outcome, topic, words):
    finding = next(each for each in outcome.findings if each["evidence"].get("topic") == topic)
    assert words in finding["fixes"][0]["description"]
