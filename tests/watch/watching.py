"""Runs the built executable, $CULPRIT, on programs under the Python that has torch, $CULPRIT_TEST_PYTHON."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import jsonschema

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
EXECUTABLE = Path(os.environ.get("CULPRIT", ROOT / "build/bin/culprit")).resolve()
PYTHON = os.environ.get("CULPRIT_TEST_PYTHON", sys.executable)
SCHEMA = json.loads((ROOT / "schemas/report.schema.json").read_text())
ENVIRONMENT = {
    "CULPRIT_CACHE_DIR": str(EXECUTABLE.parents[1] / "adapters"),
    **os.environ,
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


@dataclasses.dataclass
class Outcome:
    status: int
    out: str
    err: str
    report: dict

    @property
    def findings(self):
        return self.report["findings"]

    def save(self, path):
        path.write_text(json.dumps(self.report))
        return path


class Running:
    def __init__(self, command, *words, env=None, **options):
        self.scratch = tempfile.TemporaryDirectory()
        self.path = Path(self.scratch.name, "report.json")
        options |= dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        words = [EXECUTABLE, command, "--json", self.path, *words]
        self.process = subprocess.Popen(words, text=True, cwd=HERE, env={**ENVIRONMENT, **(env or {})}, **options)

    def finish(self, given=None):
        with self.scratch:
            try:
                out, err = self.process.communicate(given, timeout=900)
            finally:
                self.process.terminate()
            report = json.loads(self.path.read_text())
        jsonschema.validate(report, SCHEMA)
        return Outcome(self.process.returncode, out, err, report)


def watch(*words, env=None):
    return Running("watch", *words, env=env).finish()


def shell(script, *options, env=None):
    return watch(*options, "--", "sh", "-c", script, env=env)


def merge(folder):
    return Running("report", folder).finish()


def marked_line(program, marker="# cause"):
    lines = (HERE / program).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(marker))
