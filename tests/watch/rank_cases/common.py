import torch
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP


def mlp():
    return nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1))


def wrapped(model=None, **options):
    """A wrapper and its optimizer."""
    wrapper = DDP(model or mlp(), **options)
    return wrapper, torch.optim.SGD(wrapper.parameters(), lr=0.05)


def batch():
    return torch.randn(8, 6)


def loader(batches, **options):
    return torch.utils.data.DataLoader(torch.randn(8 * batches, 6), batch_size=8, **options)


def update(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
