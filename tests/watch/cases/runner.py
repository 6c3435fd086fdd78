"""Prints what each case expects, where its lines are, what it died of, and what the test device counted."""

import argparse
import dataclasses
import gc
import inspect
import json
import multiprocessing.util
import sys

import torch
import torch._dynamo  # Every optimizer imports it, which takes seconds.
import torch.nn.functional as F

from . import CASES
from .common import DEVICE, batch, mlp, sgd, sim

WARM_STEPS = 12


def warm_up():
    """Takes the process past its first steps, which are checked more closely than later ones."""
    other_model = mlp(3)
    other_optimizer = sgd(other_model)
    for _ in range(WARM_STEPS):
        other_optimizer.zero_grad()
        F.cross_entropy(other_model(batch()), torch.randint(0, 3, (8,)).to(DEVICE)).backward()
        other_optimizer.step()


def run(_rank, program, is_warm, counts):
    if sim:  # As late as can be, to count what culprit does when the process ends.
        multiprocessing.util.Finalize(None, lambda: counts.put(dataclasses.asdict(sim.counters())), exitpriority=0)
    if is_warm:
        torch.manual_seed(1)
        warm_up()
        gc.collect()
    torch.manual_seed(0)
    program()
    if DEVICE != "cpu":  # An assert that nothing has waited for surfaces here.
        torch.accelerator.synchronize()


def outcome_of(program, is_warm):
    counts, death = multiprocessing.SimpleQueue(), None
    try:
        torch.multiprocessing.start_processes(run, (program, is_warm, counts), start_method="fork")
    except (torch.multiprocessing.ProcessRaisedException, torch.multiprocessing.ProcessExitedException) as error:
        death = str(error)
    return {"death": death, "counters": None if counts.empty() else counts.get()}


def lines_of(program, marker=""):
    source, first = inspect.getsourcelines(program)
    return [(inspect.getsourcefile(program), first + i) for i, line in enumerate(source) if marker in line]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "--warm", action="store_true", help=f"train another model for {WARM_STEPS} steps before each case"
    )
    parser.add_argument("names", nargs="*", help="the cases to run; by default, all")
    options = parser.parse_args()

    torch.set_num_threads(1)
    gc.freeze()  # Spares each child a copy of the whole heap.
    results = {}
    for program, wanted in CASES:
        if program.__name__ in options.names or not options.names:
            results[program.__name__] = {
                **wanted,
                "device": DEVICE,
                "earlier_steps": WARM_STEPS if options.warm else 0,
                "lines": {marker: lines_of(program, marker) for marker in ("", "# cause", "# symptom")},
                **outcome_of(program, options.warm),
            }
    json.dump(results, sys.stdout)
