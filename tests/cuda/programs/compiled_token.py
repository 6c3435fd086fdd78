"""compiled_token.py DEVICE: a token out of range, in a table that a compiled kernel reads."""

import sys

import torch
from torch import nn

device = sys.argv[1]
model = torch.compile(nn.Sequential(nn.Embedding(50, 8), nn.Flatten(), nn.Linear(32, 2)).to(device))
for largest in [49] * 100 + [50]:  # By then, the launch probe seldom waits.
    tokens = torch.full((16, 4), largest, device=device)  # cause
    model(tokens).sum().item()  # cause
