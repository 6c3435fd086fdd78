"""Configs that are very long, deep or large, and what `check` says of the code that it leaves out."""

import json
import resource
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import BROKEN_STEP, EXECUTABLE, HEALTHY_STEP, culprit, read_report, write_config

OBJECTS = {"model": "Linear(3, 2)", "optimizer": "SGD(model.parameters(), lr=0.1)"}
ENDLESS_LOOP = ["for i in range(10**6):", "    for j in range(10**6): pass"]


def catches_sigterm(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("SigCgt:")[2].split()[0], 16) >> (signal.SIGTERM - 1) & 1


def interrupt(config, *flags, after=None, command="run", sent=signal.SIGTERM):
    """Interrupts culprit once it has printed `after`, and returns its report."""
    arguments = [EXECUTABLE, command, config, "--json", "report.json", *flags]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not catches_sigterm(process):
                time.sleep(0.01)
            if after:
                assert after in process.stderr.readline()
            time.sleep(0.3)
            process.send_signal(sent)
            assert process.wait(timeout=10) == 2
        finally:
            process.kill()
    report = read_report()
    assert report["status"] == "interrupted"
    return report


@pytest.mark.parametrize(
    "step",
    [
        ENDLESS_LOOP,
        ["[sum(range(10**6)) for i in range(10**6)]"],
        ["sum([torch.ones(1000, 1000)] * 10**6)"],
        ["a, b = [], []", "for i in range(100): a, b = [a, a], [b, b]", "a == b"],
    ],
)
def test_interrupt_inside_a_step_leaves_a_report(step):
    interrupt(write_config("a.json", step))


def test_ctrl_c_while_objects_are_built_leaves_a_report():
    objects = {**OBJECTS, "slow": "[len([j for j in range(10**6)]) for i in range(10**6)]"}
    interrupt(write_config("a.json", objects=objects), command="check", sent=signal.SIGINT)


def test_interrupted_rerun_keeps_the_finding_and_judges_no_fix():
    config = write_config("a.json", ["print('started')", *BROKEN_STEP, *ENDLESS_LOOP])
    (finding,) = interrupt(config, "--verify-fixes", after="started")["findings"]
    assert finding["rule"] == "inplace-conflict"
    assert not any(fix["verified"] or "rerun" in fix["description"] for fix in finding["fixes"])


def nested(first, wrap, *then):
    return ["if step == 0:", f"    a = b = {first}", f"    for i in range(10**5): a, b = {wrap}", *then]


@pytest.mark.parametrize("wrap", ["[a], [b]", "(a,), (b,)", "{0: a}, {0: b}"])
def test_deep_value_is_kept_and_freed_but_not_walked(wrap):
    functions = {"deep": {"inputs": [], "body": ["a = b = 0", f"for i in range(10**5): a, b = {wrap}", "return a"]}}
    culprit("run", write_config("a.json", functions=functions, objects={**OBJECTS, "in_snapshot": "deep()"}))
    for use in ("print(a)", "a == b"):
        done = culprit("run", write_config("a.json", nested(0, wrap, use)), status=2)
        assert "nested too deeply" in done.stdout + done.stderr


@pytest.mark.parametrize(
    "step",
    [
        nested(0, "(a,), b", "{a: 1}"),
        nested("int", "(a,), b", "isinstance(1, a)"),
        nested("x", "[a], b", "torch.amp.GradScaler().scale(a)"),
        nested("x", "[a], b", "DataParallel(model)(a)"),
        nested("ReLU()", "Sequential(a), b"),
        nested("Sequential()", "a, b.append(Sequential())[0]", "a(x)"),
        nested("Sequential()", "a, b.append(Sequential())[0]", "a.parameters()"),
        nested("StepLR(optimizer, 1)", "ChainedScheduler([a]), b", "a.step()"),
    ],
)
def test_deep_recursion_is_refused(step):
    done = culprit("run", write_config("a.json", step), status=2)
    assert "nested too deeply" in done.stdout + done.stderr


def test_recursion_from_deep_in_an_expression_is_refused():
    functions = {"f": {"inputs": [], "body": ["return f()" + " + 1" * 490]}}
    done = culprit("run", write_config("a.json", ["f()"], functions=functions), status=2)
    assert "nested too deeply" in done.stdout + done.stderr


def test_long_chain_of_gradients_is_freed():
    step = ["a = b = torch.ones(1)", "for i in range(10**5):", "    b.grad = torch.ones(1)", "    b = b.grad"]
    culprit("run", write_config("a.json", step), "--steps", "2")


