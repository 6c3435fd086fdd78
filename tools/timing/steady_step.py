"""The time of one of culprit's steps, once the first ones are past."""

import os
import pty
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def steady_step(
    command: list[str], rounds: int, round_seconds: float, warm_up_steps: int, cpu_time: bool = False
) -> float:
    """Seconds for one step of a run without end, read off its progress bar."""
    screen, terminal = pty.openpty()
    process = subprocess.Popen([*command, "--epochs", "1000000"], stdout=terminal, stderr=terminal)
    os.close(terminal)
    marks: list[tuple[float, int]] = []
    text = ""
    try:
        while len(marks) < rounds + 1:
            text += os.read(screen, 4096).decode(errors="replace")
            bars = re.findall(r"epoch (\d+)/\d+ \[.*?\] +(\d+)/(\d+) ", text)
            now = cpu_seconds(process.pid) if cpu_time else time.perf_counter()
            if not bars:
                continue
            epoch, step, steps = map(int, bars[-1])
            text, done = "", (epoch - 1) * steps + step
            if done >= warm_up_steps and (not marks or now - marks[-1][0] > round_seconds):
                marks.append((now, done))
    except OSError:
        sys.exit(f"{' '.join(command)} ended early:\n{text[-2000:]}")
    finally:
        process.kill()
        process.wait()
        os.close(screen)
    return statistics.median((b[0] - a[0]) / (b[1] - a[1]) for a, b in zip(marks, marks[1:]))
