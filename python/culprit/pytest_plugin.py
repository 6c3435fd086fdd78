"""Gives pytest its `--culprit`. Every run of pytest loads this, so the rest waits for that flag."""

from __future__ import annotations

import pytest

from . import _hook


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--culprit", action="store_true", help="watch PyTorch, and name the cause of each failing test")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("culprit"):
        try:
            plugin = _hook.module("pytest_plugin")
        except OSError as error:
            raise pytest.UsageError(f"--culprit: {error}") from error
        plugin.register(config.pluginmanager)
