"""With the stand-in for PyTorch: a leaf that reports a write in place, as the adapter would."""

import linecache
import sys

import torch  # noqa: F401

records = sys.modules["culprit_watch.records"]


class Leaf:
    was_written = False

    def __iadd__(self, other):
        self.was_written = True
        frame = sys._getframe(1)
        file, line = frame.f_code.co_filename, frame.f_lineno
        source = linecache.getline(file, line).rstrip("\r\n")
        site = {"file": file, "line": line, "source": source, "op": "add_", "step": 0}
        site |= {"column": len(source) - len(source.lstrip()) + 1, "end_column": len(source.split("  #")[0]) + 1}
        incident = {"rule": "leaf-inplace", "cause": site, "symptom": site, "evidence": {"in_forward": True}}
        records.write("incident", incident=incident)
        return self

    def __add__(self, other):
        return other

    def clone(self):
        return 0


def learn(*names):
    records.write("learning", parameters=names)
