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
REPORT, EVIDENCE = (
    jsonschema.Draft202012Validator(json.loads((ROOT / f"schemas/{name}.schema.json").read_text()))
    for name in ("report", "evidence")
)
ENVIRONMENT = {
    "CULPRIT_CACHE_DIR": str(EXECUTABLE.parents[1] / "adapters"),
    **os.environ,
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
}


def checked(report):
    REPORT.validate(report)
    for finding in report["findings"]:
        EVIDENCE.validate(finding)
    return report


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
            report = checked(json.loads(self.path.read_text()))
        return Outcome(self.process.returncode, out, err, report)


def watch(*words, env=None):
    return Running("watch", *words, env=env).finish()


def shell(script, *options, env=None):
    return watch(*options, "--", "sh", "-c", script, env=env)


def merge(folder):
    return Running("report", folder).finish()


def run_and_watch(configs, folder):
    """For each config, the findings of `run`, and of `watch` on its export. PyTorch starts once for all."""

    def culprit(*words):
        done = subprocess.run([EXECUTABLE, *words], capture_output=True, text=True, check=False)
        assert done.returncode in (0, 1), done.stderr
        return done.stdout

    scripts = {config: folder / f"{config.parent.name}_{config.stem}.py" for config in configs}
    for config, script in scripts.items():
        script.write_text(culprit("export", config))
    outcome = watch("--", PYTHON, "programs/each_script.py", *scripts.values())
    assert "failed to run" not in outcome.err
    assert {finding["cause"]["file"] for finding in outcome.findings} <= {str(script) for script in scripts.values()}
    return {
        config: {
            "run": checked(json.loads(culprit("run", config, "--device", "cpu", "--json", "-")))["findings"],
            "watch": [finding for finding in outcome.findings if finding["cause"]["file"] == str(script)],
        }
        for config, script in scripts.items()
    }


def marked_line(program, marker="# cause"):
    lines = (HERE / program).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(marker))
