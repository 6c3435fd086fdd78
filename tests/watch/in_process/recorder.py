"""A plugin for pytest, which keeps what each test's reports show and hold."""

import json
import os

shown = {}


def pytest_runtest_logreport(report):
    entry = shown.setdefault(report.nodeid, {"text": "", "findings": []})
    entry["text"] += report.longreprtext
    entry["findings"] += getattr(report, "culprit", {"findings": []})["findings"]


def pytest_terminal_summary():
    with open(os.environ["SHOWN"], "w") as file:
        json.dump(shown, file)
