"""`culprit report DIR` on made-up logs of ranks: late, stale and damaged ones, and very many."""

import json
import subprocess
import time

from merge_test import Launch
from watching import EXECUTABLE, merge

REDUCE = {"op": "all_reduce", "dtype": "float32", "shape": [8], "elements": 8, "waypoint": 0}
BARRIER = {"op": "barrier", "waypoint": 1}
KEPT = 512


def waypoint(line):
    site = {"file": "/job/train.py", "line": line, "source": f"result = step_{line}(model, batch)"}
    branches = [{"kind": "loop", "site": {**site, "line": 1}}] * 3
    return {"stack": [site] * 3, "branches": branches, "visits": {"count": 1, "group": 1}}


def details(waypoints=2, norms=()):
    replica = {"made_after": 0, "parameters": [{"name": "weight"}], "norms": list(norms)}
    return json.dumps({"waypoints": [waypoint(10 + line) for line in range(waypoints)], "replicas": [replica]})


def write_log(launch, rank, reductions, size=2, barrier=False, left=False, started=0, checksums=(), rest=None):
    calls = ([0] * min(reductions, KEPT) + [1] * barrier)[-KEPT:]
    count = reductions + barrier
    group = {"key": "world", "ranks": list(range(size)), "own_rank": rank, "count": count, "was_left": left}
    group |= {"kinds": [REDUCE, BARRIER], "latest": calls, "steps": list(range(count - len(calls), count))}
    log = {"rank": rank, "started": started, "updated": started + 10, "has_ended": left, "groups": [group]}
    log["replicas"] = [{"checksums": list(checksums)}]
    (launch.folder / f"rank-{started}-{rank}.log").write_text(f"{json.dumps(log)}\n{rest or details()}\n")


def rules(folder):
    return [finding["rule"] for finding in merge(folder).findings]


def test_a_log_that_is_late_is_no_finding(tmp_path):
    first, second = Launch(tmp_path / "a"), Launch(tmp_path / "b")
    write_log(first, 0, 9000, barrier=True)
    outcome = merge(tmp_path)
    assert outcome.findings == []
    assert "no log of rank 1" in outcome.report["probes"]["collective-mismatch"]["reason"]
    for reductions in (0, 100, 8990, 9000):
        write_log(second, 1, reductions)
        assert rules(tmp_path) == []
    write_log(second, 1, 9001)
    assert rules(tmp_path) == ["collective-mismatch"]


def test_only_a_rank_that_says_so_has_left(tmp_path):
    launch = Launch(tmp_path / "a")
    write_log(launch, 0, 5)
    write_log(launch, 1, 4)
    assert rules(tmp_path) == []
    write_log(launch, 1, 4, left=True)
    assert merge(tmp_path).findings[0]["message"] == "rank 0 calls all_reduce of float32 [8], but rank 1 has left"


def test_an_earlier_job_on_the_same_port_is_not_compared_with_a_later(tmp_path):
    launch = Launch(tmp_path / "a")
    write_log(launch, 0, 4, left=True)
    write_log(launch, 1, 9, started=100)
    assert rules(tmp_path) == []


def test_two_jobs_at_once_on_one_port_are_reported_as_not_compared(tmp_path):
    first, second = Launch(tmp_path / "a"), Launch(tmp_path / "b")
    for rank in (0, 1):
        write_log(first, rank, 4)
    assert merge(tmp_path).report["probes"]["collective-mismatch"]["ran"]
    for rank in (0, 1):
        write_log(second, rank, 9, started=1)
    assert "two jobs" in merge(tmp_path).report["probes"]["collective-mismatch"]["reason"]


def test_checksums_are_compared_only_at_one_moment_and_beyond_rounding(tmp_path):
    launch = Launch(tmp_path / "a")

    def write(rank, moment, norm):
        checksum = {"collectives": moment, "round": moment, "digest": str(norm)}
        write_log(
            launch, rank, 64, left=True, checksums=[checksum], rest=details(norms=[{"round": moment, "values": [norm]}])
        )

    write(0, 32, 1.0)
    for moment, norm, found in [(16, 2.0, []), (32, 1.0000001, []), (32, 1.01, ["rank-divergence"])]:
        write(1, moment, norm)
        assert rules(tmp_path) == found


def test_a_damaged_log_counts_as_missing(tmp_path):
    launch = Launch(tmp_path / "a")
    write_log(launch, 0, 5)
    for text in (
        "",
        '{"rank": 1, "groups": [',
        "[1]\n",
        '{"rank": 7, "groups": [{"key": "world", "count": -3, "latest": [9]}]}\n7\n',
    ):
        (launch.folder / "rank-1.log").write_text(text)
        outcome = merge(tmp_path)
        assert (outcome.findings, outcome.report["probes"]["collective-mismatch"]["ran"]) == ([], False)


def test_a_thousand_ranks_merge_quickly_into_one_screen(tmp_path):
    size, rest = 1024, details(waypoints=100)
    checksums = [{"collectives": 2**level, "round": 2**level, "digest": "0123456789abcdef"} for level in range(16)]
    for node in range(size // 8):
        launch = Launch(tmp_path / f"node-{node}")
        stalled = []
        for rank in range(8 * node, 8 * node + 8):
            is_odd = rank == 700
            write_log(launch, rank, 10**6 - is_odd, size, barrier=is_odd, checksums=checksums, rest=rest)
            stalled.append({"role": "rank", "numbers": [rank], "place": f"train.py:{10 + is_odd} in main"})
        (launch.folder / "stall.log").write_text(json.dumps({"time": time.time(), "processes": stalled}) + "\n")

    # In 500 MB of address space, and 5 seconds of CPU time.
    limited = ["sh", "-c", 'ulimit -v 488281; ulimit -t 5; exec "$@"', "sh", EXECUTABLE, "report", tmp_path]
    done = subprocess.run(limited, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    text = done.stdout
    assert done.returncode == 1, text
    assert len(text.splitlines()) <= 24
    assert "ranks 0-699 and 701-1023 call all_reduce of float32 [8], but rank 700 calls barrier" in text
