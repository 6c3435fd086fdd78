"""The editor of scripts, on the cases in script_edits/. None of their code is run, so this needs no PyTorch.

A case has a title, a change with its fields, and its sites: the text that each marks, its op and its module. Then comes
the program as a diff. The change's best edit must give the lines with a +; with neither sign, there must be no edit.
"""

import ast
import importlib
import inspect
import re
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
EDITOR = HERE.parent / "probes/repair/script"
sys.path.insert(0, str(EDITOR))

from culprit_edit.command import function_for, offers_for  # noqa: E402
from culprit_edit.fault import Fault  # noqa: E402
from culprit_edit.program import Program  # noqa: E402

IMPORTS = "  import torch\n  import torch.nn.functional as F\n  from torch import nn\n"

# Each takes a file's text to its bytes, as some editor would save it.
SAVED_AS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "tabs": lambda text: re.sub(r"(?m)^(    )+", lambda found: "\t" * (len(found.group()) // 4), text).encode(),
    "two spaces": lambda text: re.sub(r"(?m)^(    )+", lambda found: found.group()[::2], text).encode(),
    "latin-1": lambda text: f"# coding: latin-1\n\n{text}".replace("¿", "é").encode("latin-1"),
    "no final newline": lambda text: text.removesuffix("\n").encode(),
}


class Case:
    def __init__(self, family, text):
        head, _, program = text.partition("\n\n")
        self.title, change, *self.sites = head.splitlines()
        self.name, _, fields = change.partition(" ")
        self.change = {"change": f"{family}.{self.name}", "fields": ast.literal_eval(fields or "{}")}
        self.diffs = {}
        for part in f"train.py\n{program.rstrip()}\n".split("-- "):
            name, _, diff = part.partition("\n")
            self.diffs[name] = diff if "import torch" in diff or "from torch" in diff else IMPORTS + diff

    def files(self, sign):
        lines = {name: diff.splitlines() for name, diff in self.diffs.items()}
        return {
            name: "".join(line[2:] + "\n" for line in each if line[:1] in ("", " ", sign))
            for name, each in lines.items()
        }

    def finding(self, folder, has_columns):
        finding = {"cause": {}, "symptom": {}, "chain": [], "related": []}
        for line in self.sites:
            role, marked, names = re.fullmatch(r"(\w+) `(.*)` ?(.*)", line).groups()
            site = {**site_of(marked, folder, has_columns), **dict(zip(("op", "module"), names.split()))}
            finding[role] = [*finding[role], site] if role in ("chain", "related") else site
        return finding

    def offers(self, folder, save=str.encode, has_columns=True):
        for name, text in self.files("-").items():
            (folder / name).write_bytes(save(text))
        fault = fault_in(self.finding(folder, has_columns), ["python", str(folder / "train.py")])
        return [
            {Path(source.path).name: data for source, data in files.items()}
            for _, files in offers_for(fault, self.change)
        ]

    def wanted(self, save=str.encode):
        edited = {name: save(text) for name, text in self.files("+").items() if text != self.files("-")[name]}
        return [edited] if edited else []


def fault_in(finding, command):
    return Fault(finding, lambda files: Program(files, command, {}))


def site_of(marked, folder, has_columns):
    """The last place with that text."""
    for path in sorted(folder.glob("*.py")):
        lines = importlib.util.decode_source(path.read_bytes()).splitlines()
        for number, line in reversed(list(enumerate(lines, 1))):
            if (column := line.find(marked) + 1) > 0:
                columns = {"column": column, "end_column": column + len(marked)} if has_columns else {}
                return {"file": str(path), "line": number, "source": line, "pass": "forward", **columns}
    raise AssertionError(f"no line holds {marked}")


FILES = sorted((HERE / "script_edits").glob("*.txt"))
CASES = [Case(path.stem, text) for path in FILES for text in re.split("(?m)^== ", path.read_text())[1:]]
BY_TITLE = {case.title: case for case in CASES}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
def test_case(case, tmp_path):
    for form, save in SAVED_AS.items():
        assert case.offers(tmp_path, save)[:1] == case.wanted(save), form


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)
def test_without_columns_there_is_the_same_edit_or_none(case, tmp_path):
    """Python gives none before 3.11."""
    assert case.offers(tmp_path, has_columns=False)[:1] in (case.wanted(), [])


def test_every_change_has_a_function_with_its_fields_and_a_case():
    listed = re.findall(r"(?m)^CULPRIT_(?:BARE_)?CHANGE\(([^)]*)\)", (EDITOR / "change_json.cpp").read_text())
    changes = [re.split(r",\s*", each) for each in listed]
    assert len(changes) > 70
    for family, name, *fields in changes:
        assert list(inspect.signature(function_for(f"{family}.{name}")).parameters) == ["fault", *fields]
    assert {name for _, name, *_ in changes} == {case.name for case in CASES if case.wanted()}


def test_a_file_that_has_changed_gets_no_edit_but_a_masked_line_does(tmp_path):
    case = BY_TITLE["an argument by its place"]
    case.offers(tmp_path)
    finding = case.finding(tmp_path, has_columns=True)
    line = finding["cause"]["source"]
    for source, has_edit in [("*" * 3 + line[3:], True), ("y" + line[1:], False), (line + " ", False)]:
        finding["cause"]["source"] = source
        assert bool(list(offers_for(fault_in(finding, []), case.change))) == has_edit


def test_an_installed_file_is_never_edited(tmp_path):
    (tmp_path / "site-packages").mkdir()
    assert BY_TITLE["an argument by its place"].offers(tmp_path / "site-packages") == []
