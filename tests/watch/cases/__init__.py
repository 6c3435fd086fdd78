"""Small PyTorch programs with known answers, for the CPU, the test device `sim`, or `cuda`.

    CULPRIT_TEST_DEVICE=sim culprit watch -- python -m cases [--warm] [NAME...]

runs each in a forked process of its own and prints JSON, which verdicts.py compares with the report.
A line that ends in `# cause` is where the finding must point, and one with `# symptom` where it must surface.
"""

CASES = []


def expects(rule, severity="error", cause=None, **evidence):
    """Steps are counted from the start of the case."""

    def register(program):
        CASES.append((program, {"rule": rule, "severity": severity, "cause": cause or {}, "evidence": evidence}))
        return program

    return register


def warns(rule, **evidence):
    return expects(rule, severity="warning", **evidence)


healthy = expects(None)
