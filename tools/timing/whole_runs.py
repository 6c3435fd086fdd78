"""Sets culprit's whole process against the training loop of the exported script, in interleaved runs."""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from timing.tables import print_headings, print_row, print_summary


@dataclass
class Contender:
    command: list[str]
    times_its_loop: bool = False
    expected_error: str = ""
    seconds: list[float] = field(default_factory=list)
    mebibytes: list[float] = field(default_factory=list)

    def run(self) -> None:
        with tempfile.TemporaryFile("w+") as log:
            start = time.perf_counter()
            process = subprocess.Popen(self.command, stdout=log, stderr=log)
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
            process.returncode = os.waitstatus_to_exitcode(status)
            log.seek(0)
            output = log.read()
        if process.returncode != bool(self.expected_error) or self.expected_error not in output:
            sys.exit(f"{' '.join(self.command)} ended with status {process.returncode}:\n{output[-2000:]}")
        self.seconds.append(
            float(re.findall(r"training loop: (\S+) s", output)[-1]) if self.times_its_loop else seconds
        )
        self.mebibytes.append(usage.ru_maxrss / 1024)


def race(contenders: dict[str, Contender], rounds: int) -> None:
    """Each round starts with the next contender, so that none always follows the same one."""
    order = list(contenders.values())
    for first in range(rounds):
        for index in range(len(order)):
            order[(first + index) % len(order)].run()


def ratio(above: Contender, below: Contender) -> float:
    return statistics.median(a / b for a, b in zip(above.seconds, below.seconds, strict=True))


class WholeRuns:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self.options, self.script = options, folder / "exported.py"
        self.shared = ["--device", options.device, "--threads", str(options.threads)]

    def commands(self, config: Path) -> tuple[list[str], list[str]]:
        subprocess.run([self.options.culprit, "export", config, "--output", self.script], check=True)
        return [self.options.culprit, "run", str(config), *self.shared], [
            self.options.python,
            str(self.script),
            *self.shared,
        ]

    def contenders(self, config: Path) -> dict[str, Contender]:
        ours, theirs = self.commands(config)
        contenders = {
            "culprit": Contender(ours),
            "no probes": Contender([*ours, "--probes", "none"]),
            "PyTorch": Contender(theirs, times_its_loop=True),
        }
        if not self.options.no_anomaly:
            contenders["anomaly mode"] = Contender([*theirs, "--anomaly"], times_its_loop=True)
        return contenders

    def throughput(self, configs: list[Path]) -> None:
        speedups: list[float] = []
        for config in configs:
            contenders = self.contenders(config)
            if not speedups:
                times = (f"{name} (s)" for name in contenders)
                print_headings("Workload", *times, "Speed-up", "Probes", "Peak MiB", "PyTorch's MiB")
            race(contenders, self.options.rounds)
            ours, theirs = contenders["culprit"], contenders["PyTorch"]
            speedups.append(ratio(theirs, ours))
            print_row(
                config.stem,
                *(f"{statistics.median(contender.seconds):.3f}" for contender in contenders.values()),
                f"{speedups[-1]:.2f}x",
                f"{ratio(ours, contenders['no probes']):.2f}x",
                *(f"{statistics.median(contender.mebibytes):.0f}" for contender in (ours, theirs)),
            )
        print_summary("PyTorch", speedups)

    def start_to_report(self, config: Path) -> None:
        our_command, their_command = self.commands(config)
        ours = Contender(our_command, expected_error="inplace-conflict")
        theirs = Contender([*their_command, "--anomaly"], expected_error="modified by an inplace operation")
        race({"culprit": ours, "PyTorch": theirs}, self.options.rounds)
        print(
            f"Start to report on a fault in the first step: {statistics.median(ours.seconds) * 1000:.0f} ms, against "
            f"{statistics.median(theirs.seconds):.2f} s in anomaly mode ({ratio(theirs, ours):.0f}x). "
            "Nearly all of PyTorch's time here is start-up."
        )
