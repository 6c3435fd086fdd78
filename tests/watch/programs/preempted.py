"""Answers SIGTERM by taking a second to save, with as many DataLoader workers as its argument says."""

import signal
import sys
import time

import torch

batches = iter(torch.utils.data.DataLoader(torch.ones(100, 2), num_workers=int(sys.argv[1])))
next(batches)
received = []
signal.signal(signal.SIGTERM, lambda *_: received.append(1))
print("ready", flush=True)
while not received:
    time.sleep(0.01)
time.sleep(1)
print(f"saved after {len(received)} signal")
