"""Loops that never end by themselves, each in a process of its own. Each prints the updates that it made."""

import os

import torch
import torch._dynamo  # An optimizer would import it again in each process.


def train(update, tolerates=()):
    model, updates = torch.nn.Linear(2, 1), 0
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1) if update == "optimizer" else None
    # It is stepped once an epoch, and the limit comes within the first.
    scheduler = optimizer and torch.optim.lr_scheduler.StepLR(optimizer, 1)  # noqa: F841
    while True:
        try:
            model.zero_grad()
            for _ in range(2):
                model(torch.ones(3, 2)).square().mean().backward()
        except tolerates:
            continue
        if optimizer:
            optimizer.step()
        else:
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter -= 0.01 * parameter.grad
        updates += 1
        print(update, len(tolerates), updates, flush=True)


for arguments in (("optimizer",), ("by hand",), ("optimizer", (BaseException,))):
    if os.fork() == 0:
        train(*arguments)
    assert os.wait()[1] == 0
