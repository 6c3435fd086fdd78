"""What piles up from step to step, and allocations that fail."""

from collections import deque

import torch

from . import expects, healthy, warns
from .common import batch, fit, linear, sgd, train

STEPS = 32


@warns("memory-growth", holds="graph-chain", holder="total")
def loss_summed_with_its_graph():
    model, total = linear(), 0
    optimizer = sgd(model)
    for _ in range(STEPS):
        loss = model(batch()).mean()
        train(optimizer, loss)
        total = total + loss  # cause


@warns("memory-growth", holds="graphs", holder="history['loss']", bytes_per_step=4, grows_if_detached=False)
def losses_kept_with_their_graphs():
    model, history = linear(), {"loss": [], "step": []}
    optimizer = sgd(model)
    for step in range(STEPS):
        loss = model(batch()).mean()  # symptom
        train(optimizer, loss)
        history["step"].append(step)
        history["loss"].append(loss)  # cause


@warns("memory-growth", holds="graphs", grows_if_detached=True)
def activations_kept_by_a_hook():
    model, activations = linear(64), []
    model.register_forward_hook(lambda _module, _inputs, output: activations.append(output))  # cause
    fit(model, sgd(model), STEPS)


@warns("memory-growth", holds="graphs", grows_if_detached=False)
def one_number_kept_as_a_view_of_the_activations():
    model, firsts = linear(64), []
    model.register_forward_hook(lambda _module, _inputs, output: firsts.append(output[0, 0]))  # cause
    fit(model, sgd(model), STEPS)


@healthy
def numbers_and_a_window_are_kept():
    model, total, losses, window = linear(), 0, [], deque(maxlen=100)
    optimizer = sgd(model)
    for _ in range(STEPS):
        output = model(batch())
        loss = output.mean()
        train(optimizer, loss)
        total = 0.9 * total + loss.detach()
        losses.append(loss.detach())
        window.append(output)


@expects("out-of-memory", requested=4 << 50, on_device=False)
def table_larger_than_any_memory():
    column = torch.zeros(1).expand(1 << 25, 1)
    linear()(batch())
    column - column.t()  # cause


@healthy
def running_value_that_is_made_a_new_leaf():
    model, average, state = linear(), torch.nn.Parameter(batch()), batch()
    optimizer = sgd(model)
    for _ in range(2 * STEPS):
        output = model(state).tanh()
        average = torch.nn.Parameter(0.9 * average + 0.1 * output)
        train(optimizer, output.square().mean())
        state = output.detach().requires_grad_()
