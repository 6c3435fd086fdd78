"""Whole PyTorch jobs: what the program is left with, how it is stopped, and several ranks and nodes."""

import json
import socket
import struct
import subprocess
from pathlib import Path

import pytest
from watching import ENVIRONMENT, HERE, PYTHON, Running, marked_line, merge, watch


def test_results_are_bit_identical():
    plain = subprocess.check_output([PYTHON, "programs/healthy.py"], text=True, cwd=HERE, env=ENVIRONMENT)
    outcome = watch("--", PYTHON, "programs/healthy.py")
    assert (outcome.status, outcome.out, outcome.report["status"]) == (0, plain, "clean")
    assert outcome.report["steps_completed"] == 5
    assert [name for name, probe in outcome.report["probes"].items() if not probe["ran"]] in ([], ["cupti"])
    assert "not checked" not in outcome.err


def test_another_failure_is_not_clean_nor_blamed_on_an_op_that_was_caught():
    code = "import torch\ntry: torch.ones(2) @ torch.ones(3)\nexcept RuntimeError: pass\nraise RuntimeError('own')"
    outcome = watch("--", PYTHON, "-c", code)
    assert (outcome.status, outcome.findings, outcome.report["status"]) == (2, [], "error")
    assert outcome.report["environment"]["exit_status"] == 1
    assert "RuntimeError: own" in outcome.err


def test_without_a_compiler_the_program_runs_unwatched(tmp_path):
    env = {"CXX": "no-such-compiler", "CULPRIT_CACHE_DIR": str(tmp_path)}
    outcome = watch("--", PYTHON, "-c", "import torch; print(torch.ones(2).sum().item())", env=env)
    assert (outcome.status, outcome.out) == (2, "2.0\n")
    assert "no-such-compiler was not found" in outcome.report["probes"]["non-finite"]["reason"]


def read_safetensors(path):
    content = Path(path).read_bytes()
    (size,) = struct.unpack_from("<Q", content)
    data = content[8 + size :]
    return {name: data[slice(*about["data_offsets"])] for name, about in json.loads(content[8 : 8 + size]).items()}


def test_stop_ends_a_job_under_a_shell_and_keeps_the_batch(tmp_path):
    outcome = watch("--stop", "--save-repro", tmp_path, "--", "sh", "-c", '"$0" programs/endless.py; echo on', PYTHON)
    assert (outcome.status, outcome.out) == (1, "")
    assert outcome.err.count("error[device-assert]") == 1
    (finding,) = outcome.findings
    assert (finding["cause"]["line"], finding["evidence"]["sample"]) == (marked_line("programs/endless.py"), 9)
    assert Path(finding["evidence"]["repro"]).stat().st_mode & 0o777 == 0o600
    tensors = read_safetensors(finding["evidence"]["repro"])
    assert tensors["batch.1"] == tensors["operand.1"] == struct.pack("<4q", 2, 7, 1, 2)
    assert tensors["batch.0"] == struct.pack("<12f", *[1] * 12)


def test_ddp_broadcast_between_two_forwards():
    outcome = watch("--", PYTHON, "programs/two_forwards.py")
    (finding,) = outcome.findings
    assert finding["cause"]["line"] == marked_line("programs/two_forwards.py")
    assert (finding["evidence"]["writer"], finding["symptom"]["module"]) == ("ddp-broadcast", "net.1")
    assert finding["evidence"]["tensor"].startswith("net.1.running_")
    assert outcome.report["environment"]["exit_status"] == 1


def torchrun(*words):
    return [PYTHON, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", *words]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"--master-port={server.getsockname()[1]}"


def test_two_nodes_merge_into_the_rank_where_it_began(tmp_path):
    port = free_port()
    commands = [torchrun(port, "--nnodes=2", f"--node-rank={node}", "programs/ranks.py") for node in (0, 1)]
    nodes = [Running("watch", "--dir", tmp_path, "--", *command) for command in commands]
    assert [node.finish().status for node in nodes] == [1, 1]

    outcome = merge(tmp_path)
    (finding,) = outcome.findings
    cause = {key: finding["cause"][key] for key in ("line", "rank", "step", "pass")}
    assert cause == {"line": marked_line("programs/ranks.py"), "rank": 1, "step": 2, "pass": "backward"}
    assert (outcome.status, finding["evidence"]["ranks"]) == (1, [0, 1])


def test_two_nodes_find_where_their_ranks_part(tmp_path):
    port = free_port()
    commands = [torchrun(port, "--nnodes=2", f"--node-rank={node}", "programs/ranks.py", "skips") for node in (0, 1)]
    nodes = [Running("watch", "--stop", "--dir", tmp_path, "--", *command) for command in commands]
    for outcome in [*(node.finish() for node in nodes), merge(tmp_path)]:
        (finding,) = outcome.findings
        assert (outcome.status, finding["rule"]) == (1, "collective-mismatch")
        assert finding["cause"]["line"] == marked_line("programs/ranks.py", "# parts")


def test_the_ranks_of_an_earlier_job_in_the_folder_are_not_judged_again(tmp_path):
    for words, rule in ((["skips"], "collective-mismatch"), ([], "non-finite")):
        command = torchrun(free_port(), "--nproc-per-node=2", "programs/ranks.py", *words)
        outcome = watch("--stop", "--dir", tmp_path, "--", *command)
        assert [finding["rule"] for finding in outcome.findings] == [rule]
        if words:  # As if a scheduler had killed its supervisor before that noted the end.
            (records,) = tmp_path.glob("*/supervisor.jsonl")
            lines = records.read_text().splitlines(keepends=True)
            records.write_text("".join(line for line in lines if json.loads(line)["record"] != "exit"))
    assert "holds an earlier job" in watch("--dir", tmp_path, "--", "true").err


def test_a_killed_rank_is_no_clean_run_and_no_finding(tmp_path):
    outcome = watch(
        "--dir", tmp_path, "--", *torchrun(free_port(), "--nproc-per-node=2", "programs/ranks.py", "killed")
    )
    assert (outcome.status, outcome.findings) == (2, [])
    assert sorted(process["rank"] for process in outcome.report["environment"]["processes"]) == [0, 1]
    assert merge(tmp_path).status == 2


def test_helper_processes_raise_no_alarm():
    outcome = watch("--", *torchrun(free_port(), "programs/helpers.py"))
    assert outcome.status == 0, outcome.err


# torchrun itself signals the workers of its ranks.
@pytest.mark.parametrize(("launcher", "workers"), [([PYTHON], "1"), (torchrun(free_port()), "0")])
def test_sigterm_lets_the_job_save_its_checkpoint(launcher, workers):
    running = Running("watch", "--", *launcher, "programs/preempted.py", workers)
    assert running.process.stdout.readline() == "ready\n"
    running.process.terminate()
    outcome = running.finish()
    assert (outcome.out, outcome.report["status"]) == ("saved after 1 signal\n", "interrupted")
