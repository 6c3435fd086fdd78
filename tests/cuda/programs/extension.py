"""extension.py DEVICE LIBRARY: an extension's kernel asserts among PyTorch's own, many of which can assert too."""

import ctypes
import os
import sys

# A rehearsal's extension brings a make-believe CUPTI. It must come before PyTorch's, and lacks the profiler's calls.
device, extension = sys.argv[1], ctypes.CDLL(sys.argv[2])
sys.setdlopenflags(os.RTLD_LAZY)

import torch  # noqa: E402

extension.extension_start()
table = torch.nn.Embedding(10, 4).to(device)
for step in range(4):
    table(torch.randint(0, 10, (8,), device=device)).sum().backward()
    extension.extension_launch(step == 3)
sys.exit(extension.extension_wait() != 0)
