import contextlib

import torch
import torch.nn.functional as F
from torch import nn

from . import expects, healthy
from .common import DEVICE, batch, linear, mlp, sgd


@expects("graph-reuse", carried=True)
def state_carried_into_a_freed_graph():
    cell, head, state = nn.RNNCell(6, 4).to(DEVICE), nn.Linear(4, 1).to(DEVICE), torch.zeros(8, 4, device=DEVICE)
    optimizer = sgd(head)
    for _ in range(2):
        state = cell(batch(), state)  # cause
        loss = head(state).sum()
        loss.backward()  # symptom
        optimizer.step()


@expects("no-grad-path", cut="op", cause={"op": "argmax"})
def argmax_cuts_the_graph():
    guess = mlp(4)(batch()).argmax(1)  # cause
    loss = F.mse_loss(guess.float(), torch.zeros(8, device=DEVICE))
    loss.backward()  # symptom


@expects("no-grad-path", cut="detach")
def detached_too_early():
    out = mlp()(batch())
    kept = out.detach()  # cause
    kept.pow(2).mean().backward()


@expects("no-grad-path", cut="no-grad")
def forward_under_no_grad():
    with torch.no_grad():
        out = mlp()(batch())  # cause
    out.mean().backward()


@expects("leaf-inplace", view=False)
def update_outside_no_grad():
    model = linear(1)
    model(batch()).sum().backward()
    model.weight -= 0.1 * model.weight.grad  # cause


@expects("invalid-op", shapes=[[8, 5], [8, 6], [8]])
def wrong_width():
    mlp()(torch.randn(8, 5).to(DEVICE))  # cause


@expects("invalid-op", cause={"op": "batch_norm"})
def one_value_per_channel():
    nn.BatchNorm1d(6).to(DEVICE)(torch.randn(1, 6).to(DEVICE))  # cause


@healthy
def refusals_that_the_program_expects():
    with contextlib.suppress(RuntimeError):
        batch() @ batch()
    with contextlib.suppress(RuntimeError):
        batch().sum().backward()
