"""A void label in step 5, which `culprit fix` cures. Its argument is the device."""

import sys

import torch

device = sys.argv[1]
torch.manual_seed(0)
model = torch.nn.Conv2d(3, 3, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
images = torch.randn(40, 3, 8, 8)
masks = images.argmax(1)
masks[20:, 0] = 255
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(images, masks), 4, num_workers=1)
for _ in range(3):
    for x, y in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x.to(device)), y.to(device)).backward()
        optimizer.step()
