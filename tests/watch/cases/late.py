"""Faults that come once, after steps that are only taped, so that nothing but a replay can find their op."""

import contextlib
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from . import expects, healthy
from .common import DEVICE, batch, linear, loader, mlp, sgd, sim

RULE = "non-finite"
LATE = 9


def train(model, loss_at, optimizer=None):
    """`loss_at` is given 1 in the faulty step, and 0 in the others."""
    optimizer = optimizer or sgd(model)
    for step in range(LATE + 3):
        optimizer.zero_grad()
        loss_at(float(step == LATE)).backward()
        optimizer.step()


@contextlib.contextmanager
def unobserved():
    torch.autograd._enable_record_function(False)
    yield
    torch.autograd._enable_record_function(True)


def custom_kernel(x):
    """Like an extension's, it fills a new tensor with no op to be seen."""
    result = torch.empty_like(x)
    with unobserved():
        return result.copy_(x)


@expects(RULE, origin="op", cause={"op": "log", "step": LATE})
def in_the_middle_of_a_forward():
    first, second = mlp(6), mlp()

    def loss_at(fault):
        hidden = (first(batch()).abs() + 1 - 99 * fault).log()  # cause
        return second(hidden.tanh()).mean()

    train(nn.ModuleList([first, second]), loss_at)


@expects(RULE, harm="gradient", cause={"op": "sqrt", "pass": "backward", "step": LATE})
def in_a_backward_under_autocast():
    model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.SiLU(inplace=True), nn.Linear(8, 6)).to(DEVICE)

    def loss_at(fault):
        with torch.autocast(DEVICE, torch.bfloat16):
            squares = model(batch()).float().square() * (1 - fault) + (1 - fault)
            return F.log_softmax(squares.sqrt(), 1).mean()  # cause

    train(model, loss_at, torch.optim.AdamW(model.parameters()))


@expects(RULE, cause={"op": "div", "step": LATE})
def where_only_this_dropout_mask_leads():
    """Other random numbers would keep the one value that the real ones drop."""
    model = mlp()

    def loss_at(fault):
        kept = F.dropout(torch.ones(64, 16, device=DEVICE), 0.5)
        same = kept.cpu().tolist() if fault else 3
        return model(batch()).mean() / (kept - torch.tensor(same, device=DEVICE)).abs().sum()  # cause

    train(model, loss_at)


@expects(RULE, cause={"op": "div_", "step": LATE})
def in_place_on_the_batch():
    rows = torch.rand(8 * (LATE + 3), 6) + 1
    rows[8 * LATE + 2] = 0
    model, batches = mlp(), iter(loader(rows))

    def loss_at(_):
        (x,) = next(batches)
        x = x.to(DEVICE)
        x /= x.sum(1, keepdim=True)  # cause
        return model(x).mean()

    train(model, loss_at)


@expects(RULE, origin="sample", sample=8 * LATE + 2, position=[4])
def in_a_sample_from_a_worker():
    rows = torch.rand(8 * (LATE + 3), 6)
    rows.numpy()[8 * LATE + 2, 4] = math.nan
    model, batches = mlp(), iter(loader(rows, num_workers=1))
    train(model, lambda _: model(next(batches)[0].to(DEVICE) - 0.5).mean())  # cause


@expects(RULE, cause={"pass": "backward", "step": LATE})
def in_the_backward_of_a_custom_function():
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, divisor):
            ctx.divisor = divisor
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            return gradient / ctx.divisor, None  # cause

    model = mlp()
    train(model, lambda fault: Scale.apply(model(batch()), 1 - fault).mean())


@expects(RULE, cause={"op": "sqrt", "pass": "backward", "step": LATE})
def behind_a_checkpoint():
    first, second = mlp(6), mlp()

    def block(x, fault):
        return second(((x.square() + 1) * (1 - fault)).sqrt())  # cause

    def loss_at(fault):
        return checkpoint(block, first(batch()), fault, use_reentrant=False).mean()

    train(nn.ModuleList([first, second]), loss_at)


@expects(RULE, cause={"op": "sqrt", "pass": "backward", "step": LATE})
def in_an_early_part_of_an_accumulated_step():
    model = mlp()

    def loss_at(fault):
        for scale in (1, 1 - fault, 1):
            ((model(batch()).square() + 1) * scale).sqrt().mean().backward()  # cause
        return model(batch()).mean()

    train(model, loss_at)


@expects(RULE, cause={"op": "sqrt", "pass": "backward"})
def in_a_generator_whose_judge_has_stepped_since():
    maker, judge = linear(), mlp()
    optimizer = sgd(judge)

    def loss_at(fault):
        fake = ((maker(batch()).square() + 1) * (1 - fault)).sqrt()  # cause
        optimizer.zero_grad()
        judge(fake.detach()).mean().backward()
        optimizer.step()
        return judge(fake).mean()

    train(maker, loss_at)


@expects(RULE, cause={"op": "div_", "step": LATE})
def between_backward_and_the_update():
    model = linear()
    optimizer = sgd(model)
    for step in range(LATE + 3):
        optimizer.zero_grad()
        (model(batch()).mean() * (step != LATE)).backward()
        model.weight.grad /= model.weight.grad.norm()  # cause
        optimizer.step()


