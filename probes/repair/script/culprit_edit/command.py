"""Answers the request in the folder above the package. Source files travel as files there, which the JSON names."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any, Callable, cast

from .edit import Edit
from .fault import Fault
from .program import Program
from .source import Source, Unfit

Offer = tuple[str, dict[Source, bytes]]


def function_for(change: str) -> Callable[..., Iterator[Edit]]:
    """The change `calls.SetArgument` is made by `set_argument` in calls.py, which yields its edits best first."""
    family, name = change.split(".")
    module = importlib.import_module(f".{family}", __package__)
    return cast("Callable[..., Iterator[Edit]]", getattr(module, re.sub("(?<=.)(?=[A-Z])", "_", name).lower()))


def offers_for(fault: Fault, change: dict[str, Any]) -> Iterator[Offer]:
    if any(site.is_outdated() for site in fault.sites):
        return
    with contextlib.suppress(Unfit):
        for edit in function_for(change["change"])(fault, **change["fields"]):
            with contextlib.suppress(Unfit):
                if results := edit.results():
                    yield edit.description, results


class Folder:
    def __init__(self, path: str) -> None:
        self.path, self.count = path, 0

    def read(self, name: str) -> bytes:
        with open(os.path.join(self.path, name), "rb") as file:
            return file.read()

    def write(self, data: bytes, name: str = "") -> str:
        self.count += 1
        name = name or f"text-{self.count}"
        with open(os.path.join(self.path, name), "wb") as file:
            file.write(data)
        return name


def answer(fault: Fault, changes: list[dict[str, Any]], folder: Folder) -> Iterator[dict[str, Any]]:
    for change in changes:
        with contextlib.suppress(Exception):  # Code that one change cannot read must not cost the others theirs.
            for description, results in offers_for(fault, change):
                files = {
                    source.path: {"before": folder.write(source.data), "after": folder.write(data)}
                    for source, data in results.items()
                }
                yield {"description": description, "files": files}


def main() -> None:
    warnings.simplefilter("ignore")
    sys.setrecursionlimit(5000)  # A value may be handed through many functions.
    folder = Folder(os.path.dirname(os.path.dirname(__file__)))
    request = json.loads(folder.read("request.json"))
    texts = {path: folder.read(name) for path, name in request["texts"].items()}
    program_of = cache(lambda files: Program(files, request["command"], texts))
    reply = []
    for finding in request["findings"]:
        fault = Fault(finding, program_of)
        reply.append([list(answer(fault, changes, folder)) for changes in finding["remedies"]])
    folder.write(json.dumps(reply).encode(), "reply.json")
