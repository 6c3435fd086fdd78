"""Makes a block of each of IPython's cells, and shows its findings beneath it."""

from __future__ import annotations

import json
import sys
from typing import Any

from . import _hook

MEDIA_TYPE = "application/vnd.culprit.report+json"


class Cells:
    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.blocks, self.observing = _hook.module("blocks"), _hook.module("observing")
        self.running: list[Any] = []  # A magic such as %%capture runs a cell inside a cell.
        self.has_told_of_gap = False

    def start(self) -> None:
        self.observing.hold()  # Between cells too, since a cause may lie in an earlier one.
        self.blocks.label_of = self.label_of  # type: ignore[attr-defined]
        self.shell.events.register("pre_run_cell", self.begin)
        self.shell.events.register("post_run_cell", self.end)
        self.begin()  # For the rest of the cell that has loaded us.

    def stop(self) -> None:
        self.shell.events.unregister("pre_run_cell", self.begin)
        self.shell.events.unregister("post_run_cell", self.end)
        while self.running:
            self.end(None)
        self.blocks.label_of = str  # type: ignore[attr-defined]
        self.observing.release()

    def label_of(self, file: str) -> str:
        """As in IPython's tracebacks. Older releases have the cell's number in the file's name."""
        label = getattr(self.shell.compile, "format_code_name", lambda _: None)(file)
        return " ".join(label) if label else file

    def begin(self, _info: Any = None) -> None:
        self.running.append(self.blocks.Block("this cell"))

    def end(self, result: Any) -> None:
        if not self.running:  # An empty cell has an end and no beginning.
            return
        error = getattr(result, "error_in_exec", None)
        block = self.running.pop()
        block.end(error)
        if self.running:
            return
        if reason := self.blocks.why_unwatched():
            if error is not None or not self.has_told_of_gap:
                print(f"culprit: PyTorch is not being watched: {reason}", file=sys.stderr)
            self.has_told_of_gap = True
        elif news := block.news(has_color=self.shell.colors.lower() != "nocolor"):
            self.shell.display_pub.publish({"text/plain": news.text.rstrip(), MEDIA_TYPE: json.loads(news.json)})


loaded: dict[int, Cells] = {}  # By shell.


def load(shell: Any) -> None:
    loaded[id(shell)] = Cells(shell)
    loaded[id(shell)].start()


def unload(shell: Any) -> None:
    loaded.pop(id(shell)).stop()
