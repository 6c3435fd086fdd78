"""Rules see a fault however it is spelled: with harmless ops between its halves, both hosts find the same."""

import json
import random

import pytest
from watching import run_and_watch

SEED, VARIANTS = 12, 4

# Each leaves the meaning of `v`, and its shape, as they are.
ON_ANY = ["v.clone()", "v.contiguous()", "v.view(v.shape)", "v.flatten().reshape(v.shape)", "v.unsqueeze(0)[0]", "v[:]"]
ON_ANY += ["torch.cat([v[:3], v[3:]])", "v.flip(0).flip(0)", "v + 0", "v * 1"]
ON_FLOATS = [*ON_ANY, "v.double().float()", "v + 1e-8", "v / 1.0", "v.clamp(-50, 50)", "torch.where(v == v, v, v)"]
ON_LABELS = [*ON_ANY, "v.int().long()"]
VIEWS = ["v.view(v.shape)", "v[:]", "v.t().t()", "v.unsqueeze(0)[0]", "v.contiguous()", "v.float()"]
ON_GRADIENTS = ["v.grad.div_(2)", "v.grad.clamp_(-1, 1)", "v.grad.data.mul_(0.5)", "v.grad = v.grad / 2"]
ON_GRADIENTS += ["nn.utils.clip_grad_norm_(model.parameters(), 1.0)", "v.grad.add_(v.data, alpha=0.01)"]


def assigning(expressions):
    return [f"v = {expression}" for expression in expressions]


def training(loss):
    return [f"loss = {loss}", "loss.backward()", "optimizer.step()", "optimizer.zero_grad()"]


# The rule, the cause as it is and as it should be, what is harmless after it, and the rest of the step.
FAULTS = {
    "softmax_twice": ("double-softmax", "v = model(x).softmax(1)", "v = model(x)", assigning(ON_FLOATS),
                      training("F.cross_entropy(v, y)")),
    "sigmoid_twice": ("double-softmax", "v = model(x).sigmoid()", "v = model(x)", assigning(ON_FLOATS),
                      training("F.binary_cross_entropy_with_logits(v, x[:, :4].sigmoid())")),
    "probabilities_for_logs": ("double-softmax", "v = model(x).softmax(1)", "v = model(x).log_softmax(1)",
                               assigning(ON_FLOATS), training("F.nll_loss(v, y)")),
    "column_in_a_loss": ("broadcast-loss", "v = column(x)", "v = column(x).squeeze(1)", assigning(ON_FLOATS),
                         training("F.mse_loss(v, t)")),
    "column_in_a_residual": ("broadcast-loss", "v = column(x)", "v = column(x).squeeze(1)", assigning(ON_FLOATS),
                             training("((v.sigmoid() - t / 10) ** 2).mean()")),
    "label_too_large": ("device-assert", "v = y + 4", "v = y", assigning(ON_LABELS),
                        training("F.cross_entropy(model(x), v)")),
    "graph_cut": ("no-grad-path", "v = model(x).detach()", "v = model(x)", assigning(ON_FLOATS), training("v.mean()")),
    "root_of_a_negative": ("non-finite", "v = (model(x) - 99).sqrt()", "v = (model(x) + 99).sqrt()",
                           assigning(ON_FLOATS), training("v.mean()")),
    "saved_result_written": ("inplace-conflict", "v = model(x).sigmoid()", "v = model(x) + 1", assigning(VIEWS),
                             training("v.mul_(2).mean()")),
    "leaf_written": ("leaf-inplace", "v = model.weight", "v = model.weight.clone()", assigning(VIEWS),
                     training("v.mul_(2).mean()")),
    "rnn_in_eval": ("eval-rnn-backward", "v = rnn.eval()(x)[0]", "v = rnn(x)[0]", assigning(ON_FLOATS),
                    training("v.mean()")),
    "never_cleared": ("missing-zero-grad", "v = model.weight; v.sum().backward()",
                      "optimizer.zero_grad(); v = model.weight; v.sum().backward()", ON_GRADIENTS,
                      ["optimizer.step()"]),
    "left_out": ("untrained-parameter", "v = extra(x)", "v = extra.requires_grad_(False)(x)", assigning(ON_FLOATS),
                 training("(model(x) * v).mean()")),
}  # fmt: skip


def config_with(step):
    columns = {"x": "torch.randn(24, 6)", "y": "torch.randint(0, 4, (24,))", "t": "torch.rand(24)"}
    return {
        "objects": {
            "model": "Linear(6, 4)",
            "column": "Linear(6, 1)",
            "extra": "Linear(6, 4)",
            "rnn": "GRU(6, 4)",
            "optimizer": "SGD(list(model.parameters()) + list(column.parameters()) + list(rnn.parameters()), lr=0.01)",
        },
        "data": {"train": {"columns": {name: {"generate": code} for name, code in columns.items()}, "batch_size": 8}},
        "phases": [{"name": "train", "data": "train", "step": [part for line in step for part in line.split("; ")]}],
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("spellings"), random.Random(SEED)
    for name, (_, wrong, right, harmless, rest) in FAULTS.items():
        for variant in range(VARIANTS + 1):
            between = chance.choices(harmless, k=chance.randint(1, 4)) if variant else []
            for kind, first in (("broken", wrong), ("healthy", right)):
                config = config_with([first, *between, *rest])
                (folder / f"{name}_{kind}_{variant}.json").write_text(json.dumps(config, indent=2))
    return {config.stem: result for config, result in run_and_watch(sorted(folder.iterdir()), folder).items()}


def essence(findings):
    return [(each["rule"], each["severity"], each["cause"]["source"].strip(' ",')) for each in findings]


@pytest.mark.parametrize("variant", range(1, VARIANTS + 1))
@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("host", ["run", "watch"])
def test_harmless_ops_change_nothing(results, host, name, variant):
    plain = essence(results[f"{name}_broken_0"][host])
    assert [rule for rule, *_ in plain] == [FAULTS[name][0]]
    assert essence(results[f"{name}_broken_{variant}"][host]) == plain
    assert essence(results[f"{name}_healthy_{variant}"][host]) == []
