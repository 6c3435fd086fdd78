"""Prints what each case expects, where its lines are, and what it died of."""

import gc
import inspect
import json
import sys

import torch
import torch._dynamo  # Every optimizer imports it, which takes seconds.

from . import CASES, compiled, in_place, indices, non_finite, refusals, rnn_mode, silent  # noqa: F401


def run(_rank, program):
    torch.manual_seed(0)
    program()


def lines_of(program, marker=""):
    source, first = inspect.getsourcelines(program)
    return [(inspect.getsourcefile(program), first + i) for i, line in enumerate(source) if marker in line]


torch.set_num_threads(1)
gc.freeze()  # Spares each child a copy of the whole heap.
results = {}
for program, wanted in CASES:
    lines = {marker: lines_of(program, marker) for marker in ("", "# cause", "# symptom")}
    results[program.__name__] = {**wanted, "lines": lines, "death": None}
    try:
        if program.__name__ in sys.argv or len(sys.argv) == 1:
            torch.multiprocessing.start_processes(run, (program,), start_method="fork")
    except torch.multiprocessing.ProcessRaisedException as error:
        results[program.__name__]["death"] = str(error)
json.dump(results, sys.stdout)
