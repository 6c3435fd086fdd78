"""Compares what `python -m cases` printed with culprit's findings. It needs only the standard library."""

import os
import re
from pathlib import Path

FOLDER = Path(__file__).parent


def names_in(path):
    return re.findall(r"^@(?:expects|healthy|warns).*\ndef (\w+)", path.read_text(), re.MULTILINE)


def files(device):
    """The files with cases that can run on a device."""
    left_out = ["accelerator", "devices"] if device == "cpu" else []
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        left_out.append("memory_limit")  # ASan's own allocator hangs under such a limit.
    return [path for path in sorted(FOLDER.glob("*.py")) if names_in(path) and path.stem not in left_out]


def names(device):
    """The cases that run on a device, found without importing PyTorch."""
    return [name for path in files(device) for name in names_in(path)]


def problems(case, findings):
    """Each way in which a case did not go as it should, in words. `findings` are those of the whole run."""
    own = [finding for finding in findings if belongs(finding, case)]
    return [*problems_of_the_process(case), *problems_of_the_findings(case, own)]


def strays(cases, findings):
    return [finding for finding in findings if not any(belongs(finding, case) for case in cases.values())]


def place(site):
    return [site.get("file"), site.get("line")]


def belongs(finding, case):
    return place(finding["cause"]) in case["lines"][""] or place(finding["symptom"]) in case["lines"][""]


def problems_of_the_process(case):
    death = case["death"]
    if case["rule"] is None and death:
        yield f"a healthy program died: {death}"
    asserts = case["rule"] == "device-assert" or case["evidence"].get("harm") == "assert"
    if asserts and case["device"] != "cpu" and "device-side assert" not in (death or ""):
        yield f"it should die of its assert, but its death was: {death}"
    if case["device"] != "sim":
        return
    if not (counters := case["counters"]):
        yield f"it crashed: {death}"
        return
    if counters["hazards"]:
        yield f"{counters['hazards']} reads raced with a write on another stream"
    # If culprit is the first to meet the error, the program still has to meet it once.
    if counters["calls_after_error"] > 1:
        yield f"{counters['calls_after_error']} calls went to the device after its assert"


def problems_of_the_findings(case, findings):
    wanted = [(case["rule"], case["severity"])] if case["rule"] else []
    if [(finding["rule"], finding["severity"]) for finding in findings] != wanted:
        found = [(finding["rule"], finding["severity"], finding["message"]) for finding in findings]
        yield f"expected {wanted}, found {found}; its death was: {case['death']}"
        return
    for finding in findings:
        for part in ("cause", "symptom"):
            marked = case["lines"][f"# {part}"]
            if (marked or part == "cause") and place(finding[part]) not in marked:
                yield f"the {part} is at {place(finding[part])}, not at {marked}: {finding['message']}"
        for part in ("cause", "evidence"):
            for key, value in case[part].items():
                expected = value + case["earlier_steps"] if key in ("step", "trained_steps") else value
                if finding[part].get(key) != expected:
                    yield f"{part}.{key} is {finding[part].get(key)!r}, not {expected!r}"
