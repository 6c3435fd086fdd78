import importlib
import os

import torch
from torch import nn

DEVICE = os.environ.get("CULPRIT_TEST_DEVICE", "cpu")
sim = importlib.import_module("device") if DEVICE == "sim" else None


def mlp(outputs=1):
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, outputs)).to(DEVICE)


def linear(outputs=6):
    return nn.Linear(6, outputs).to(DEVICE)


def with_dropout():
    return nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.5), nn.Linear(8, 4)).to(DEVICE)


def labels():
    return torch.randint(0, 4, (8,)).to(DEVICE)


def batch():
    return torch.randn(8, 6).to(DEVICE)


def sgd(model, lr=0.01):
    return torch.optim.SGD(model.parameters(), lr=lr)


def train(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


def fit(model, optimizer, steps=3):
    for _ in range(steps):
        train(optimizer, model(batch()).square().mean())


def loader(*columns, **options):
    return torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*columns), batch_size=8, **options)
