"""Runs each script that it is given in a forked process, so that PyTorch starts only once."""

import contextlib
import gc
import sys
import types
from pathlib import Path

import torch
import torch._dynamo  # Every optimizer imports it, which takes seconds.


def run(_rank, script):
    sys.argv = [script]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    exec(compile(Path(script).read_text(), script, "exec"), vars(main))


torch.set_num_threads(1)
gc.freeze()  # Spares each child a copy of the whole heap.
for script in sys.argv[1:]:
    with contextlib.suppress(torch.multiprocessing.ProcessRaisedException):
        torch.multiprocessing.start_processes(run, (script,), start_method="fork")
