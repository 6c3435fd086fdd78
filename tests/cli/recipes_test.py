"""Runs the recipes in docs/ci.md as they are written."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml
from conftest import BROKEN_STEP, ROOT, read_sarif, write_config
from junitparser import JUnitXml


def recipes(heading, language):
    section = (ROOT / "docs/ci.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(f"```{language}\n(.*?)```", section, re.DOTALL)


def shell(script):
    return subprocess.run(["bash", "-eo", "pipefail", "-c", script], capture_output=True, text=True, check=False)


@pytest.fixture(autouse=True)
def models(workspace):
    write_config("models/good.json")
    write_config("models/bad.json", BROKEN_STEP)


def test_baseline():
    [recipe] = recipes("Baselines", "sh")
    assert shell(recipe).returncode == 0


def test_github_actions(monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "summary.md")
    [recipe] = recipes("GitHub Actions", "yaml")
    steps = yaml.safe_load(recipe)["jobs"]["culprit"]["steps"]
    done = shell("\n".join(step["run"] for step in steps if "run" in step))
    assert done.returncode == 1
    assert "\n::error file=models/bad.json,line=" in done.stdout
    assert "inplace-conflict" in Path("summary.md").read_text()
    assert len(read_sarif(steps[-2]["with"]["sarif_file"])["results"]) == 1
    assert Path(steps[-1]["with"]["path"]).exists()


def test_gitlab():
    [recipe] = recipes("GitLab CI", "yaml")
    job = yaml.safe_load(recipe)["culprit"]
    assert shell("\n".join(job["script"])).returncode == 1
    assert JUnitXml.fromfile(job["artifacts"]["reports"]["junit"]).failures == 1
    assert all(Path(path).exists() for path in job["artifacts"]["paths"])


def test_ctest():
    [recipe] = recipes("CTest", "cmake")
    Path("CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.22)\nproject(models NONE)\n" + recipe)
    output = shell("cmake -G Ninja -B build && ctest --test-dir build").stdout
    assert re.search(r"good \.+ +Passed", output)
    assert re.search(r"bad \.+\*+Failed", output)


def test_jq():
    [recipe] = recipes("jq", "sh")
    expected = [line[2:] for line in recipe.splitlines() if line.startswith("# ")]
    done = shell(recipe)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-len(expected) :] == expected
