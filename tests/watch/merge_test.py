"""`culprit report DIR` on made-up records, including late, missing and torn ones."""

import json

import pytest
from watching import merge


class Launch:
    def __init__(self, folder, status=0):
        self.folder = folder
        folder.mkdir()
        self.write("launch", command=["train"], host=folder.name, time=0)
        self.write("attached", probe="torch", time=0)
        if status is not None:
            self.write("exit", status=status, time=99)

    def write(self, kind, pid=1, time=1, **fields):
        with open(self.folder / f"{pid}.jsonl", "a") as file:
            print(json.dumps({"record": kind, "pid": pid, "time": time, **fields}), file=file)

    def incident(self, rank, line, kind="incident", rule="non-finite", time=1, step=3, kernel="", **evidence):
        site = {"file": "train.py", "line": line, "source": f"f{line}()", "rank": rank, "step": step, "kernel": kernel}
        incident = {"rule": rule, "cause": site, "symptom": site, "evidence": evidence}
        self.write(kind, pid=rank, time=time, key=str(line), incident=incident)


@pytest.fixture
def nodes(tmp_path):
    return Launch(tmp_path / "a"), Launch(tmp_path / "b")


def causes(folder):
    return [(f["cause"]["rank"], f["cause"]["line"], f["severity"]) for f in merge(folder).findings]


def test_the_origin_wins_although_its_clock_is_behind(tmp_path, nodes):
    nodes[0].incident(0, 20, origin="rank", time=1)
    nodes[1].incident(1, 10, kind="provisional", origin="op", time=5)
    assert causes(tmp_path) == [(1, 10, "error")]


def test_a_sender_that_came_to_no_harm_is_found_by_its_lead(tmp_path, nodes):
    nodes[0].incident(0, 20, origin="rank")
    assert causes(tmp_path) == [(0, 20, "error")]
    nodes[1].incident(1, 5, kind="lead", origin="op", step=0)
    nodes[1].incident(1, 10, kind="lead", origin="op")
    assert causes(tmp_path) == [(1, 10, "error")]


def test_a_lead_alone_is_no_finding(tmp_path, nodes):
    nodes[1].incident(1, 10, kind="lead", origin="op")
    assert merge(tmp_path).status == 0


def test_a_later_record_revises_an_earlier_one(tmp_path, nodes):
    nodes[0].incident(0, 10, kind="provisional", origin="op")
    nodes[0].incident(0, 10, origin="op", skipped=True, time=2)
    assert causes(tmp_path) == [(0, 10, "warning")]


def test_one_fault_on_every_rank_is_one_finding(tmp_path, nodes):
    nodes[0].incident(0, 10, rule="inplace-conflict", step=4)
    nodes[1].incident(1, 10, rule="inplace-conflict", time=2)
    nodes[1].incident(1, 30, rule="inplace-conflict", time=3)
    assert causes(tmp_path) == [(1, 10, "error"), (1, 30, "error")]
    assert merge(tmp_path).findings[0]["evidence"]["ranks"] == [0, 1]


def test_a_generated_kernel_gets_the_line_of_its_compiled_call(tmp_path, nodes):
    call = {"file": "train.py", "line": 7, "source": "model(x)"}
    nodes[0].write("lead", pid=0, key="compiled", incident={"rule": "device-assert", "cause": call, "symptom": call})
    for kernel, line in [("asserting", 20), ("triton_poi_fused_embedding_0", 7)]:
        nodes[0].incident(0, 20, rule="device-assert", kernel=kernel, checks="trap", exact=True)
        (finding,) = merge(tmp_path).findings
        assert (finding["cause"]["line"], finding["cause"]["kernel"]) == (line, kernel)
    assert "TORCHDYNAMO_DISABLE=1" in finding["fixes"][0]["description"]


def test_a_trap_joins_the_assert_that_explains_it(tmp_path, nodes):
    nodes[0].incident(0, 99, rule="device-assert", checks="trap", kernel="nll_loss_kernel")
    nodes[0].incident(0, 10, rule="device-assert", checks="class", value=7, size=3, time=2)
    (finding,) = merge(tmp_path).findings
    assert (finding["cause"]["line"], finding["symptom"]["kernel"]) == (10, "nll_loss_kernel")


