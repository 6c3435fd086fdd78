from concurrent.futures import ThreadPoolExecutor

import torch
import torch.nn.functional as F
from torch import nn

from . import expects, healthy
from .common import DEVICE, batch, linear, mlp, sgd

RULE = "inplace-conflict"


@expects(RULE, writer="op", saved_version=0, current_version=2, shape=[8, 6], cause={"op": "add_"})
def first_of_two_writes():
    x = batch()
    out = F.relu(linear()(x))  # symptom
    out += x  # cause
    out *= 2
    out.sum().backward()


@expects(RULE, writer="op")
def write_through_a_view_among_innocent_writes():
    model = linear()
    innocent = model(batch())
    out = model(batch()).sigmoid()  # symptom
    innocent.mul_(2)
    out[:, 0] = 0  # cause
    (out + innocent).sum().backward()


@expects(RULE, cause={"module": "model.2", "op": "dropout_"})
def inplace_layer():
    model = nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Dropout(inplace=True)).to(DEVICE)
    out = model(batch())  # cause
    out.sum().backward()


@expects(RULE, tensor="queue.keys")
def queue_shared_by_detach():
    queue = nn.Module()
    queue.register_buffer("keys", torch.randn(6, 16, device=DEVICE))
    logits = linear()(batch()) @ queue.keys.detach()  # symptom
    queue.keys[:, :8] = batch().T  # cause
    logits.sum().backward()


@expects(RULE, writer="optimizer", tensor="judge.2.weight")
def step_between_backwards():
    maker, judge = linear(), mlp()
    optimizer = torch.optim.Adam(judge.parameters(), foreach=True)
    verdict = judge(maker(batch()))  # symptom
    judge(batch()).mean().backward()
    optimizer.step()  # cause
    verdict.mean().backward()


@expects(RULE, writer="fused-optimizer", silent=True)
def fused_step_between_backwards():
    maker, judge = linear(), mlp()
    optimizer = torch.optim.AdamW(judge.parameters(), fused=True)
    verdict = judge(maker(batch()))  # symptom
    judge(batch()).mean().backward()
    optimizer.step()  # cause
    verdict.mean().backward()


@expects(RULE, severity="warning", writer="data", tensor="model.2.weight")
def clipped_through_data_before_backward():
    model = mlp()
    loss = model(batch()).sum()  # symptom
    model[2].weight.data.clamp_(-0.01, 0.01)  # cause
    loss.backward()


@expects(RULE, writer="optimizer", carried=True)
def state_carried_with_retain_graph():
    cell, state = nn.GRUCell(6, 4).to(DEVICE), torch.zeros(8, 4, device=DEVICE)
    optimizer = sgd(cell)
    for _ in range(4):
        state = cell(batch(), state)
        state.sum().backward(retain_graph=True)
        optimizer.step()  # cause
        optimizer.zero_grad()


@expects(RULE)
def saved_by_a_custom_function():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(ctx, gradient):
            return 2 * ctx.saved_tensors[0] * gradient

    hidden = linear()(batch())
    out = Square.apply(hidden)  # symptom
    hidden.add_(1)  # cause
    out.sum().backward()


@expects(RULE, cause={"op": "unsqueeze_"})
def reshaped_in_place():
    out = linear()(batch()).tanh()
    out.unsqueeze_(0)  # cause
    out.sum().backward()


@expects(RULE, shape=[8])
def labels_reused_before_backward():
    labels = torch.zeros(8, dtype=torch.long, device=DEVICE)
    loss = F.cross_entropy(mlp(4)(batch()), labels)  # symptom
    torch.zeros(8, device=DEVICE).add_(1)
    labels.fill_(1)  # cause
    loss.backward()


@expects(RULE)
def forward_in_another_thread():
    with ThreadPoolExecutor() as pool:
        out = pool.submit(lambda: linear()(batch()).softmax(1)).result()  # symptom
    out[2].zero_()  # cause
    out.sum().backward()


@expects(RULE)
def error_that_the_loop_swallows():
    model = linear()
    for _ in range(3):
        out = model(batch()).exp()
        out /= 2  # cause
        try:
            out.sum().backward()
        except RuntimeError:
            continue


@healthy
def writes_that_backward_does_not_need():
    model = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.ReLU(inplace=True), nn.Linear(6, 6)).to(DEVICE)
    average = [weight.detach().clone() for weight in model.parameters()]
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(3):
        out = model(batch())
        out += model(batch())
        model[3].bias.data.mul_(0.5)
        gradient = torch.empty(8, 6, device=DEVICE)
        gradient.data.fill_(1)
        out.backward(gradient)
        optimizer.step()
        optimizer.zero_grad()
        for weight, mean in zip(model.parameters(), average):
            weight.data.clamp_(-1, 1)
            mean.data.lerp_(weight.data, 0.1)


@healthy
def gan_in_the_right_order():
    maker, judge = linear(), mlp()
    optimizers = [torch.optim.Adam(model.parameters(), fused=True) for model in (maker, judge)]
    for _ in range(3):
        fake = maker(batch())
        judge(fake.detach()).mean().backward()
        optimizers[1].step()
        judge(fake).mean().backward()
        optimizers[0].step()
        maker.zero_grad()
        judge.zero_grad()
