"""Jobs of several ranks: every program in rank_cases/, and the picture of a job that has stalled."""

import signal
import subprocess
import time

from case_folders import suite_for
from watching import EXECUTABLE, PYTHON, Running, marked_line, merge, watch

STALLS = "programs/stalls.py"

outcome, test_case, test_nothing_else_is_reported = suite_for("rank_cases")


def test_the_page_sets_the_ranks_side_by_side(outcome, tmp_path):
    page = subprocess.run(
        [EXECUTABLE, "report", outcome.save(tmp_path / "report.json"), "--html", "-"],
        capture_output=True,
        text=True,
        check=False,
    ).stdout
    assert '<th scope="col">rank 0</th><th scope="col">rank 1</th>' in page
    assert '<tr class="parted"><td><code>all_gather of float32 [4]</code>' in page


def at(marker, function):
    return f"stalls.py:{marked_line(STALLS, '# ' + marker)} in {function}"


def until_ready(job, processes):
    for _ in range(processes):
        assert job.process.stdout.readline() == "ready\n"


def test_a_stall_is_pictured_and_left_alone(tmp_path):
    job = Running("watch", "--stop", "--hang-after", "2", "--dir", tmp_path, "--", PYTHON, STALLS, "checkpoint", "data")
    until_ready(job, 5)
    while "ranks 1 and 2" not in (waiting := job.process.stderr.readline()):
        assert waiting
    assert at("waits", "slow_checkpoint") in waiting
    assert "last collective: number 2, barrier" in waiting

    # While it is stuck, from any node.
    places = {(each["role"], each.get("state")): each for each in merge(tmp_path).report["environment"]["stall"][::-1]}
    assert places["rank", None]["numbers"] == [0]
    assert places["rank", None]["place"].endswith(at("saves", "save_slowly"))
    assert places["a DataLoader worker of process", "stopped"]["place"] == at("stops", "__getitem__")
    assert "in __getitem__" in places["a DataLoader worker of process", "running"]["place"]
    assert at("reads", "read_stuck_data") in places["process", None]["place"]

    assert job.process.poll() is None
    job.process.send_signal(signal.SIGTERM)
    assert job.finish().findings == []


def test_an_interrupt_gives_the_same_picture():
    job = Running("watch", "--", PYTHON, STALLS, "checkpoint")
    until_ready(job, 3)
    time.sleep(3)
    job.process.send_signal(signal.SIGTERM)
    outcome = job.finish()
    assert (outcome.status, outcome.report["status"], outcome.findings) == (2, "interrupted", [])
    assert "stalled: ranks 1 and 2: stalls.py" in outcome.err
    assert at("saves", "save_slowly") in outcome.err


def test_a_deadlock_is_an_error():
    outcome = watch("--stop", "--hang-after", "1", "--", PYTHON, STALLS, "deadlock")
    (finding,) = outcome.findings
    assert (outcome.status, finding["rule"], finding["evidence"]["differs"]) == (1, "collective-mismatch", "order")
