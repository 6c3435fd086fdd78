"""Uses culprit.watch() in many ways in one process, and prints the reports by name."""

import contextlib
import json
import os
from unittest import mock

import culprit
import faults
import torch
from torch.nn.utils import clip_grad_norm_

reports = {}


@contextlib.contextmanager
def watch(name):
    with culprit.watch(quiet=True) as reports[name]:
        yield


class Spoiled(torch.utils.data.Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return torch.full((2,), -1.0).log()  # worker


environment = dict(os.environ)
model, optimizer = faults.make()
faults.train(model, optimizer)
with watch("healthy"):
    faults.train(model, optimizer, steps=5)
with watch("first nan"):
    spoiled = faults.make()  # It stays alive, and must not count in later blocks.
    faults.train(*spoiled, scale=-1.0)
with watch("second nan"):
    faults.spoil()
faults.spoil()
with watch("after a fault outside"):
    faults.train(model, optimizer, steps=2)

for name, fault in {"overwrite": faults.overwrite, "misfit": faults.misfit, "other error": lambda: 1 / 0}.items():
    try:
        with watch(name):
            fault()
    except (RuntimeError, ZeroDivisionError):
        continue
    raise AssertionError("the error was swallowed")

with watch("outer"):
    faults.spoil()
    with watch("healthy inner"):
        faults.train(model, optimizer)
    with contextlib.suppress(RuntimeError), watch("failing inner"):
        faults.misfit()

with watch("clipping that was imported earlier"):
    for _ in range(3):
        optimizer.zero_grad()
        clip_grad_norm_(model.parameters(), 1.0)
        model(torch.ones(4, 2)).sum().backward()
        optimizer.step()

with watch("worker"):
    for batch in torch.utils.data.DataLoader(Spoiled(), 2, num_workers=1, multiprocessing_context="fork"):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()

with mock.patch("tempfile.tempdir", "/proc/absent"), culprit.watch(quiet=True) as unwritten:
    pass
assert unwritten.status == "error" and "/proc/absent" in unwritten.error

(typed,) = reports["overwrite"].findings
assert (typed.cause.op, typed.cause.pass_, typed.severity) == ("mul_", "forward", "error"), typed
assert typed.message in reports["overwrite"].text
assert typed.fixes[0].edits[0].added == "    result = result * 2  # overwrite\n", typed
assert (reports["other error"].status, reports["other error"].error) == ("error", "it raised ZeroDivisionError")
assert not {name for name, _ in os.environ.items() - environment.items() if "CULPRIT" in name or "PYTHON" in name}
print(json.dumps({name: json.loads(report.json) for name, report in reports.items()}))
