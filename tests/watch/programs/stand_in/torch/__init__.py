"""Stands in for PyTorch in tests of start-up, records and endings, which then take no seconds each."""

import ctypes
import os
import sys
import time
from unittest.mock import Mock

ctypes.CDLL(os.path.join(os.path.dirname(__file__), "libtorch_python.so"))
time.sleep(0.3)  # Less than the real import takes.

__version__ = "0"
version = Mock(git_version="0")
distributed = Mock(is_available=lambda: False)
compiled_with_cxx11_abi = lambda: True  # noqa: E731
initial_seed = lambda: 0  # noqa: E731
sys.modules.update({f"culprit_watch.{name}": Mock() for name in ("hooks", "names", "refusals")})


def __getattr__(name):
    return Mock()


def idle_host(*_):
    return Mock(rules=list)


def train():
    sys.modules["culprit_watch.records"].write("progress", steps=2)


def fail():
    site = {"file": "train.py", "line": 1}
    incident = {"rule": "non-finite", "cause": site, "symptom": site, "evidence": {"origin": "op"}}
    sys.modules["culprit_watch.records"].write(
        "incident", incident=incident, **sys.modules["culprit_watch.blocks"].test_fields()
    )
