"""Trains in each of several ways, and prints as JSON the curves that it measured itself, one set for each optimizer."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

DEVICE, STEPS = sys.argv[1], 6
if DEVICE == "sim":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    import device  # noqa: F401

measured = []


def model_and_curves():
    measured.append({"loss": [], "gradient_norm": []})
    return nn.Sequential(nn.Linear(6, 40), nn.ReLU(), nn.Linear(40, 1)).to(DEVICE), measured[-1]


def loss_of(model):
    x = torch.randn(8, 6).to(DEVICE)
    return F.mse_loss(model(x).float(), x.sum(1, keepdim=True)) - 1


def note(curves, model, loss, scale=1):
    curves["loss"].append(loss.item())
    curves["gradient_norm"].append(
        torch.cat([each.grad.flatten() for each in model.parameters()]).norm().item() / scale
    )


def accumulated_and_clipped():
    model, curves = model_and_curves()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    curves.update(learning_rate=[0.1 * 0.9**step for step in range(STEPS)], gradient_norm_before_clipping=[])
    for _ in range(STEPS):
        loss_of(model).backward()  # Its gradients are thrown away.
        optimizer.zero_grad(set_to_none=False)
        total = 0
        for _ in range(3):
            loss = loss_of(model) / 3
            torch.autograd.grad(loss, model[0].weight, retain_graph=True)
            loss.backward()
            total += loss.detach()
        curves["gradient_norm_before_clipping"].append(nn.utils.clip_grad_norm_(model.parameters(), 0.5).item())
        note(curves, model, total)
        optimizer.step()
        schedule.step()


def scaled(model, curves, optimizer):
    """It skips its first step."""
    scaler = torch.amp.GradScaler(DEVICE, init_scale=2.0**20, backoff_factor=2.0**-14, growth_interval=2)
    for _ in range(STEPS):
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.float16):
            loss = loss_of(model)
        scaler.scale(loss).backward()
        note(curves, model, loss, scaler.get_scale())
        scaler.step(optimizer)
        scaler.update()


def with_a_closure():
    model, curves = model_and_curves()
    model.only_decays = nn.Parameter(torch.ones(1).to(DEVICE))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.1)

    def closure():
        optimizer.zero_grad()
        (loss := loss_of(model) + 0 * model.only_decays).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 5)
        note(curves, model, loss)

    for _ in range(STEPS):
        optimizer.step(closure)


def taking_turns():
    (first, first_curves), (second, second_curves) = model_and_curves(), model_and_curves()
    first_optimizer = torch.optim.Adam(first.parameters())
    second_optimizer = torch.optim.Adam(second.parameters())
    for _ in range(STEPS):
        first_optimizer.zero_grad()
        (loss := loss_of(first)).backward()
        note(first_curves, first, loss)
        first_optimizer.step()
        second_optimizer.zero_grad()
        (loss := loss_of(first) + loss_of(second)).backward()
        note(second_curves, second, loss)
        second_optimizer.step()


def by_hand(model, curves):
    for _ in range(STEPS):
        (loss := loss_of(model)).backward()
        note(curves, model, loss)
        with torch.no_grad():
            for parameter in model.parameters():
                parameter -= 0.01 * parameter.grad
                parameter.grad.zero_()


torch.manual_seed(0)
model, curves = model_and_curves()
by_hand(model, curves)
accumulated_and_clipped()
model, curves = model_and_curves()
scaled(model, curves, torch.optim.Adam(model.parameters()))
model, curves = model_and_curves()
scaled(model, curves, torch.optim.Adam(model.parameters(), fused=True))
with_a_closure()
taking_turns()
print(json.dumps(measured), flush=True)
if "--killed" in sys.argv:
    os.kill(os.getpid(), signal.SIGKILL)
