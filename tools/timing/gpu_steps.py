"""On a GPU, where start-up would outweigh the steps, sets a steady step against one in each of PyTorch's modes."""

import argparse
import ast
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from timing.steady_step import steady_step
from timing.tables import print_headings, print_row, print_summary
from timing.whole_runs import Contender

MODES = ("eager", "graphed", "compiled")
ROUND_SECONDS = 0.25
WARM_UP_STEPS = 20


class PyTorchStep:
    """The training step of an exported script, in one of MODES. Its data stay on the GPU, and nothing is read back.

    Beyond eager, the step has a fused optimizer and channels-last images, and is replayed as one CUDA graph.
    """

    def __init__(self, script: Path, mode: str) -> None:
        import torch

        *setup, epochs, _ = ast.parse(script.read_text()).body
        loop = next(node for node in ast.walk(epochs) if isinstance(node, ast.For) and node is not epochs)
        self.mode, self.body = mode, compile(ast.Module(loop.body, []), script, "exec")
        self.names: dict[str, Any] = {}
        exec(compile(ast.Module(setup, []), script, "exec"), self.names)
        _, self.batch = next(eval(ast.unparse(loop.iter), self.names))
        self.columns = self.names["SPLITS"]["train"]
        if mode != "eager":
            self.names["model"].to(memory_format=torch.channels_last)
            self.names["optimizer"].param_groups[0].update(fused=True, capturable=True)
        if mode == "compiled":
            self.names.update({name: torch.compile(self.names[name]) for name in ("model", "criterion")})
        exec(f"{ast.unparse(loop.target)} = 0, batch", {"batch": self.batch}, self.names)
        self.stream: Any = torch.cuda.Stream()  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            for _ in range(3):
                self.run()
        torch.cuda.empty_cache()

    def run(self) -> None:
        exec(self.body, self.names)

    def seconds(self, rounds: int) -> float:
        import torch

        run: Callable[[], None] = self.run
        if self.mode != "eager":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream):
                self.run()
            run = graph.replay

        def time_epochs(least_seconds: float) -> float:
            steps, start = 0, time.perf_counter()
            while steps == 0 or time.perf_counter() - start < least_seconds:
                order, size = torch.randperm(len(self.columns[0]), device="cuda"), len(self.batch[0])
                for rows in order.unfold(0, size, size):
                    for column, batch in zip(self.columns, self.batch):
                        torch.index_select(column, 0, rows, out=batch)
                    run()
                    steps += 1
                torch.cuda.synchronize()
            return (time.perf_counter() - start) / steps

        with torch.cuda.stream(self.stream):
            time_epochs(0)
            return statistics.median(time_epochs(ROUND_SECONDS) for _ in range(rounds))


def serve(script: Path, options: argparse.Namespace) -> None:
    """Warms up, which may mean compiling, and then waits for its turn on the GPU."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = options.tf32
    sys.argv = [str(script)]
    steps = [PyTorchStep(script, mode) for mode in options.modes]
    print("ready", flush=True)
    input()
    print(json.dumps([steps.pop(0).seconds(options.rounds) for _ in options.modes]))


def compare_steps(configs: list[Path], options: argparse.Namespace, folder: Path) -> None:
    shared = ["--tf32"] * options.tf32
    servers = []
    for index, config in enumerate(configs):
        script = folder / f"exported_{index}.py"
        subprocess.run([options.culprit, "export", config, "--output", script], check=True)
        command = [options.python, sys.argv[0], "--serve", str(script), "--rounds", str(options.rounds), *shared]
        servers.append(
            subprocess.Popen([*command, "--modes", *options.modes], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
    for config, server in zip(configs, servers):
        if server.stdout is None or b"ready\n" not in server.stdout:
            sys.exit(f"PyTorch cannot run the step of {config}")

    times = (f"{name} (ms)" for name in ("culprit", "no probes", *options.modes))
    print_headings("Workload", "First step (s)", *times, f"Over {options.modes[0]}", "Over the fastest")
    speedups = []
    for config, server in zip(configs, servers):
        theirs = json.loads(server.communicate(b"\n")[0].splitlines()[-1])
        command = [options.culprit, "run", str(config), "--device", "cuda", *shared]
        first = Contender([*command, "--steps", "1"])
        first.run()
        ours, bare = (
            steady_step(command + probes, options.rounds, ROUND_SECONDS, WARM_UP_STEPS)
            for probes in ([], ["--probes", "none"])
        )
        speedups.append(min(theirs) / ours)
        steps = (f"{1000 * seconds:.3f}" for seconds in (ours, bare, *theirs))
        print_row(config.stem, f"{first.seconds[0]:.2f}", *steps, f"{theirs[0] / ours:.2f}x", f"{speedups[-1]:.2f}x")
    print_summary("PyTorch's fastest mode", speedups)
