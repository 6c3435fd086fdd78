import torch
from torch import nn


def mlp(outputs=1):
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, outputs))


def batch():
    return torch.randn(8, 6)


def sgd(model, lr=0.01):
    return torch.optim.SGD(model.parameters(), lr=lr)


def loader(*columns, **options):
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*columns), batch_size=8, **options)
