"""one_rank.py DEVICE [fail]: DDP with one rank, over NCCL on a GPU and else gloo. `fail` adds a bad label."""

import sys

import torch
from torch import distributed, nn

device = sys.argv[1]
torch.manual_seed(0)
backend = "nccl" if device == "cuda" else "gloo"
distributed.init_process_group(backend, store=distributed.HashStore(), rank=0, world_size=1)
layers = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 4))
model = nn.parallel.DistributedDataParallel(layers.to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)


def train(labels):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(torch.randn(8, 6, device=device)), labels)
    loss.backward()
    optimizer.step()
    total = loss.detach().clone()
    distributed.all_reduce(total)
    return total.item()


for _ in range(15):
    train(torch.randint(0, 4, (8,), device=device))
if "fail" in sys.argv:
    train(torch.full((8,), 4, device=device))  # cause
distributed.destroy_process_group()
