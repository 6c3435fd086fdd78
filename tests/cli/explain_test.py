"""explain, given a rule, an error or a symptom."""

import json
import re
import subprocess

import pytest
from conftest import ROOT, culprit

# Each raises or warns in PyTorch.
FAULTS = {
    "broadcast-loss": ["F.mse_loss(randn(8, 1), randn(8))"],
    "device-assert": [
        "F.cross_entropy(w, tensor([0, 77]))",
        "F.embedding(tensor([9]), w)",
        "w.gather(1, tensor([[123]]))",
        "F.one_hot(tensor([9]), 3)",
        "F.one_hot(tensor([-1]), 3)",
        "F.binary_cross_entropy(w * 2, w.detach())",
    ],
    "graph-reuse": ["loss = w.exp().sum(); loss.backward(); loss.backward()"],
    "ineffective-clipping": ["nn.utils.clip_grad_norm_((p for p in []), 1)"],
    "inplace-conflict": [
        "w.exp().mul_(2).sum().backward()",
        "m = nn.Linear(3, 3); m.register_full_backward_hook(print); m(w).relu_()",
    ],
    "invalid-op": [
        "w @ w",
        "w + w.t()",
        "w.view(5, -1)",
        "w.t().view(-1)",
        "torch.cat([w, w.t()])",
        "torch.stack([w, w.t()])",
        "w.sum(3)",
        "nn.Conv2d(5, 1, 1)(randn(1, 2, 5, 5))",
        "nn.Conv2d(1, 1, 7)(randn(1, 1, 5, 5))",
        "nn.Conv1d(1, 1, 1)(randn(5))",
        "nn.Conv2d(1, 1, 1)(randn(1, 1, 5, 5).double())",
        "F.conv2d(randn(1, 1, 5, 5).double(), randn(1, 1, 3, 3))",
        "nn.Linear(3, 2)(w.double())",
        "nn.BatchNorm1d(3)(w[:1])",
        "F.cross_entropy(w, tensor([0, 1, 1]))",
        "F.cross_entropy(w, tensor([[0], [1]]))",
        "F.cross_entropy(w, tensor([0.0, 1.0]))",
        "F.embedding(tensor([1.0]), w)",
        "w * torch.inference_mode()(randn)(3)",
        "(w * 1).chunk(2)[0].add_(1)",
    ],
    "leaf-inplace": ["w.add_(1)", "w[0].add_(1)"],
    "no-grad-path": ["randn(1).backward()"],
    "non-finite": [
        "with torch.autograd.set_detect_anomaly(True): warnings.simplefilter('ignore'); (-w).sqrt().sum().backward()",
        "torch.multinomial((-w).sqrt(), 1)",
        "torch.distributions.Normal((-w).sqrt(), 1)",
        "(-w).sqrt().sum().backward(); nn.utils.clip_grad_norm_(w, 1, error_if_nonfinite=True)",
    ],
    "out-of-memory": ["torch.empty(1 << 60)"],
    "untrained-parameter": ["torch.utils.checkpoint.check_backward_validity([randn(3)])"],
    "weights-not-loaded": ["raise ValueError(nn.Linear(3, 3).load_state_dict({'module.bias': w}, strict=False))"],
}
PRINT_TRACEBACKS = """
import json, sys, traceback, warnings
import torch, torch.nn.functional as F, torch.utils.checkpoint
from torch import nn, randn, tensor
tracebacks = {}
for line in json.load(sys.stdin):
    warnings.simplefilter("error", UserWarning)
    w = torch.ones(2, 3, requires_grad=True)
    try:
        exec(line)
    except Exception:
        tracebacks[line] = traceback.format_exc()
json.dump(tracebacks, sys.stdout)
"""


def rules_for(*words, text=""):
    said = culprit("explain", *words, input=text).stdout
    return re.findall(r"\A# (\S+)", said) or re.findall(r"^([a-z-]+) +[A-Z`]", said, re.MULTILINE)


def test_a_rules_name_prints_its_page():
    pages = sorted((ROOT / "docs/rules").glob("*.md"))
    for page in pages:
        assert culprit("explain", page.stem).stdout == page.read_text()
    assert sorted(rules_for()) == sorted(page.stem for page in pages)
    assert "did you mean `non-finite`?" in culprit("explain", "nonfinite", status=2).stderr


def test_pytorchs_own_tracebacks_find_their_rules(torch_python):
    wanted = {line: [rule] for rule, lines in FAULTS.items() for line in lines}
    printed = subprocess.check_output([torch_python, "-c", PRINT_TRACEBACKS], input=json.dumps([*wanted]), text=True)
    assert {line: rules_for(text=traceback) for line, traceback in json.loads(printed).items()} == wanted


def test_a_log_gives_its_rules_in_the_order_of_their_errors():
    log = (
        "\ufeff[rank1]: \x1b[31mtorch.OutOfMemoryError\x1b[0m: CUDA out of\r\n memory. Tried to allocate 2 GiB\r\n"
        "[rank0]:[E1 ProcessGroupNCCL.cpp:616] [Rank 0] Watchdog caught collective operation timeout: WorkNCCL("
    )
    assert rules_for(text=log) == rules_for("-", text=log) == ["out-of-memory", "collective-mismatch"]


@pytest.mark.parametrize(
    ("text", "rule"),
    [
        ("my loss doesn't go down", "untrained-parameter"),
        ("training is hanging", "collective-mismatch"),
        ("loss is NaN", "non-finite"),
        ("modified by an inplace operation", "inplace-conflict"),
        ("RuntimeError: shape '[5, -1]' is invalid for input of size 640", "invalid-op"),
        ("-----------\nIndexError: Target -3 is out of bounds.", "device-assert"),
        ("warning[double-softmax]: `cross_entropy` is given probabilities", "double-softmax"),
    ],
)
def test_words_find_a_rule_whether_they_are_quoted_or_not(text, rule):
    assert rule in rules_for(text)
    assert rule in rules_for("--", *text.split())


@pytest.mark.parametrize(
    "text",
    [
        "ModuleNotFoundError: No module named 'torch'",
        "IndexError: list index out of range",
        "IndexError: index 5 is out of bounds for axis 0 with size 3",
        "Traceback (most recent call last):\n  File \"train.py\", line 9\n    loss.backward()\nKeyError: 'label'",
    ],
)
def test_another_error_finds_nothing(text):
    assert "no rule has this" in culprit("explain", input=text, status=2).stderr