def many_entries(n):
    return {
        "step": ["table = {}", f"for i in range({10 * n}): table[str(i)] = len(table)", "assert table == dict(table)"]
    }


def many_layers(n):
    return {"objects": {**OBJECTS, "model": f"Sequential(*[Linear(3, 3) for _ in range({n})], Linear(3, 2))"}}


def many_appended_layers(n):
    step = ["net = ModuleList()", f"for i in range({n}): x = net.append(Linear(3, 3))[i](x)"]
    return {"step": [*step, "net.load_state_dict(net.state_dict())", "net.children()"]}


def many_groups(n):
    optimizer = "SGD([{'params': p} for p in model.parameters()], lr=0.1)"
    return {"objects": {**many_layers(n)["objects"], "optimizer": optimizer}}


def many_objects(n):
    return {"objects": {**OBJECTS, **{f"layer{i}": "Linear(3, 3)" for i in range(n)}}}


@pytest.mark.parametrize("keys", [many_entries, many_layers, many_appended_layers, many_groups, many_objects])
def test_cost_follows_size(keys):
    def seconds(n):
        config, before = write_config("a.json", **keys(n)), resource.getrusage(resource.RUSAGE_CHILDREN)
        culprit("check", config, "--steps", "1")
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])

    assert seconds(12_000) < 30 * seconds(1000) + 0.2


def test_report_on_a_config_of_one_line_follows_its_size():
    def report_size(n):
        config = Path(write_config("a.json", [f"if len(x) > 9: a = {i}" for i in range(n)] + BROKEN_STEP))
        config.write_text(json.dumps(json.loads(config.read_text())))
        assert "^^^^^^^^ overwritten here" in culprit("check", config, "--json", "report.json", status=1).stdout
        return Path("report.json").stat().st_size

    assert report_size(1000) < 12 * report_size(100)


def undecided(step, **more):
    done = culprit("check", write_config("a.json", step, **more), "--json", "report.json")
    entries = read_report().get("undecided", [])
    assert ("undecided" in done.stdout) == bool(entries)
    lines = Path("a.json").read_text().splitlines()
    return [(entry["message"], json.loads(lines[entry["site"]["line"] - 1].rstrip(",")).strip()) for entry in entries]


def test_check_lists_each_stretch_that_it_never_reached_once():
    step = [
        *HEALTHY_STEP,
        "if epoch == 70:",
        "    a = 1",
        "    if a: b = 2",
        "c = x.t() if step == 99 else None",
        "d = step < 0 and 1",
    ]
    assert undecided(step, epochs=100) == [
        ("never reached this code", step[6].strip()),
        ("never reached this code", step[8]),
    ]
    assert undecided(["if step < 9: continue", "a = 1", "b = 2"]) == [("never reached this code", "a = 1")]
    assert undecided(HEALTHY_STEP, functions={"unused": {"inputs": [], "body": ["return 1"]}}) == []


@pytest.mark.parametrize("late", [["if epoch == 2:", "    x @ x"], ["if epoch < 5: continue", "x @ x"]])
def test_check_goes_on_to_the_epoch_that_code_waits_for(late):
    assert "invalid-op" in culprit("check", write_config("a.json", [*HEALTHY_STEP, *late], epochs=9), status=1).stdout


@pytest.mark.parametrize(
    ("total_steps", "lines", "status"),
    [
        (39, ["scheduler.step()"], 1),
        (40, ["scheduler.step()"], 0),
        (39, ["if scheduler.last_epoch < 39: scheduler.step()"], 0),
        (39, ["if step == 1: continue", "scheduler.step()"], 0),
    ],
)
@pytest.mark.parametrize("command", ["run", "check"])
def test_check_foresees_the_overrun_that_a_run_comes_to(command, total_steps, lines, status):
    objects = {"model": "Linear(3, 2)", "optimizer": "SGD(model.parameters(), lr=0.1)"}
    objects["scheduler"] = f"OneCycleLR(optimizer, 0.1, total_steps={total_steps})"
    culprit(command, write_config("cycle.json", [*HEALTHY_STEP, *lines], objects=objects, epochs=10), status=status)


def test_check_blames_nothing_on_a_value_that_it_made_up():
    step = [*HEALTHY_STEP, "seen = [loss.item()]", "assert sum(seen) < 0.9", "math.log(1 - seen[0]) / (seen[0] - 1)"]
    assert undecided(step)
    culprit("check", write_config("a.json", [*step, "assert len(x) == 5"]), status=1)
