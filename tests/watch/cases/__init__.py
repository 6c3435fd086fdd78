"""Small PyTorch programs with known answers. Run as a module, this runs each in a forked process of its own.

A line that ends in `# cause` is where the finding must point, and one with `# symptom` where it must surface.
"""

CASES = []


def expects(rule, severity="error", cause=None, on_device=None, **evidence):
    """`on_device` is the evidence that is left where the operands cannot be inspected, if that is less."""

    def register(program):
        wanted = {"rule": rule, "severity": severity, "cause": cause or {}, "evidence": evidence}
        CASES.append((program, {**wanted, "on_device": on_device or evidence}))
        return program

    return register


healthy = expects(None)
