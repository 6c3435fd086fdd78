"""PyTorch's side of `./dev bench --models`. For each line that it reads, it prints each mode's seconds a step."""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torchvision  # type: ignore[import-untyped]


def training_step(call: str, shape: list[int], mode: str) -> Callable[[], None]:
    """The step that `culprit import` writes. Beyond eager, images are channels-last and the optimizer is fused."""
    layout = torch.contiguous_format if mode == "eager" else torch.channels_last
    model = eval(call, vars(torchvision.models)).to(memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.001, fused=mode != "eager")
    forward = torch.compile(model) if mode == "compiled" else model
    x, y = torch.randn(shape).to(memory_format=layout), torch.randint(0, 10, shape[:1])

    def step() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward(x), y).backward()  # type: ignore[no-untyped-call]
        optimizer.step()

    return step


def median_seconds(step: Callable[[], None], clock: Callable[[], float], count: int) -> float:
    step()  # The first compiles, or finds the caches cold.
    seconds = []
    for _ in range(count):
        start = clock()
        step()
        seconds.append(clock() - start)
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("call", help="of a function in torchvision.models")
    parser.add_argument("--shape", type=int, nargs="+", required=True)
    parser.add_argument("--modes", nargs="+", required=True)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--cpu-time", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    clock = time.process_time if options.cpu_time else time.perf_counter
    steps = [training_step(options.call, options.shape, mode) for mode in options.modes]
    for _ in sys.stdin:
        print(json.dumps([median_seconds(step, clock, options.steps) for step in steps]), flush=True)


if __name__ == "__main__":
    main()
