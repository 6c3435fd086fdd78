"""Makes a block of each test, and adds the findings of one that fails to pytest's report of that failure."""

from __future__ import annotations

import contextlib
import json
import sys
import unittest
from collections.abc import Generator, Iterator
from typing import Any

import pytest

from . import blocks, observing

NAME = "culprit-blocks"


def register(manager: pytest.PytestPluginManager) -> None:
    if not manager.has_plugin(NAME) and not manager.is_blocked("culprit"):
        manager.register(Plugin(), NAME)


def register_in_every_run() -> None:
    original = pytest.PytestPluginManager.consider_env

    def consider_env(self: pytest.PytestPluginManager) -> None:
        original(self)
        register(self)

    pytest.PytestPluginManager.consider_env = consider_env  # type: ignore[method-assign]


class Plugin:
    def __init__(self) -> None:
        self.block: blocks.Block | None = None
        self.failed: list[blocks.Block] = []  # Of the latest attempt at a test.
        self.gaps: set[str] = set()

    def pytest_configure(self, config: pytest.Config) -> None:
        observing.hold()  # Between tests too, since a cause may lie in a module or in a fixture that they share.
        config.add_cleanup(observing.release)
        patches = pytest.MonkeyPatch()
        config.add_cleanup(patches.undo)
        for expectation in (pytest.raises(Exception), unittest.TestCase().assertRaises(Exception)):
            self.excuse_errors_in(type(expectation), patches)

    def excuse_errors_in(self, context: Any, patches: pytest.MonkeyPatch) -> None:
        """An error that a test has asked for is not why it fails later on."""
        enter, leave = context.__enter__, context.__exit__
        inner: dict[int, blocks.Block] = {}

        def enter_block(expectation: Any) -> Any:
            if self.block is not None and observing.host is not None:
                with self.guard():
                    inner[id(expectation)] = blocks.Block(self.block.subject, is_test=True)
            return enter(expectation)

        def leave_block(expectation: Any, kind: Any, error: BaseException | None, traceback: Any) -> Any:
            was_expected = False
            try:
                was_expected = leave(expectation, kind, error, traceback)
                return was_expected
            finally:
                if block := inner.pop(id(expectation), None):
                    with self.guard():
                        block.end(error, has_passed=bool(was_expected))

        patches.setattr(context, "__enter__", enter_block)
        patches.setattr(context, "__exit__", leave_block)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, None]:
        self.failed.clear()
        self.begin_block(item)
        yield

    # The outermost, which sees what xfail has made of the outcome.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        if call.excinfo is not None:
            hide_our_frames()
        report = (yield).get_result()
        if self.block is None or (report.passed and call.when != "teardown"):
            return
        block, self.block = self.block, None
        if report.failed:
            self.failed.append(block)
        with self.guard():
            block.end(call.excinfo.value if call.excinfo else None, has_passed=not report.failed)
            if reason := blocks.why_unwatched():
                self.gaps.add(f"PyTorch was not watched: {reason}")
            elif report.failed and (news := block.news()):
                add_section(report, news)
        if self.gaps:
            report.culprit_gaps = sorted(self.gaps)
        if call.when != "teardown":  # More subtests may follow, and the teardown does.
            self.begin_block(item)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.gaps.update(getattr(report, "culprit_gaps", ()))  # Under xdist, those of another process.
        if str(report.outcome) == "rerun":  # By pytest-rerunfailures, which counts only the last attempt.
            with self.guard():
                for block in self.failed:
                    block.give_outcome(has_passed=True)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for gap in sorted(self.gaps):
            terminalreporter.write_line(f"culprit: {gap}", red=True)

    def pytest_sessionfinish(self) -> None:
        self.abandon_block()

    def begin_block(self, item: pytest.Item) -> None:
        self.abandon_block()
        with self.guard():
            self.block = blocks.Block(item.nodeid, is_test=True)

    def abandon_block(self) -> None:
        """Of a test that was interrupted."""
        if self.block is not None:
            block, self.block = self.block, None
            with self.guard():
                block.end()

    @contextlib.contextmanager
    def guard(self) -> Iterator[None]:
        """A test may have replaced anything that we call, and must run as it would without us."""
        try:
            yield
        except Exception as error:
            self.gaps.add(f"some tests went unchecked, because of {type(error).__name__}: {error}")


def hide_our_frames() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{__package__}."):
            vars(module)["__tracebackhide__"] = True


def add_section(report: Any, rendering: blocks.Rendering) -> None:
    report.culprit = json.loads(rendering.json)
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("culprit", rendering.text.rstrip())
    else:
        report.sections.append(("culprit", rendering.text.rstrip()))
