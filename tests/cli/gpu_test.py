"""Choosing a device, doctor, traps and traces, on the simulated GPU of tests/cuda/simulator."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import EXECUTABLE, HEALTHY_STEP, culprit, read_report, write_config

FAKES = EXECUTABLE.parents[1] / "tests/fakes"
BAD_LABEL_STEP = ["loss = F.cross_entropy(model(x), (y[:, 0] * 0 + step).long())", "loss.backward()"]
PLAIN_CONVOLUTION = ["nn.Conv2d(2, 2, 3)(torch.ones(1, 2, 5, 5)).sum().backward()"]


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    if not (FAKES / "libsimulated_cuda.so").exists():
        pytest.skip("built without the CUDA toolkit")
    monkeypatch.setenv("CULPRIT_CUDA_MODULE", str(FAKES / "libsimulated_cuda.so"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(FAKES), prepend=":")
    monkeypatch.setenv("CULPRIT_CACHE_DIR", str(tmp_path / "cache"))
    return monkeypatch


def run(*arguments, step=HEALTHY_STEP, status=0):
    done = culprit("run", write_config("model.json", step), "--json", "report.json", *arguments, status=status)
    return read_report(), done


def events(category):
    return [
        event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event.get("cat") == category
    ]


def test_asking_for_a_gpu_that_is_not_there_is_an_error(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    report, _ = run("--device", "cuda", status=2)
    assert "no usable GPU" in json.dumps(report)
    assert report["steps_completed"] == 0

    report, _ = run()
    assert report["environment"]["device"] == "cpu"
    assert report["probes"]["cupti"]["reason"].startswith("the run is on the CPU: ")
    assert "not usable" in culprit("doctor").stdout
    culprit("doctor", "--require-gpu", status=2)


def test_auto_tests_a_gpu_once(gpu):
    report, first = run()
    assert report["environment"]["device"] == "cuda"
    assert report["probes"]["cupti"] == {"ran": True}
    assert "testing Simulated GPU" in first.stderr
    assert "testing" not in run()[1].stderr
    assert report["curves"]["train"]["loss"] == pytest.approx(
        run("--device", "cpu")[0]["curves"]["train"]["loss"], 1e-5
    )


@pytest.mark.parametrize("fault", ["wrong", "assert"])
def test_auto_does_not_trust_a_faulty_gpu(gpu, fault):
    culprit("doctor", "--quick")
    gpu.setenv("FAKE_GPU_FAULT", fault)
    assert "FAILED" in culprit("doctor", "--quick", status=1).stdout
    report, done = run()
    assert report["environment"]["device"] == "cpu"
    assert "failed its self-test" in done.stderr


@pytest.mark.parametrize("fault", ["3005", "3006", "3007", "3008", "3009", "engines", "declines", "cuda12"])
def test_a_broken_cudnn_does_not_pass_for_a_declined_shape(gpu, fault):
    gpu.setenv("FAKE_CUDNN_FAULT", fault)
    report, _ = run("--device", "cuda", step=PLAIN_CONVOLUTION, status=2)
    assert ("is for CUDA 12.9" if fault == "cuda12" else "cuDNN does not work here") in report["error"]["message"]
    assert "fallbacks" not in report["environment"]


def test_doctor_requires_that_a_plain_convolution_runs_in_cudnn(gpu):
    gpu.setenv("FAKE_CUDNN_FAULT", "greedy")
    [failure] = [line for line in culprit("doctor", "--quick", status=1).stdout.splitlines() if "FAILED" in line]
    assert "3x3 convolution in cuDNN" in failure
    assert "workspace" in failure


@pytest.mark.parametrize(
    ("step", "work", "reason"),
    [
        (["w = torch.ones(1, 1, 2, 2, 2).double()", "F.conv3d(w, w)"], "convolution", "cuDNN declines this shape"),
        (["nn.BatchNorm2d(2).eval()(torch.ones(2, 2, 3, 3))"], "batch norm", "it is in eval mode"),
        (["F.adaptive_avg_pool1d(torch.ones(1, 1, 5), 3)"], "average pooling", "its windows are uneven"),
        (["nn.RNN(2, 2, nonlinearity='relu')(torch.ones(3, 1, 2))"], "a recurrent layer", "cuDNN's ReLU"),
    ],
)
def test_a_fall_back_from_cudnn_is_reported_once(gpu, step, work, reason):
    report, done = run("--device", "cuda", step=step + HEALTHY_STEP)
    [fallback] = report["environment"]["fallbacks"]
    assert fallback["work"] == work
    assert fallback["reason"].startswith(reason)
    assert done.stderr.count(f"warning: {work} on {fallback['input']} ran in a portable kernel") == 1


def test_a_convolution_in_cudnn_is_no_fall_back(gpu):
    report, done = run("--device", "cuda", step=PLAIN_CONVOLUTION + HEALTHY_STEP)
    assert "fallbacks" not in report["environment"]
    assert "portable" not in done.stderr


def test_every_op_agrees_with_the_cpu(gpu):
    assert "every op" in culprit("doctor").stdout


@pytest.mark.parametrize("taken", [False, True])
def test_a_bad_label_is_caught_with_or_without_cupti(gpu, taken):
    if taken:
        gpu.setenv("FAKE_CUPTI_TAKEN", "1")
    report, done = run("--device", "cuda", step=BAD_LABEL_STEP, status=1)
    [finding] = report["findings"]
    assert finding["symptom"]["kernel"] == "culprit_check_range"
    assert {"value": 2, "size": 2, "block": 0, "thread": 0}.items() <= finding["evidence"].items()
    assert report["probes"]["cupti"]["ran"] != taken
    assert ("CUPTI is in use by a profiler" in done.stdout) == taken


def test_a_library_kernel_that_asserts_is_tied_to_its_line(gpu):
    gpu.setenv("FAKE_GPU_FAULT", "assert")
    other = write_config("other.json")
    done = culprit("run", write_config("model.json"), other, "--device", "cuda", "--verify-fixes", status=2)
    assert "kernel asserting failed the assertion `threadIdx.x < limit`" in done.stdout
    assert "out = torch.sigmoid(model(x))" in done.stdout
    assert "an earlier config's kernel trapped" in done.stdout + done.stderr
    assert "Assertion `" not in done.stderr


@pytest.mark.parametrize("taken", [False, True])
def test_sync_all_names_the_launch_with_an_illegal_address(gpu, taken):
    gpu.setenv("FAKE_GPU_FAULT", "address")
    if taken:
        gpu.setenv("FAKE_CUPTI_TAKEN", "1")
    [vague] = run("--device", "cuda", status=1)[0]["findings"]
    assert not vague["evidence"]["exact"]
    assert "--sync all" in vague["fixes"][0]["description"]

    [exact] = run("--device", "cuda", "--sync", "all", status=1)[0]["findings"]
    assert exact["cause"]["kernel"] == ("MatMul" if taken else "wild_write")
    assert (exact["cause"]["pointer"], exact["cause"]["step"]) == ("/phases/0/step/1", 1)


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("big = torch.zeros(20000, 20000)", 1, "error[out-of-memory]: the device is out of memory at `zeros`"),
        ("big = torch.zeros(1).expand(50000000).topk(1)", 2, "of 1.0 GiB free (working space for topk)"),
    ],
)
def test_a_full_gpu_is_an_error_that_names_the_op(gpu, line, status, words):
    _, done = run("--device", "cuda", step=[line], status=status)
    assert words in done.stdout + done.stderr
    assert line in done.stdout + done.stderr


@pytest.mark.parametrize(("module", "noticed_in"), [("torch", "wait_for_device"), ("os", "launch_as_graph")])
def test_the_launch_probe_knows_the_real_adapter(gpu, module, noticed_in):
    """Only beside it is a graph not waited for."""
    extension = FAKES.parent / "libfake_extension.so"
    if b"libasan" in extension.read_bytes():
        pytest.skip("a plain Python cannot load a sanitized library")
    gpu.delenv("LD_LIBRARY_PATH")
    gpu.setenv("CULPRIT_CACHE_DIR", str(EXECUTABLE.parents[1] / "adapters"))
    # The make-believe CUPTI must come before PyTorch's, and lacks the profiler's calls.
    script = (
        f"import ctypes, os, sys; library = ctypes.CDLL({str(extension)!r}); "
        f"sys.setdlopenflags(os.RTLD_LAZY); import {module}; "
        "library.extension_start(); library.extension_launch_as_graph(True); library.extension_wait()"
    )
    # With no time limit, since the adapter may have to be compiled.
    subprocess.run([EXECUTABLE, "watch", "--json", "report.json", "--", sys.executable, "-c", script], check=False)
    [finding] = read_report()["findings"]
    assert finding["cause"]["kernel"] == "a CUDA graph"
    assert finding["symptom"]["op"].endswith(noticed_in)


def test_a_trace_on_the_cpu_has_steps_and_ops():
    run("--device", "cpu", "--trace", "trace.json")
    assert {"step 0", "step 3"} <= {event["name"] for event in events("step")}
    pointers = {event["name"]: event.get("args", {}).get("pointer") for event in events("op")}
    assert pointers["linear"] == pointers["sigmoid backward"] == "/phases/0/step/1"
    assert "would overwrite" in culprit("run", "model.json", "--trace", "model.json", status=2).stderr


def test_a_trace_on_a_gpu_ties_kernels_to_ops(gpu):
    run("--device", "cuda", "--trace", "trace.json")
    assert {"linear", "mse_loss backward"} <= {event["args"]["op"] for event in events("kernel")}


def test_a_healthy_step_waits_only_for_its_range_check_and_at_its_end(gpu):
    step = ["optimizer.zero_grad()", "loss = F.cross_entropy(model(x), y.argmax(1))", *HEALTHY_STEP[3:]]
    run("--device", "cuda", "--trace", "trace.json", step=step)
    [second] = [event for event in events("step") if event["name"] == "step 1"]
    names = [e["name"] for e in events("launch") if 0 <= e["ts"] - second["ts"] < second["dur"]]
    is_wait = [name == "download" or name.startswith("read the") for name in names]
    stalls = [name for name, wait, waited in zip(names[1:], is_wait[1:], is_wait, strict=False) if wait and not waited]
    assert stalls[0] == "read the range check"
    assert len(stalls) == 2
