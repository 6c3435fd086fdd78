"""DDP's buffer broadcast spoils what batch norm saved, in PyTorch before 2.12. Later ones are put back to that."""

import contextlib
import tempfile

import torch
from torch import nn

torch.autograd._unsafe_preserve_version_counter = lambda _: contextlib.nullcontext()
with tempfile.TemporaryDirectory() as folder:
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=0, world_size=1)
    net = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True))
    model = nn.parallel.DistributedDataParallel(net)
    weak = model(torch.randn(8, 6))
    strong = model(torch.randn(8, 6))  # cause
    (weak + strong).sum().backward()
