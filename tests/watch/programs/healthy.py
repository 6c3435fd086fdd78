"""Prints a digest of everything that a short training run leaves behind."""

import hashlib

import torch
from torch import nn

torch.manual_seed(0)
torch.set_num_threads(2)
model = nn.Sequential(nn.Conv1d(3, 64, 3), nn.BatchNorm1d(64), nn.ReLU(inplace=True), nn.Dropout(), nn.Flatten())
head = nn.Linear(64 * 510, 4)
optimizer = torch.optim.Adam([*model.parameters(), *head.parameters()])
data = torch.utils.data.TensorDataset(torch.randn(40, 3, 512), torch.randint(0, 4, (40,)))
for x, y in torch.utils.data.DataLoader(data, batch_size=8, shuffle=True):
    optimizer.zero_grad()
    nn.functional.cross_entropy(head(model(x)), y).backward()
    optimizer.step()
state = [*model.state_dict().values(), *head.state_dict().values(), torch.get_rng_state()]
print(hashlib.sha256(repr([tensor.tolist() for tensor in state]).encode()).hexdigest())
