"""Swallows a bad label, and then never ends."""

import time

import torch

labels = torch.arange(16) % 3
labels[9] = 7
for x, y in torch.utils.data.DataLoader(list(zip(torch.ones(16, 3), labels)), batch_size=4):  # cause
    try:
        torch.nn.functional.cross_entropy(x, y)
    except IndexError:
        time.sleep(3600)
