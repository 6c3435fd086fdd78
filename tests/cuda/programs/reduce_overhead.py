"""reduce_overhead.py DEVICE: healthy training under torch.compile, which on a GPU records and replays CUDA graphs."""

import sys

import torch
from torch import nn
from torch._inductor import cudagraph_trees

device = sys.argv[1]
torch.manual_seed(0)
model = nn.Sequential(nn.Embedding(16, 32), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 16)).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loss_of = torch.compile(lambda x: nn.functional.cross_entropy(model(x), x), mode="reduce-overhead")
tokens = torch.arange(16, device=device)
losses = []
for _ in range(20):
    optimizer.zero_grad()
    loss = loss_of(tokens)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
assert losses[-1] < losses[0]
if device == "cuda":
    assert cudagraph_trees.get_manager(0, create_if_none_exists=False), "no CUDA graph was recorded"
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"], "a CUDA graph was skipped"
