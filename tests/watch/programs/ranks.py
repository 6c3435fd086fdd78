"""Two ranks of DDP. Rank 1 makes an infinite gradient from a finite loss, or is `killed`, or `skips` a step."""

import os
import signal
import sys

import torch

torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(6, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(4):
    is_unlucky = rank == 1 and step == 2
    if is_unlucky and "killed" in sys.argv:
        os.kill(os.getpid(), signal.SIGKILL)
    if is_unlucky and "skips" in sys.argv:  # parts
        continue
    optimizer.zero_grad()
    error = model(torch.randn(8, 6)).pow(2).mean() * (not is_unlucky)
    error.sqrt().backward()  # cause
    optimizer.step()
# Without it a gloo thread can outlive the interpreter, abort, and leave the other node waiting for minutes.
torch.distributed.barrier()
torch.distributed.destroy_process_group()
