"""The `culprit` module, its plugin for pytest and its extension for IPython."""

import json
import os
import re
import subprocess

import pytest
from jupyter_client.manager import start_new_kernel
from watching import ENVIRONMENT, EXECUTABLE, HERE, PYTHON, ROOT, checked, marked_line, watch

PROGRAMS = HERE / "in_process"
INSTALLED = {"PYTHONPATH": f"{ROOT}/python:{PROGRAMS}", "PATH": f"{EXECUTABLE.parent}:{os.environ['PATH']}"}
PYTEST = ["-m", "pytest", "-p", "no:cacheprovider", "--rootdir", PROGRAMS, "--confcutdir", PROGRAMS]
PLUGIN = ["-p", "culprit.pytest_plugin"]
RULES = {"train": "non-finite", "overwrite": "inplace-conflict", "misfit": "invalid-op"}


def python(*words, env=None):
    env = {**ENVIRONMENT, **INSTALLED, **(env or {})}
    return subprocess.run([PYTHON, *words], env=env, capture_output=True, text=True, check=False)


def faults_in(findings):
    """By their marks in faults.py."""
    marks = {(rule, marked_line("in_process/faults.py", f"# {mark}")): mark for mark, rule in RULES.items()}
    return [
        marks.get((finding["rule"], finding["symptom" if "invalid" in finding["rule"] else "cause"]["line"]), finding)
        for finding in findings
    ]


@pytest.fixture(scope="module")
def blocks():
    done = python(PROGRAMS / "blocks.py")
    assert (done.returncode, done.stderr) == (0, "")
    return {name: checked(report) for name, report in json.loads(done.stdout).items()}


@pytest.mark.parametrize(("name", "steps"), [("healthy", 5), ("after a fault outside", 2), ("healthy inner", 3)])
def test_a_healthy_block(blocks, name, steps):
    assert (blocks[name]["status"], blocks[name]["findings"], blocks[name]["steps_completed"]) == ("clean", [], steps)


def test_each_block_has_its_own_faults(blocks):
    expected = {
        "first nan": ["train"],
        "second nan": ["train"],
        "overwrite": ["overwrite"],
        "misfit": ["misfit"],
        "other error": [],
        "failing inner": ["misfit"],
        "outer": ["train", "misfit"],
    }
    assert {name: faults_in(blocks[name]["findings"]) for name in expected} == expected


def test_a_block_sees_functions_that_were_imported_earlier(blocks):
    assert [each["rule"] for each in blocks["clipping that was imported earlier"]["findings"]] == [
        "ineffective-clipping"
    ]


def test_a_block_watches_its_workers(blocks):
    (finding,) = blocks["worker"]["findings"]
    assert finding["cause"]["line"] == marked_line("in_process/blocks.py", "# worker")


def test_a_block_under_watch_tells_both(stand_in):
    code = "import culprit, torch\nwith culprit.watch() as report: torch.fail()\nprint(report)"
    outcome = watch("--", PYTHON, "-c", code, env={**stand_in, "PYTHONPATH": f"{ROOT}/python:{stand_in['PYTHONPATH']}"})
    assert outcome.status == 1 and outcome.findings[0]["message"] in outcome.out


def test_what_cannot_be_watched_is_not_clean(stand_in, tmp_path):
    env = {"PYTHONPATH": f"{ROOT}/python:{stand_in['PYTHONPATH']}", "CXX": "absent", "CULPRIT_CACHE_DIR": str(tmp_path)}
    code = "import culprit\nwith culprit.watch() as report: import torch\nprint(report.status)"
    done = python("-c", code, env=env)
    assert done.stdout == "error\n" and "no C++ compiler" in done.stderr
    assert "FileNotFoundError: the `culprit` executable" in python("-c", code, env={**env, "PATH": ""}).stderr

    (tmp_path / "one_test.py").write_text("def test(): import torch")
    done = python(*PYTEST, *PLUGIN, "--culprit", tmp_path / "one_test.py", env=env)
    assert done.returncode == 0 and "PyTorch was not watched: no C++ compiler" in done.stdout


