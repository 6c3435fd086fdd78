"""Names the cause of a failed training run, from inside the process.

with culprit.watch() as report:
    train(model)
print(report.findings)
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from . import _hook
from ._report import Edit, Finding, Fix, Report, Site

__all__ = ["Edit", "Finding", "Fix", "Report", "Site", "watch"]


@contextlib.contextmanager
def watch(*, quiet: bool = False) -> Iterator[Report]:
    """Watches PyTorch inside a `with` block. The report is filled in when the block ends.

    An exception that leaves the block is diagnosed, and goes on its way. Unless `quiet`, a report that is not
    clean is also printed on standard error. Raises OSError at the start if culprit's executable cannot be run.
    """
    report = Report()
    block = _hook.module("blocks").Block("culprit.watch()")
    error = None
    try:
        yield report
    except BaseException as raised:
        error = raised
        raise
    finally:
        block.end(error)
        del error  # Its traceback holds this frame, and with that every tensor of the failed step.
        try:
            report._fill(*block.render())
        except OSError as failure:  # A full disk must not end the program, or hide its own exception.
            report._fail(f"no report could be made: {failure}")
        if not quiet and report.status != "clean":
            print(report.text, end="", file=sys.stderr)


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext culprit`."""
    from . import _cells

    _cells.load(shell)


def unload_ipython_extension(shell: Any) -> None:
    from . import _cells

    _cells.unload(shell)