@pytest.mark.parametrize("kernel", ["nll_loss_kernel", ""], ids=["one suspect", "several"])
@pytest.mark.parametrize("trap_time", [1, 3])
@pytest.mark.parametrize(
    ("rule", "evidence"),
    [("device-assert", {"checks": "class", "value": 7, "size": 3}), ("non-finite", {"origin": "op", "harm": "assert"})],
)
def test_a_trap_that_is_noticed_late_leaves_the_adapters_finding(tmp_path, nodes, rule, evidence, trap_time, kernel):
    nodes[0].incident(0, 10, rule=rule, time=2, **evidence)
    noticed = {"module": "libc10_cuda.so", "op": "c10::cuda::memcpy_and_sync", "rank": 0}
    trap = {
        "rule": "device-assert",
        "cause": {"kernel": kernel, "rank": 0} if kernel else noticed,
        "symptom": noticed,
        "evidence": {"checks": "trap", "exact": bool(kernel)},
    }
    nodes[0].write("incident", pid=0, time=trap_time, probe="cupti", incident=trap)
    nodes[0].write("asserts", time=4, evidence={"assertion": "t >= 0 && t < n_classes", "threads": 1})
    (finding,) = merge(tmp_path).findings
    assert (finding["rule"], finding["cause"]["line"], finding["symptom"].get("kernel", "")) == (rule, 10, kernel)
    assert finding["evidence"]["assertion"] == "t >= 0 && t < n_classes"


def test_a_torn_last_line_loses_nothing_before_it(tmp_path, nodes):
    nodes[0].incident(0, 10, origin="op")
    with open(nodes[0].folder / "0.jsonl", "a") as file:
        file.write('{"record": "incident", "inci')
    assert causes(tmp_path) == [(0, 10, "error")]


def test_a_damaged_line_is_not_clean(tmp_path, nodes):
    (nodes[0].folder / "5.jsonl").write_text("\0\0\0\n")
    assert merge(tmp_path).status == 2


@pytest.mark.parametrize(("status", "words"), [(None, "on c is still running, or was killed"), (9, "status 9 on c")])
def test_a_node_that_did_not_end_well(tmp_path, nodes, status, words):
    Launch(tmp_path / "c", status)
    outcome = merge(tmp_path)
    assert outcome.status == 2
    assert words in " ".join((outcome.out + outcome.err).split())


def test_what_a_test_found_stands_unless_it_passed(tmp_path, nodes):
    for line, (test, passed) in enumerate({"passes": True, "fails": False, "crashes": None}.items(), 1):
        site = {"file": "train.py", "line": line, "source": f"f{line}()"}
        incident = {"rule": "non-finite", "cause": site, "symptom": site, "evidence": {"origin": "op"}}
        nodes[0].write("incident", incident=incident, test=test, blocks=[test])
        if passed is not None:
            nodes[0].write("tested", block=test, passed=passed)
    assert [finding["evidence"]["test"] for finding in merge(tmp_path).findings] == ["fails", "crashes"]


def test_edits_come_from_our_own_interpreter(tmp_path):
    theirs, script = tmp_path / "python", tmp_path / "train.py"
    theirs.write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    theirs.chmod(0o755)
    script.write_text("weight.sub_(1)\n")
    site = {"file": str(script), "line": 1, "column": 1, "end_column": 15, "source": "weight.sub_(1)", "op": "sub_"}
    launch = Launch(tmp_path / "a")
    launch.write("launch", command=[str(theirs), str(script)])
    launch.write("attached", probe="torch", executable=str(theirs))
    launch.write("incident", incident={"rule": "leaf-inplace", "cause": site, "symptom": site, "evidence": {}})
    (finding,) = merge(tmp_path).findings
    assert any(fix.get("edits") for fix in finding["fixes"]) and not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("step", "rules"), [(3, {"ddp-reduction"}), (9, {"ddp-reduction", "collective-mismatch"})])
def test_only_a_mismatch_in_its_own_step_follows_from_a_failed_reduction(tmp_path, nodes, step, rules):
    nodes[0].incident(0, 20, rule="ddp-reduction")
    nodes[1].incident(1, 20, rule="collective-mismatch", step=step)
    assert {finding["rule"] for finding in merge(tmp_path).findings} == rules
