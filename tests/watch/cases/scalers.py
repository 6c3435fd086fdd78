"""A GradScaler's calls are out of order, or it finds nothing to unscale."""

import torch

from . import expects
from .common import DEVICE, batch, mlp, sgd


def scaled_training():
    model = mlp()
    return model, sgd(model), torch.amp.GradScaler(DEVICE, init_scale=4)


@expects("invalid-op", misstep="float16-weights")
def scaler_with_float16_weights():
    model, optimizer, scaler = scaled_training()
    model.half()  # cause
    scaler.scale(model(batch().half()).float().mean()).backward()
    scaler.step(optimizer)  # symptom


@expects("invalid-op", misstep="cleared")
def scaler_after_zero_grad():
    model, optimizer, scaler = scaled_training()
    scaler.scale(model(batch()).mean()).backward()
    optimizer.zero_grad()  # cause
    scaler.step(optimizer)  # symptom


@expects("invalid-op", misstep="not-reached")
def scaler_with_the_optimizer_of_another_model():
    model, scaler = mlp(), torch.amp.GradScaler(DEVICE)
    optimizer = torch.optim.SGD(mlp().parameters())  # cause
    scaler.scale(model(batch()).mean()).backward()
    scaler.step(optimizer)  # symptom


@expects("invalid-op", misstep="no-gradients")
def scaler_steps_in_a_round_without_backward():
    model, optimizer, scaler = scaled_training()
    for round_ in range(2):
        optimizer.zero_grad()
        if round_ == 0:
            scaler.scale(model(batch()).mean()).backward()
        scaler.step(optimizer)  # cause
        scaler.update()


@expects("invalid-op", misstep="no-scale")
def scaler_never_scales():
    model, optimizer, scaler = scaled_training()
    model(batch()).mean().backward()  # cause
    scaler.step(optimizer)  # symptom


@expects("invalid-op", misstep="unscaled-twice")
def scaler_unscales_each_accumulated_batch():
    model, optimizer, scaler = scaled_training()
    for _ in range(2):
        scaler.scale(model(batch()).mean()).backward()
        scaler.unscale_(optimizer)  # cause


@expects("invalid-op", misstep="no-step")
def optimizer_steps_past_its_scaler():
    model, optimizer, scaler = scaled_training()
    scaler.scale(model(batch()).mean()).backward()
    optimizer.step()  # cause
    scaler.update()  # symptom


@expects("invalid-op", misstep="no-update")
def scaler_is_never_updated():
    model, optimizer, scaler = scaled_training()
    for _ in range(2):
        optimizer.zero_grad()
        scaler.scale(model(batch()).mean()).backward()
        scaler.step(optimizer)  # cause


@expects("invalid-op", misstep="no-step")
def scaler_is_updated_twice():
    model, optimizer, scaler = scaled_training()
    scaler.scale(model(batch()).mean()).backward()
    scaler.step(optimizer)
    scaler.update()
    scaler.update()  # cause
