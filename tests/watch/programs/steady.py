"""Trains ResNet-50, a 12-layer GPT or an MLP in a closure, and prints as JSON what its steady steps cost.

On the test device that is the counters of each step. On any other it is the median time of a step.
"""

import argparse
import hashlib
import json
import statistics
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

FIRST_STEADY_STEP = 6


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm, self.qkv, self.mix = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        query, key, value = self.qkv(self.norm(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.dropout(self.mix(attended.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.mlp(x))


class GPT(nn.Module):
    def __init__(self, vocabulary, length, width, heads):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.blocks = nn.Sequential(nn.Dropout(0.1), *(Block(width, heads) for _ in range(12)), nn.LayerNorm(width))
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.head.weight = nn.init.normal_(self.tokens.weight, std=0.02)

    def forward(self, tokens):
        places = torch.arange(tokens.size(1), device=tokens.device)
        return self.head(self.blocks(self.tokens(tokens) + self.positions(places)))


def resnet(device, is_full_size):
    """Each workload gives its model, a batch of data, and a function that trains on it and returns its outputs."""
    import torchvision

    rows, side = (128, 224) if is_full_size else (4, 32)
    rows = options.rows or rows
    # Without these, so small a batch overflows, and the scaler skips the steps that are to be measured.
    model = torchvision.models.resnet50(zero_init_residual=True).to(device)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**6)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step(images, labels):
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            logits = model(images)
            loss = F.cross_entropy(logits, labels)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return logits, loss

    return model, (torch.randn(rows, 3, side, side), torch.randint(0, 1000, (rows,))), step


def gpt(device, is_full_size):
    rows, vocabulary, length, width, heads = (12, 50304, 1024, 768, 12) if is_full_size else (4, 256, 32, 64, 4)
    rows = options.rows or rows
    model = GPT(vocabulary, length, width, heads).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    def step(tokens, targets):
        optimizer.zero_grad()
        with torch.autocast(device, torch.bfloat16):
            logits = model(tokens)
            loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return logits, loss

    text = torch.randint(0, vocabulary, (rows, length + 1))
    return model, (text[:, :-1], text[:, 1:]), step


def closure(device, _is_full_size):
    """As Lightning trains: the whole step runs inside the optimizer's, with some of it under no_grad."""
    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(32, 32), nn.Tanh()))).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step(inputs, labels):
        outputs = []

        def run():
            logits = model(inputs)
            loss = F.cross_entropy(logits, labels)
            with torch.no_grad():
                outputs.extend((logits, loss.clone()))
            optimizer.zero_grad()
            loss.backward()

        optimizer.step(run)
        return outputs

    return model, (torch.randn(512, 32), torch.randint(0, 32, (512,))), step


def size_of(tensors):
    return sum(tensor.nbytes for tensor in tensors)


def digest_of(model):
    digest = hashlib.sha256()
    for tensor in model.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def import_test_device():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    import device

    return device


WORKLOADS = {"resnet": resnet, "gpt": gpt, "closure": closure}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("device", choices=["cpu", "sim", "cuda"])
parser.add_argument("model", choices=WORKLOADS)
parser.add_argument("--full-size", action="store_true", help="use sizes that fill a GPU")
parser.add_argument("--steps", type=int, help="by default 10, or 40 at full size")
parser.add_argument("--rows", type=int, help="of a batch; at full size 128 images or 12 sequences by default")
parser.add_argument("--compile", action="store_true", help="pass the model through torch.compile")
options = parser.parse_args()
steps = options.steps or (40 if options.full_size else 10)
sim = import_test_device() if options.device == "sim" else None

torch.manual_seed(0)
model, batch, step = WORKLOADS[options.model](options.device, options.full_size)
if options.compile:
    model.compile()
data = TensorDataset(*batch)
rows = [torch.randperm(len(data)).tolist() for _ in range(steps)]
workers = 10 if options.full_size else 0  # Large images take about as long to collate as to train on.
loader = DataLoader(data, batch_sampler=rows, pin_memory=options.device != "cpu", num_workers=workers)

# A reading is taken between steps, with no wait of its own, so that each step pays for its whole turn of the loop.
read = sim.counters if sim else time.perf_counter
readings = [read()]
for number, columns in enumerate(loader, 1):
    output_bytes = size_of(step(*(column.to(options.device, non_blocking=True) for column in columns)))
    readings.append(read())
    if sim and number == FIRST_STEADY_STEP:
        torch.accelerator.reset_peak_memory_stats()
costs = [after - before for before, after in zip(readings, readings[1:])][FIRST_STEADY_STEP:]

result = {
    "bytes": {
        "parameters": size_of(model.parameters()),
        "buffers": size_of(model.buffers()),
        "outputs": output_bytes,
        "batch": size_of(batch),
    },
    "digest": digest_of(model),
}
if sim:
    result["steps"] = [{key: getattr(cost, key) for key in ("launches", "waits", "bytes_read")} for cost in costs]
    result["peak_bytes"], result["hazards"] = readings[-1].peak_bytes, readings[-1].hazards
else:
    result["median_step_seconds"] = statistics.median(costs)
if options.device == "cuda":
    result["peak_bytes"] = torch.cuda.max_memory_allocated()
print(json.dumps(result))
