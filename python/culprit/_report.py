"""A typed view of the JSON report, whose keys docs/report.md describes."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Site:
    """A place in the source, and a moment in the run. Lines and columns count from 1, and steps from 0."""

    file: str | None = None
    line: int | None = None
    column: int | None = None
    end_column: int | None = None
    source: str | None = None
    module: str | None = None
    op: str | None = None
    kernel: str | None = None
    pass_: Literal["forward", "backward", "update"] | None = None
    step: int | None = None
    rank: int | None = None
    label: str | None = None


@dataclass(frozen=True)
class Edit:
    """Whole lines of a file, from `line` on, and what takes their place."""

    line: int
    removed: str
    added: str
    file: str | None = None


@dataclass(frozen=True)
class Fix:
    """Advice, with its edits if it has any."""

    description: str
    verified: bool = False
    edits: tuple[Edit, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One fault: `cause` is the place to edit, and `symptom` where PyTorch would notice."""

    rule: str
    severity: Literal["error", "warning", "note"]
    message: str
    fingerprint: str
    cause: Site
    symptom: Site
    chain: tuple[Site, ...]
    related: tuple[Site, ...]
    evidence: dict[str, Any]
    fixes: tuple[Fix, ...]
    notes: tuple[str, ...]


class Report:
    """What a block gave. Reading it before the block has ended raises RuntimeError."""

    def __init__(self) -> None:
        self._rendering: tuple[str, str] | None = None

    def _fill(self, json_text: str, text: str) -> None:
        self._rendering = (json_text, text)

    def _fail(self, reason: str) -> None:
        document = {"status": "error", "error": {"message": reason}, "findings": []}
        self._fill(json.dumps(document), f"culprit: {reason}\n")

    def _rendered(self) -> tuple[str, str]:
        if self._rendering is None:
            raise RuntimeError("the report is made when its `with` block ends")
        return self._rendering

    @property
    def json(self) -> str:
        """The whole document, which `culprit report` renders in any format."""
        return self._rendered()[0]

    @property
    def text(self) -> str:
        """As `culprit watch` prints it."""
        return self._rendered()[1]

    @property
    def status(self) -> Literal["clean", "findings", "error", "interrupted"]:
        """With "error", the block could not be diagnosed, and `error` says why."""
        return json.loads(self.json)["status"]  # type: ignore[no-any-return]

    @property
    def error(self) -> str | None:
        return json.loads(self.json).get("error", {}).get("message")  # type: ignore[no-any-return]

    @property
    def findings(self) -> list[Finding]:
        """Errors first."""
        return [finding_from(each) for each in json.loads(self.json)["findings"]]

    def __str__(self) -> str:
        return self.text if self._rendering else repr(self)

    def __repr__(self) -> str:
        summary = f"{self.status} {[each.rule for each in self.findings]}" if self._rendering else "unfinished"
        return f"<culprit.Report: {summary}>"


def build(kind: type[T], members: dict[str, Any], **parts: Any) -> T:
    """Later releases may add keys."""
    keys = {field.name: field.name.rstrip("_") for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
    return kind(**{**{name: members[key] for name, key in keys.items() if key in members}, **parts})


def each_of(kind: type[T], members: dict[str, Any], key: str) -> tuple[T, ...]:
    return tuple(build(kind, each) for each in members.get(key, ()))


def finding_from(members: dict[str, Any]) -> Finding:
    return build(
        Finding,
        members,
        cause=build(Site, members["cause"]),
        symptom=build(Site, members["symptom"]),
        chain=each_of(Site, members, "chain"),
        related=each_of(Site, members, "related"),
        fixes=tuple(build(Fix, fix, edits=each_of(Edit, fix, "edits")) for fix in members.get("fixes", ())),
        notes=tuple(members.get("notes", ())),
    )
