"""Places other than an update where a NaN does harm, and what is said of the step that it came in."""

import math
import sys
import threading
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from . import expects, healthy
from .common import DEVICE, batch, linear, loader, mlp, sgd, train

RULE = "non-finite"


def labels(value):
    return torch.full((8,), value, device=DEVICE)


@expects(RULE, harm="loss", stopped=True, born="-inf")
def script_that_gives_up_at_an_infinite_loss():
    model = mlp()
    optimizer = sgd(model)
    for step in range(8):
        counts = batch().abs()[:, :1] * (step != 5)
        loss = F.mse_loss(model(batch()), counts.log())  # cause
        if not torch.isfinite(loss):
            return
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@expects(RULE, harm="loss", stopped=True)
def bare_tensors_and_a_loss_read_through_numpy():
    weight = torch.ones(6, device=DEVICE, requires_grad=True)
    for step in range(8):
        loss = (batch().abs() @ weight - 99 * (step == 6)).sqrt().mean()  # cause
        if math.isnan(loss.detach().cpu().numpy()):
            break
        loss.backward()
        with torch.no_grad():
            weight -= 0.01 * weight.grad
        weight.grad = None


@expects(RULE, severity="warning", skipped=True)
def last_batch_skipped_and_the_data_at_its_end():
    model = mlp()
    optimizer = sgd(model)
    for (x,) in loader(torch.randn(33, 6)):
        loss = model(x.to(DEVICE)).std()  # cause
        if loss.isfinite():
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


@expects(RULE, harm="loss", skipped=None, poisoned=["model.weight", "model.bias"])
def losses_that_are_logged_and_accumulated():
    model = linear(1)
    optimizer = sgd(model)
    for step in range(8):
        loss = (model(batch()).abs() - 99 * (step in (4, 5))).sqrt().mean()  # cause
        print(loss.item(), file=sys.stderr)
        loss.backward()
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()


@expects(RULE, harm="loss", cause={"op": "cross_entropy_loss"})
def validation_batch_without_targets():
    model = mlp(4).eval()
    with torch.no_grad():
        for label in (2, -100, 2):
            F.cross_entropy(model(batch()), labels(label)).item()  # cause


@healthy
def validation_that_leaves_such_a_batch_out():
    model = mlp(4).eval()
    with torch.no_grad():
        for label in (2, -100, 2):
            loss = F.cross_entropy(model(batch()), labels(label))
            if not loss.isnan():
                loss.item()


@expects(RULE, harm="output", cause={"module": "model"})
def forward_called_directly():
    class Net(nn.Linear):
        def forward(self, x):
            return F.linear(x, self.weight).log()  # cause

    model = Net(6, 4).to(DEVICE).eval()
    with torch.no_grad():
        model.forward(batch()).argmax(1).tolist()


@expects(RULE, harm="gradient", cause={"pass": "backward"})
def saliency_through_a_root_at_zero():
    model, x = mlp().eval(), batch().requires_grad_()
    (model(x) * 0).sqrt().sum().backward()  # cause
    x.grad.abs().amax(1).tolist()


@healthy
def saliency_that_is_mended():
    model, x = mlp().eval(), batch().requires_grad_()
    (gradient,) = torch.autograd.grad((model(x) * 0).sqrt().sum(), x)
    gradient.nan_to_num().tolist()


@expects(RULE, origin="literal")
def missing_reading_marked_by_hand():
    x = batch()
    x[2, 3] = math.nan  # cause
    mlp()(x).sum().backward()


@expects(RULE, origin="op", sample=27, born="inf")
def transcript_longer_than_its_frames():
    texts = torch.arange(1, 5).repeat(40, 1)
    texts[27] = 3
    model = linear(5)
    for x, y in loader(torch.randn(40, 5, 6), texts, shuffle=True):
        scores = model(x.to(DEVICE)).transpose(0, 1).log_softmax(2)
        F.ctc_loss(scores, y.to(DEVICE), [5] * 8, [4] * 8).backward()  # cause


