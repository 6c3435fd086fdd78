"""For tools/package: finds one fault in each of three ways, with the `culprit` module of this environment."""

import contextlib
import subprocess
import sys
from pathlib import Path
from typing import Any

import culprit
from jupyter_client.manager import start_new_kernel

FAULT = "import torch; out = torch.ones(2, requires_grad=True).sigmoid(); out *= 2; out.sum().backward()"
HEADLINE = "error[inplace-conflict]"

package = Path(culprit.__file__).parent
assert package.is_relative_to(sys.prefix) and (package / "py.typed").exists(), package

with contextlib.suppress(RuntimeError), culprit.watch(quiet=True) as report:
    exec(FAULT)
assert HEADLINE in report.text, report.text

Path("fault_test.py").write_text(f"def test():\n    {FAULT}\n")
tests = subprocess.run([sys.executable, "-m", "pytest", "--culprit"], capture_output=True, text=True, check=False)
assert HEADLINE in tests.stdout, tests

outputs: list[dict[str, Any]] = []
manager, client = start_new_kernel()
try:
    for cell in ("%load_ext culprit", FAULT):
        client.execute_interactive(cell, output_hook=outputs.append, timeout=600)
finally:
    client.stop_channels()
    manager.shutdown_kernel()
assert HEADLINE in str(outputs), outputs