@expects(RULE, harm="parameter", cause={"pass": "update", "step": LATE})
def in_the_update():
    model = linear()
    optimizer = sgd(model)
    for step in range(LATE + 3):
        optimizer.zero_grad()
        optimizer.param_groups[0]["lr"] = 1e38 if step == LATE else 0.01
        (model(batch()).mean() * (1000 if step == LATE else 1)).backward()
        optimizer.step()  # cause


@expects(RULE, cause={"op": "log"})
def with_weights_replaced_by_hand():
    model = linear()
    for step in range(LATE + 3):
        model.zero_grad()
        (model(batch()).abs() + 1 - 99 * (step == LATE)).log().square().mean().backward()  # cause
        for weight in model.parameters():
            weight.data = weight.data - 0.01 * weight.grad


@expects(RULE, harm="buffer", cause={"op": "batch_norm", "step": LATE})
def in_running_statistics_alone():
    model = nn.BatchNorm1d(6).to(DEVICE)
    train(model, lambda fault: model(batch() * (1 + 1e20 * fault)).mean())  # cause


@expects(RULE, cause={"op": "log", "step": LATE})
def after_a_kernel_that_cannot_be_replayed():
    """The graph has saved what the kernel gave."""
    model = linear()
    train(model, lambda fault: custom_kernel(model(batch()).abs() + 1 - 99 * fault).log().mean())  # cause


@expects(RULE, harm="assert", cause={"op": "log", "step": LATE})
def before_an_assert():
    model = mlp()

    def loss_at(fault):
        scores = (model(batch()).abs() + 1 - 99 * fault).log()  # cause
        return F.binary_cross_entropy(scores.sigmoid(), torch.ones_like(scores))  # symptom

    train(model, loss_at)


@expects(RULE, harm="output", cause={"op": "log"})
def in_a_long_evaluation():
    model = mlp(3).eval()
    with torch.inference_mode():
        for step in range(900):
            model((batch().abs() + 1 - 99 * (step == 890)).log()).argmax(1)  # cause


@expects("device-assert", checks="class", value=4, size=4, sample=8 * LATE + 2)
def label_among_many_that_are_ignored():
    """So many that only their extremes come back from a device."""
    masks = torch.randint(0, 4, (8 * (LATE + 1), 96, 96)).masked_fill(torch.rand(96, 96) < 0.5, 255)
    masks[8 * LATE + 2, 5, 7] = 4
    model = nn.Conv2d(1, 4, 1).to(DEVICE)
    optimizer = sgd(model)
    for (y,) in loader(masks):  # cause
        optimizer.zero_grad()
        scores = model(torch.ones(8, 1, 96, 96, device=DEVICE))
        F.cross_entropy(scores, y.to(DEVICE), ignore_index=255).backward()  # symptom
        optimizer.step()


@expects("inplace-conflict", writer="optimizer", tensor="model.2.weight")
def stale_graph_after_an_unobserved_update():
    model = mlp()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(LATE + 3):
        optimizer.zero_grad()
        later = model(batch()).mean()  # symptom
        model(batch()).mean().backward()
        optimizer.step()  # cause
        if step == LATE:
            later.backward()


def train_looking_late(loss_of, clears):
    """A device tells of this loss only once its gradients are there."""
    model = mlp()
    optimizer = sgd(model)
    for step in range(LATE + 3):
        loss = loss_of(model(batch()).square().mean() - 99 * (step == LATE))
        loss.backward()
        if loss.isfinite():
            optimizer.step()
        if clears or loss.isfinite():
            optimizer.zero_grad()


@expects(RULE, severity="warning", skipped=True, cause={"step": LATE})
def loss_that_is_looked_at_after_backward():
    train_looking_late(lambda error: error.sqrt(), clears=True)  # cause


@expects(RULE, harm="loss", skipped=None, cause={"step": LATE})
def loss_that_is_skipped_but_left_in_the_gradients():
    train_looking_late(lambda error: error.sqrt(), clears=False)  # cause


@expects(RULE, harm="loss", cause={"op": "sqrt", "pass": "forward", "step": LATE})
def loss_that_lands_in_the_middle_of_backward():
    if sim:
        sim.set_latency(launches=3)
    model = mlp()
    train(model, lambda fault: (model(batch()).square().mean() - 99 * fault).sqrt())  # cause


@healthy
def scaler_under_a_default_device():
    """The device's mode stands between the scaler and each of its ops."""
    with torch.device(DEVICE):
        model = mlp()
        optimizer, scaler = sgd(model), torch.amp.GradScaler(DEVICE, 2.0**28)
        for _ in range(16):
            optimizer.zero_grad()
            scaler.scale(model(batch()).half().float().mean()).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0).item()
            scaler.step(optimizer)
            scaler.update()


@healthy
def replays_that_leave_no_trace():
    """A scaler's overflows and a NaN metric set off replays. The same run is then made with nobody looking."""

    def run():
        torch.manual_seed(3)
        model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1)).to(DEVICE)
        optimizer, scaler = sgd(model), torch.amp.GradScaler(DEVICE, 2.0**120, growth_interval=2)
        for _ in range(40):
            optimizer.zero_grad()
            scaler.scale(model(batch().add_(torch.randn(6, device=DEVICE))).square().mean()).backward()
            (torch.zeros((), device=DEVICE) / 0).item()
            scaler.step(optimizer)
            scaler.update()
        return [*model.state_dict().values(), torch.rand(4, device=DEVICE), torch.rand(4)]

    watched = run()
    with unobserved():
        assert all(map(torch.equal, watched, run()))
