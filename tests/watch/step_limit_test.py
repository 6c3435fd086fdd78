from watching import PYTHON, watch


def test_steps_ends_each_kind_of_loop_cleanly_and_draws_no_finding():
    outcome = watch("--steps", "40", "--", PYTHON, "programs/limited.py")
    assert (outcome.status, outcome.findings) == (0, []), outcome.err
    last = dict(line.rsplit(" ", 1) for line in outcome.out.splitlines())
    assert last == {"optimizer 0": "40", "by hand 0": "40", "optimizer 1": "40"}
    assert (outcome.report["steps_completed"], outcome.report["environment"]["step_limit"]) == (40, 40)
