"""Jobs that make no progress, side by side. Each process prints "ready" just before it gets stuck."""

import ctypes
import multiprocessing
import os
import signal
import sys
import tempfile
import time

import torch
from torch import distributed

PR_SET_PDEATHSIG = 1


def ready():
    os.write(1, b"ready\n")  # In one write, since the processes share the pipe.


def save_slowly():
    ready()
    ctypes.PyDLL(None).pause()  # saves


def slow_checkpoint(rank):
    if rank == 0:
        save_slowly()  # In C, and with the GIL.
    ready()
    distributed.barrier()  # waits


def both_receive_first(rank):
    ready()
    distributed.recv(torch.ones(2), 1 - rank)
    distributed.send(torch.ones(2), 1 - rank)


class Stuck(torch.utils.data.Dataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        ready()
        if index == 1:
            os.kill(os.getpid(), signal.SIGSTOP)  # stops
        while True:
            pass


def read_stuck_data():
    list(torch.utils.data.DataLoader(Stuck(), num_workers=2))  # reads


def run(rank, size, program, store):
    distributed.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=size)
    distributed.all_reduce(torch.ones(3))
    program(rank)


with tempfile.TemporaryDirectory() as folder:
    jobs = {"checkpoint": (3, slow_checkpoint), "deadlock": (2, both_receive_first)}
    for name in jobs.keys() & sys.argv:
        for rank in range(jobs[name][0]):
            multiprocessing.get_context("fork").Process(
                target=run, args=(rank, *jobs[name], f"{folder}/{name}")
            ).start()
    if "data" in sys.argv:
        read_stuck_data()
    time.sleep(600)
