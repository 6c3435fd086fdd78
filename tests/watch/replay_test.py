"""`--save-repro` writes a script that repeats the failing step without the program or its data."""

import json
import subprocess
from pathlib import Path

import pytest
from cases import verdicts
from watching import ENVIRONMENT, HERE, PYTHON, watch

LATE = verdicts.names_in(HERE / "cases/late.py")
NAMES = [*LATE, "adam_epsilon_vanishes_in_half", "labels_shifted_twice", "attention_row_fully_masked"]
WITHOUT_SCRIPT = {
    "in_the_update",  # A later update is not taped.
    "stale_graph_after_an_unobserved_update",  # These have no NaN that does harm, and no assert.
    "replays_that_leave_no_trace",
    "scaler_under_a_default_device",
}

RUN_EACH = """
import contextlib, io, json, runpy, sys
results = {}
for path in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            status = runpy.run_path(path) and 0
        except SystemExit as end:
            status = end.code
    results[path] = status, out.getvalue()
print(json.dumps(results))
"""


def run_each(scripts, device):
    code = ("import device\n" if device == "sim" else "") + RUN_EACH
    return json.loads(subprocess.check_output([PYTHON, "-c", code, *scripts], cwd=HERE, env=ENVIRONMENT))


@pytest.fixture(scope="module", params=["cpu", "sim"])
def replays(request, tmp_path_factory):
    """By case: its finding, and its script's status and output. One script is also run with its fault mended."""
    folder = tmp_path_factory.mktemp("repros")
    outcome = watch(
        "--save-repro", folder, "--", PYTHON, "-m", "cases", *NAMES, env={"CULPRIT_TEST_DEVICE": request.param}
    )
    cases, findings = json.loads(outcome.out), {}
    for name in NAMES:
        assert verdicts.problems(cases[name], outcome.findings) == []
        findings[name] = next((each for each in outcome.findings if verdicts.belongs(each, cases[name])), None)
    scripts = {name: each["evidence"]["replay"] for name, each in findings.items() if name not in WITHOUT_SCRIPT}

    faulty, scripts["mended"] = Path(scripts["in_the_middle_of_a_forward"]), str(folder / "mended.py")
    Path(scripts["mended"]).write_text(faulty.read_text().replace("aten.log(", "aten.abs("))
    (folder / "mended.safetensors").symlink_to(faulty.with_suffix(".safetensors"))
    results = run_each(scripts.values(), request.param)
    return {name: (findings.get(name), *results[script]) for name, script in scripts.items()}


@pytest.mark.parametrize("name", sorted(set(NAMES) - WITHOUT_SCRIPT))
def test_it_fails_at_the_same_op_and_line(replays, name):
    finding, status, output = replays[name]
    site = finding["symptom" if finding["rule"] == "device-assert" else "cause"]
    assert status == 1, output
    for part in (f"`{site['op']}`", f"{site['file']}:{site['line']}", site["source"].strip()):
        assert part in output


def test_it_passes_once_the_fault_is_mended(replays):
    assert replays["mended"][1:] == (0, "The fault did not come again.\n")


def test_it_holds_only_what_leads_to_the_fault(replays):
    script = Path(replays["in_the_middle_of_a_forward"][0]["evidence"]["replay"])
    assert script.stat().st_mode & 0o777 == 0o600
    statements = [line for line in script.read_text().splitlines() if "aten." in line and "=" in line]
    assert 'model.0.0.weight"]' in "".join(statements) and "aten.log(" in statements[-1]
    assert not any("tanh" in line or "model.1." in line for line in statements)
