"""A residual network with a fault, for `culprit watch` and `culprit fix`."""

import torch
import torch.nn.functional as F
from torch import nn


class Block(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x):
        out = F.relu(self.conv(x))
        out += x  # the shortcut
        return out


torch.manual_seed(0)
images = torch.randn(256, 3, 8, 8)
labels = images.mean((2, 3)).argmax(1)
model = nn.Sequential(Block(3), Block(3), nn.Flatten(), nn.Linear(192, 3))
optimizer = torch.optim.Adam(model.parameters())

for epoch in range(5):
    for x, y in zip(images.split(32), labels.split(32)):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
    print(f"epoch {epoch}: loss {loss.item():.3f}")
