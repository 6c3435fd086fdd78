import gc
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch._dynamo
import torch.distributed.fsdp
from cases import CASES
from cases.runner import lines_of

from . import divergence, mismatches, reductions  # noqa: F401

RANKS = int(os.environ.get("CULPRIT_TEST_RANKS", "2"))
SECONDS_AT_REST, JOBS_AT_ONCE = 1.5, 4


def run(rank, program, store):
    torch.distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=RANKS)
    time.sleep(0.2)  # Unlike a real rank, this could be over before the supervisor has seen it.
    torch.manual_seed(1 + rank)
    program(rank)
    torch.distributed.barrier()
    time.sleep(0.1)  # gloo lets go of its last tensors.
    torch.distributed.destroy_process_group()


def work_of(process):
    """A count that grows for as long as the process is not asleep."""
    try:
        threads = [
            path.read_text().rpartition(")")[2].split() for path in Path(f"/proc/{process.pid}/task").glob("*/stat")
        ]
    except OSError:
        return time.time()
    return time.time() if threads and threads[0][0] != "S" else sum(int(fields[11]) for fields in threads[:1])


class Job:
    def __init__(self, program, folder):
        store = Path(folder, program.__name__)
        self.ranks = torch.multiprocessing.start_processes(
            run, (program, store), RANKS, join=False, start_method="fork"
        )
        self.work, self.moved_at = None, time.time()

    def is_over(self):
        """One that hangs is killed."""
        alive = [process for process in self.ranks.processes if process.is_alive()]
        if (work := list(map(work_of, alive))) != self.work:
            self.work, self.moved_at = work, time.time()
        if time.time() - self.moved_at > SECONDS_AT_REST:
            for process in alive:
                process.kill()
        return not alive

    def death(self):
        codes = [process.exitcode for process in self.ranks.processes]
        return f"the ranks ended with {codes}" if any(codes) else None


def main():
    torch.set_num_threads(1)
    gc.freeze()
    cases = {
        program.__name__: (program, wanted) for program, wanted in CASES if program.__module__.startswith(__package__)
    }
    jobs = {}
    with tempfile.TemporaryDirectory() as folder:
        waiting = sys.argv[1:] or list(cases)
        while (running := sum(not job.is_over() for job in jobs.values())) or waiting:
            if waiting and running < JOBS_AT_ONCE:
                name = waiting.pop()
                jobs[name] = Job(cases[name][0], folder)
            time.sleep(0.05)
    results = {
        name: {
            **cases[name][1],
            "device": "cpu",
            "earlier_steps": 0,
            "lines": {marker: lines_of(cases[name][0], marker) for marker in ("", "# cause", "# symptom")},
            "death": job.death(),
        }
        for name, job in jobs.items()
    }
    json.dump(results, sys.stdout)


main()
