"""Sets a steady step of imported torchvision models against the fastest of PyTorch's modes, on the CPU."""

import argparse
import json
import subprocess
from pathlib import Path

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
ROUND_SECONDS = 1
WARM_UP_STEPS = 3


def imported_config(name: str, options: argparse.Namespace, folder: Path) -> Path:
    config = folder / name / "config.json"
    if not config.exists():
        command = [options.culprit, "import", f"torchvision.models:{MODELS[name]}", "--input", ",".join(SHAPE)]
        command += ["--output", config.parent, "--python", options.python]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return config


def pytorch_seconds(name: str, options: argparse.Namespace, folder: Path) -> list[float]:
    """For each of MODES. Compiling takes minutes, so the figures are saved beside the config."""
    saved = folder / name / f"pytorch-{options.threads}-threads-{'cpu' if options.cpu_time else 'wall'}.json"
    if not saved.exists():
        command = [options.python, Path(__file__).with_name("torchvision_step.py"), MODELS[name], "--shape", *SHAPE]
        command += ["--modes", *MODES, "--threads", str(options.threads), "--rounds", str(options.rounds)]
        saved.write_bytes(subprocess.check_output(command + ["--cpu-time"] * options.cpu_time))
    return list(json.loads(saved.read_text()))


def compare_models(options: argparse.Namespace, folder: Path) -> None:
    times = (f"{name} (ms)" for name in ("culprit", *MODES))
    print_headings("Model", *times, "Over eager", "Over the fastest")
    speedups = []
    for name in options.models or MODELS:
        config = imported_config(name, options, folder)
        theirs = pytorch_seconds(name, options, folder)
        command = [options.culprit, "run", str(config), "--device", "cpu", "--threads", str(options.threads)]
        ours = steady_step(command, options.rounds, ROUND_SECONDS, WARM_UP_STEPS, options.cpu_time)
        speedups.append(min(theirs) / ours)
        steps = (f"{1000 * seconds:.0f}" for seconds in (ours, *theirs))
        print_row(name, *steps, f"{theirs[0] / ours:.2f}x", f"{speedups[-1]:.2f}x")
    print_summary("PyTorch's fastest mode", speedups)
