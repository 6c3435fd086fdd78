"""Every program in library_cases/."""

import pytest
from case_folders import suite_for

outcome, test_case, test_nothing_else_is_reported = suite_for("library_cases", HF_HUB_OFFLINE="1")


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
