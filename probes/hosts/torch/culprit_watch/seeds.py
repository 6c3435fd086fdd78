"""Lets a rerun draw the random numbers of the first run, although the program chose no seed."""

from __future__ import annotations

import json
import multiprocessing
import os

import torch

from . import records


def record_or_repeat() -> None:
    process = f"{os.environ.get('RANK', '')}/{multiprocessing.current_process().name}"
    seed = json.loads(os.environ.get("CULPRIT_RERUN_SEEDS", "{}")).get(process)
    if seed is None:
        records.write("seeded", process=process, seed=torch.initial_seed())
    else:
        torch.manual_seed(seed)
