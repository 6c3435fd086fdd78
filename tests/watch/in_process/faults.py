"""Small faults, each with its cause marked."""

import torch
from torch import nn


def overwrite():
    result = torch.ones(2, requires_grad=True).sigmoid()
    result *= 2  # overwrite
    result.sum().backward()


def misfit():
    layer = nn.Linear(3, 2)
    layer(torch.ones(1, 4))  # misfit


def make():
    model = nn.Linear(2, 1)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def train(model, optimizer, steps=3, scale=1.0):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = (model(torch.ones(4, 2)).square() * scale).sqrt().mean()  # train
        loss.backward()
        optimizer.step()
    return loss.item()


def spoil():
    return train(*make(), scale=-1.0)