def test_the_plugin_does_nothing_without_its_flag(tmp_path):
    (tmp_path / "one_test.py").write_text(
        "import sys\ndef test(): assert not {'torch', 'culprit_watch'} & {*sys.modules}"
    )
    assert python(*PYTEST, *PLUGIN, tmp_path / "one_test.py").returncode == 0


def check_shown(path):
    shown = json.loads(path.read_text())
    assert len(shown) == 12
    for test, entry in shown.items():
        mark = re.search("::test_([a-z]+)", test)[1]
        assert faults_in(entry["findings"]) == ([] if mark == "none" else [mark]), test
        assert re.findall(r"error\[(.*?)\]", entry["text"]) == [finding["rule"] for finding in entry["findings"]]
        assert "culprit_watch" not in entry["text"]
        assert all(finding["evidence"]["test"] == test for finding in entry["findings"])


def test_pytest_with_the_flag(tmp_path):
    env = {"SHOWN": str(tmp_path / "shown")}
    done = python(*PYTEST, *PLUGIN, "-p", "recorder", "--culprit", PROGRAMS / "suite.py", env=env)
    assert done.returncode == 1 and "5 failed, 5 passed, 1 xfailed, 2 errors" in done.stdout, done.stdout
    check_shown(tmp_path / "shown")


def test_pytest_under_watch_with_xdist_and_without_the_module(tmp_path):
    env = {"SHOWN": str(tmp_path / "shown"), "PYTHONPATH": str(PROGRAMS)}
    outcome = watch("--", PYTHON, *PYTEST, "-p", "recorder", "-n", "1", PROGRAMS / "suite.py", env=env)
    check_shown(tmp_path / "shown")
    assert outcome.status == 1 and faults_in(outcome.findings) == ["train", "overwrite", "misfit"]
    assert outcome.findings[0]["evidence"]["tests"] == ["suite.py::test_train[1]", "suite.py::test_train[2]"]
    assert "test_none" not in str(outcome.findings)


def test_tests_that_pass_leave_the_job_clean(stand_in, tmp_path):
    (tmp_path / "one_test.py").write_text("""
import subprocess, sys
def test_child():
    assert subprocess.run([sys.executable, "-c", "import torch; torch.train(); torch.fail(); 1 / 0"]).returncode
""")
    outcome = watch("--", PYTHON, *PYTEST, tmp_path / "one_test.py", env=stand_in)
    assert (outcome.status, outcome.findings) == (0, []), outcome.err


def test_cells_in_a_real_kernel(tmp_path):
    env = {**ENVIRONMENT, **INSTALLED, "IPYTHONDIR": str(tmp_path)}
    manager, client = start_new_kernel(env=env, cwd=tmp_path)

    def run(code):
        outputs = []
        client.execute_interactive(code, output_hook=outputs.append, timeout=600)
        shown = [output["content"]["data"] for output in outputs if output["msg_type"] == "display_data"]
        findings = [each for data in shown for each in data["application/vnd.culprit.report+json"]["findings"]]
        text = re.sub(r"\x1b\[.*?m", "", "".join(data["text/plain"] for data in shown))
        return [(each["rule"], each["cause"]["file"], each["cause"]["line"]) for each in findings], text

    try:
        assert run("%load_ext culprit\nimport faults, torch") == ([], "")
        assert run("result = torch.ones(2, requires_grad=True).sigmoid()\nresult *= 2") == ([], "")
        findings, text = run("result.sum().backward()")
        assert findings == [("inplace-conflict", "Cell In[2]", 2)]
        assert "Cell In[2], line 2" in text and "result *= 2" in text
        for _ in range(2):
            assert [rule for rule, *_ in run("faults.spoil()")[0]] == ["non-finite"]
        assert run("two = torch.ones(2)\ntwo @ torch.ones(3)")[0] == [("invalid-op", "Cell In[6]", 2)]
        for healthy in ("faults.train(*faults.make())", "1 / 0", "", "%unload_ext culprit", "faults.overwrite()"):
            assert run(healthy) == ([], "")
    finally:
        client.stop_channels()
        manager.shutdown_kernel()
