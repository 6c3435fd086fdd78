"""Tests for pytest to run under culprit. Each is named after what culprit should say of it."""

import math
import os
import unittest
from unittest import mock

import faults
import pytest


@pytest.fixture
def broken_set_up():
    faults.misfit()


@pytest.fixture
def broken_teardown():
    yield
    faults.overwrite()


def test_none_if_healthy():
    faults.train(*faults.make())


@pytest.mark.parametrize("attempt", [1, 2])
def test_train(attempt):
    assert math.isfinite(faults.spoil())


def test_none_if_a_nan_is_expected():
    assert math.isnan(faults.spoil())


def test_none_if_an_error_is_expected():
    with pytest.raises(RuntimeError):
        faults.overwrite()


def test_none_if_it_fails_after_an_expected_error():
    with pytest.raises(RuntimeError):
        faults.overwrite()
    raise AssertionError


def test_none_amid_mocks():
    with (
        mock.patch.dict(os.environ, clear=True),
        mock.patch("builtins.open") as opener,
        mock.patch("time.time") as clock,
    ):
        with pytest.raises(RuntimeError):
            raise RuntimeError
        assert not os.environ and not opener.called and not clock.called


def test_overwrite_if_another_error_is_expected():
    with pytest.raises(KeyError):
        faults.overwrite()


def test_misfit_in_set_up(broken_set_up):
    pass


def test_overwrite_in_teardown(broken_teardown):
    pass


class Case(unittest.TestCase):
    def test_misfit(self):
        with self.assertRaises(RuntimeError):
            faults.overwrite()
        faults.misfit()


@pytest.mark.xfail
def test_none_if_xfail():
    faults.misfit()
