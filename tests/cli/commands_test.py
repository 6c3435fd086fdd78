"""fix, summary, init, help and completion."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest
from conftest import BROKEN_STEP, HEALTHY_STEP, culprit, write_config


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_fix_shows_a_diff_and_writes_only_when_asked(newline):
    config = Path(write_config("m.json", BROKEN_STEP))
    before = (b"// keep me\n" + config.read_bytes()).replace(b"\n", newline)
    config.write_bytes(before)
    shown = subprocess.run(["culprit", "fix", config], capture_output=True, check=False)
    assert shown.returncode == 1
    assert config.read_bytes() == before

    subprocess.run(["patch", "--binary", "-p0", "-o", "patched.json"], input=shown.stdout, check=True)
    culprit("fix", config, "--write")
    assert config.read_bytes() == Path("patched.json").read_bytes() != before
    assert config.read_bytes().startswith(b"// keep me" + newline)
    culprit("run", config, "--fail-on", "warning")


@pytest.mark.parametrize(("step", "status"), [(HEALTHY_STEP, 0), (["model(x).argmax(1).float().mean().backward()"], 1)])
def test_fix_leaves_alone_what_it_cannot_or_need_not_mend(step, status):
    before = Path(write_config("m.json", step)).read_text()
    assert culprit("fix", "m.json", "--write", status=status).stdout == ""
    assert Path("m.json").read_text() == before


def test_fix_fails_while_a_later_error_remains():
    late = "if epoch == 99: model(x.t())"
    write_config("m.json", [*BROKEN_STEP, late], epochs=100)
    assert "error[invalid-op]" in culprit("fix", "m.json", "--write", status=1).stderr
    culprit("run", "m.json", "--epochs", "99")


def test_fix_leaves_what_is_ignored_or_in_the_baseline():
    before = Path(write_config("m.json", BROKEN_STEP)).read_text()
    culprit("run", "m.json", "--json", "base.json", status=1)
    for known in (["--ignore", "inplace-conflict"], ["--baseline", "base.json"]):
        culprit("fix", "m.json", "--write", *known)
        assert Path("m.json").read_text() == before


def test_init_writes_a_config_that_runs_and_overwrites_nothing():
    culprit("init")
    for command in ("run", "check"):
        assert "no findings" in culprit(command, "model.json").stdout
    Path("model.json").write_text("mine")
    culprit("init", status=2)
    assert Path("model.json").read_text() == "mine"


def test_every_command_has_examples_that_use_its_own_flags():
    commands = re.findall(r"^  (\w+)  ", culprit("--help").stdout, re.MULTILINE)
    assert {"run", "check", "fix"} <= set(commands)
    for command in commands:
        options, examples = culprit(command, "--help").stdout.split("Examples:")
        for example in examples.strip().splitlines():
            flags = [word for word in shlex.split(example.split(" -- ")[0]) if word.startswith("--")]
            assert all(flag in options for flag in flags), example


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("culprit che", ["check"]),
        ("culprit run m.json --sa", ["--save-repro", "--sarif"]),
        ("culprit check --fail-on w", ["warning"]),
        ("culprit explain non", ["non-finite"]),
        ("culprit run m", []),
    ],
)
def test_completion(typed, offered):
    words = f"COMP_WORDS=({typed}); COMP_CWORD={typed.count(' ')}"
    script = f'source <(culprit completion); {words}; _culprit; echo "${{COMPREPLY[@]}}"'
    assert subprocess.check_output(["bash", "-c", script], text=True).split() == offered


def test_summary_lists_shapes_parameters_and_memory():
    objects = {"model": "Sequential(Linear(3, 500), ReLU(), Linear(500, 2))", "optimizer": "SGD(model.parameters())"}
    text = culprit("summary", write_config("m.json", objects=objects)).stdout
    assert re.search(r"model\.0 +Linear +\[4, 500\] +2,000\n", text)
    assert "3,002 parameters" in text
    assert re.search(r"Gradients +12008 bytes", text)


def test_summary_shows_the_layers_before_one_that_does_not_fit():
    objects = {"model": "Sequential(Linear(3, 5), Linear(6, 2))", "optimizer": "SGD(model.parameters())"}
    done = culprit("summary", write_config("m.json", objects=objects), status=1)
    assert "[4, 5]" in done.stdout
    assert "4x5 and 6x2" in done.stderr


def test_summary_lists_each_module_before_its_own_children():
    objects = {
        "net": "Sequential(Sequential(Linear(3, 2)), Sequential(Tanh()))",
        "model": "DistributedDataParallel(net)",
        "criterion": "MSELoss()",
    }
    write_config("model.json", ["loss = criterion(model(x), y)"], objects=objects)
    table = culprit("summary", "model.json").stdout.split("\n\n")[0]
    names = [row.split()[0] for row in table.splitlines()[1:]]
    assert names == ["model", "net", "net.0", "net.0.0", "net.1", "net.1.0", "criterion"]
