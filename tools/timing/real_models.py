"""Sets a steady step of imported torchvision models against the fastest of PyTorch's modes, on the CPU."""

import argparse
import json
import operator
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from timing.steady_step import steady_step
from timing.tables import print_headings, print_row, print_summary

MODELS = {
    "resnet18": "resnet18(num_classes=10)",
    "efficientnet_b0": "efficientnet_b0(num_classes=10)",
    "mobilenet_v3_large": "mobilenet_v3_large(num_classes=10)",
    "convnext_tiny": "convnext_tiny(num_classes=10)",
    "vit_b_32": "vit_b_32(num_classes=10, image_size=128)",
}
MODES = ("eager", "channels-last", "compiled")
SHAPE = ("16", "3", "128", "128")
SAMPLES = 3  # In each round: PyTorch's steps, and culprit's stretches.
STRETCH_SECONDS = 0.5
WARM_UP_STEPS = 3


def imported_config(name: str, options: argparse.Namespace, folder: Path) -> Path:
    config = folder / name / "config.json"
    if not config.exists():
        command = [options.culprit, "import", f"torchvision.models:{MODELS[name]}", "--input", ",".join(SHAPE)]
        command += ["--output", config.parent, "--python", options.python]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return config


def time_rounds(name: str, options: argparse.Namespace, folder: Path) -> Iterator[list[float]]:
    """The seconds of culprit's step and of each of MODES. They take turns, since a machine's speed drifts."""
    ours = [options.culprit, "run", str(imported_config(name, options, folder))]
    ours += ["--device", "cpu", "--threads", str(options.threads)]
    theirs = [options.python, Path(__file__).with_name("torchvision_step.py"), MODELS[name], "--shape", *SHAPE]
    theirs += ["--modes", *MODES, "--threads", str(options.threads), "--steps", str(SAMPLES)]
    theirs += ["--cpu-time"] * options.cpu_time
    with subprocess.Popen(theirs, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as pytorch:
        assert pytorch.stdout is not None
        for _ in range(options.rounds):
            print(file=pytorch.stdin, flush=True)
            if not (answer := pytorch.stdout.readline()):
                sys.exit(f"PyTorch cannot run the step of {name}")
            yield [steady_step(ours, SAMPLES, STRETCH_SECONDS, WARM_UP_STEPS, options.cpu_time), *json.loads(answer)]


def compare_models(options: argparse.Namespace, folder: Path) -> None:
    times = (f"{name} (ms)" for name in ("culprit", *MODES))
    print_headings("Model", *times, "Over eager", "Over the fastest")
    speedups = []
    for name in options.models or MODELS:
        columns = list(zip(*time_rounds(name, options, folder)))
        ratios = [median(map(operator.truediv, theirs, columns[0])) for theirs in columns[1:]]
        speedups.append(min(ratios))
        steps = (f"{1000 * median(seconds):.0f}" for seconds in columns)
        print_row(name, *steps, f"{ratios[0]:.2f}x", f"{min(ratios):.2f}x")
    print_summary("PyTorch's fastest mode", speedups)