@expects(RULE, origin="op", sample=None)
def weight_looked_up_in_a_schedule():
    model, signal = linear(1), torch.linspace(1, 0, 50)
    ratio = signal[torch.tensor([3, 49])].to(DEVICE)
    weights = ratio.clamp(max=5) / ratio  # cause
    (model(batch()[:2]).squeeze(1) * weights).mean().backward()


class Checked(nn.Module):
    def __init__(self, check):
        super().__init__()
        self.layer, self.check = linear(), check

    def forward(self, x):
        hidden = self.layer(x)
        self.check(hidden)
        return hidden.nan_to_num()


def fit_until_step_five(check, spoil):
    model = Checked(check)
    optimizer = sgd(model)
    for step in range(8):
        train(optimizer, model(spoil(batch().abs() - 9 * (step == 5))).mean())


@expects(RULE, harm="check", cause={"op": "log"})
def distribution_inside_the_model_refuses():
    fit_until_step_five(
        lambda mean: torch.distributions.Normal(mean, 1),  # symptom
        lambda x: x.log(),  # cause
    )


@expects(RULE, harm="check", cause={"op": "sqrt"})
def assert_inside_the_model_fails():
    def check(hidden):
        are_ordered = hidden.abs() >= 0
        assert are_ordered.all(), f"{hidden}"  # symptom

    fit_until_step_five(check, lambda x: x.sqrt())  # cause


@expects(RULE, harm="check", cause={"op": "sqrt"})
def model_raises_its_own_error():
    def check(hidden):
        if torch.isnan(hidden).any():  # symptom
            print(hidden.max(), file=sys.stderr)
            raise FloatingPointError

    fit_until_step_five(check, lambda x: x.sqrt())  # cause


@expects(RULE, harm="check", cause={"op": "log"})
def numpy_refuses_what_the_model_hands_it():
    fit_until_step_five(
        lambda hidden: np.linalg.eig(hidden.detach().cpu().numpy()[:6]),  # symptom
        lambda x: x.log(),  # cause
    )


@expects(RULE, harm="check", cause={"op": "log"})
def decomposition_refuses():
    fit_until_step_five(
        lambda hidden: torch.linalg.svd(hidden.cpu()),  # symptom
        lambda x: x.log(),  # cause
    )


@expects(RULE, harm="check")
def every_action_is_masked():
    scores = linear()(batch()).masked_fill(batch() < 9, -math.inf)
    torch.distributions.Categorical(logits=scores)  # cause


@expects("invalid-op")
def scale_that_is_negative_beside_missing_values():
    table = batch()
    table[0, 5] = math.nan
    torch.distributions.Normal(table[:, 0], -table[:, 1].abs())  # cause


@healthy
def errors_that_a_missing_value_has_no_part_in():
    targets, names = batch(), ["a"]
    targets[0] = math.nan

    def of_the_other_values():
        assert (targets[~targets.isnan()] > 0).all(), targets

    def of_another_clause():
        assert (~targets.isnan()).any() and len(names) == 8  # noqa: PT018

    def of_a_path():
        targets.isnan()
        Path("runs/inf/results.csv").read_text()

    for check in (of_the_other_values, of_another_clause, of_a_path):
        thread = threading.Thread(target=check)
        thread.start()
        thread.join()


@healthy
def perplexity_that_overflows():
    with torch.no_grad():
        F.cross_entropy(1000 * mlp(4).eval()(10 * batch()), labels(0)).exp().item()


@expects(RULE, harm="loss", cause={"op": "var"})
def validation_loss_scaled_by_the_variance_of_one_sample():
    model, targets = mlp().eval(), batch()[:1, :1]
    with torch.no_grad():
        (F.mse_loss(model(batch()[:1]), targets) / targets.var()).item()  # cause
