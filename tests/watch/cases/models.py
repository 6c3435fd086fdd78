"""Faults in how a model is written or loaded: mixed samples, formulas that overflow, and lost weights."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from . import expects, healthy, warns
from .common import DEVICE, batch, fit, labels, linear, loader, mlp, sgd, train


def sequences():
    return torch.randn(8, 5, 6).to(DEVICE)


@warns("mixed-samples", mixer="recurrence", batch_first=False, shape=[8, 5, 6], axis=0)
def gru_along_the_batch_without_a_loader():
    gru = nn.GRU(6, 4).to(DEVICE)  # cause
    optimizer = sgd(gru)
    steps, _ = gru(sequences())  # symptom
    train(optimizer, F.cross_entropy(steps[:, -1].clone(), labels()))


@warns("mixed-samples", mixer="attention", batch_size=8)
def encoder_layers_that_are_copies():
    layer = nn.TransformerEncoderLayer(6, 2, 8)  # cause
    model = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False).to(DEVICE)
    optimizer = sgd(model)
    for (x,) in loader(torch.randn(8, 5, 6), shuffle=True):
        train(optimizer, model(x.to(DEVICE)).mean())


@warns("mixed-samples", mixer="softmax", axis=0)
def softmax_over_the_samples():
    model = mlp(4)
    optimizer = sgd(model)
    logs = model(batch()).log_softmax(0)  # cause
    train(optimizer, F.nll_loss(logs, labels()))


@warns("mixed-samples", mixer="reshape", shape=[2, 8, 3], new_shape=[8, 6])
def final_states_viewed_as_rows():
    model = nn.ModuleList([nn.LSTM(6, 3, bidirectional=True, batch_first=True), linear(4)]).to(DEVICE)
    optimizer = sgd(model)
    rows = model[0](sequences())[1][0].view(8, 6)  # cause
    train(optimizer, model[1](rows).mean())  # symptom


@warns("mixed-samples", mixer="reshape", shape=[2, 8, 3], new_shape=[8, 6])
def final_states_of_an_unsorted_pack_viewed_as_rows():
    model = nn.ModuleList([nn.GRU(6, 3, bidirectional=True), linear(4)]).to(DEVICE)
    optimizer = sgd(model)
    packed = nn.utils.rnn.pack_padded_sequence(sequences(), [3, 5] * 4, batch_first=True, enforce_sorted=False)
    rows = model[0](packed)[1].view(8, 6)  # cause
    train(optimizer, model[1](rows).mean())  # symptom


@warns("mixed-samples", mixer="flattening")
def steps_flattened_before_samples():
    model = linear(4)
    optimizer = sgd(model)
    for x, y in loader(torch.randn(8, 5, 6), torch.randint(0, 4, (8, 5))):
        scores = model(x.to(DEVICE).transpose(0, 1)).reshape(-1, 4)  # cause
        train(optimizer, F.cross_entropy(scores, y.to(DEVICE).flatten()))


@healthy
def steps_first_and_samples_that_meet_on_purpose():
    model = nn.ModuleList([nn.GRU(6, 6), nn.MultiheadAttention(6, 2), nn.BatchNorm1d(6), linear(4)]).to(DEVICE)
    optimizer = sgd(model)
    for x, y in loader(torch.randn(16, 8, 6), torch.randint(0, 4, (16, 8)), shuffle=True):
        steps = model[0](x.to(DEVICE).transpose(0, 1))[0]
        steps = model[1](steps, steps, steps)[0]
        tags = F.cross_entropy(model[3](steps).flatten(0, 1), y.to(DEVICE).t().flatten())
        rows = model[2](steps.mean(0))
        pairs = (rows @ rows.t()).log_softmax(0).diagonal().mean()
        train(optimizer, tags + pairs + rows[:, 0].log_softmax(0)[0])


@warns("unstable-formula", formula="log-sigmoid", of_complement=True)
def cross_entropy_of_two_classes_by_hand():
    chances = mlp()(batch()).sigmoid()
    loss = -chances.log().mean()  # cause
    (loss - torch.log(1 - chances).mean()).backward()


@warns("unstable-formula", formula="softplus")
def softplus_written_out():
    powers = torch.exp(-2 * mlp()(batch()))  # cause
    torch.log1p(powers).mean().backward()  # symptom


@healthy
def formulas_with_guards():
    scores = mlp(4)(batch())
    shifted = (scores - scores.amax(1, keepdim=True).detach()).exp()
    cosines = (F.normalize(scores) @ F.normalize(scores).t() / 0.1).exp()
    terms = [
        shifted / shifted.sum(1, keepdim=True),
        (cosines.diagonal() / cosines.sum(1)).log(),
        (scores.softmax(1) + 1e-8).log(),
        scores.sigmoid().clamp(min=1e-6).log(),
        scores.relu() + torch.log1p(torch.exp(-scores.abs())),
        scores.tanh().sigmoid().log(),
    ]
    scores.softmax(1).log().mean().item()
    sum(term.mean() for term in terms).backward()


@warns("weights-not-loaded", reason="unmatched", loaded=0, strip_prefix="module.", renamed=4)
def checkpoint_of_a_wrapped_model():
    model = mlp()
    model.load_state_dict(mlp().state_dict(prefix="module."), strict=False)  # cause
    fit(model, sgd(model), 1)


@expects("weights-not-loaded", reason="refused", strip_prefix="_orig_mod.", renamed=4)
def strict_load_of_a_compiled_model():
    mlp().load_state_dict(mlp().state_dict(prefix="_orig_mod."))  # cause


@expects("weights-not-loaded", reason="refused", misfits=[{"key": "2.bias", "given": [4], "wanted": [1]}], loaded=2)
def head_of_another_size():
    state = mlp(4).state_dict()
    del state["2.weight"]
    mlp().load_state_dict(state, strict=False)  # cause


@healthy
def refused_load_that_the_program_expects():
    model, state = mlp(), mlp().state_dict(prefix="module.")
    try:
        model.load_state_dict(state)
    except RuntimeError:
        model.load_state_dict({key[7:]: value for key, value in state.items()})
    fit(model, sgd(model), 1)


@warns("weights-not-loaded", reason="reinitialised", parameters=["0.weight", "2.weight"])
def loaded_and_initialised_again():
    model = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 1))
    model.load_state_dict(mlp().state_dict())
    for layer in model[::2]:
        nn.init.orthogonal_(layer.weight)  # cause
    fit(model.to(DEVICE), sgd(model), 1)


@healthy
def loaded_and_copied_as_the_best_so_far():
    model = mlp()
    model.load_state_dict(mlp().state_dict())
    copy.deepcopy(model.state_dict())
    fit(model, sgd(model), 1)


@healthy
def second_try_and_a_new_head():
    model, state = mlp(), mlp().state_dict(prefix="module.")
    if model.load_state_dict(state, strict=False).missing_keys:
        model.load_state_dict({key[7:]: value for key, value in state.items()})
    model[2].reset_parameters()
    wider = mlp(4)
    wider.load_state_dict({"0.weight": state["module.0.weight"], "0.bias": state["module.0.bias"]}, strict=False)
    fit(model, sgd(model), 1)


@warns("mixed-samples", mixer="attention")
def copied_layers_at_the_addresses_of_dead_ones():
    layer = nn.TransformerEncoderLayer(6, 2, 8)  # cause
    dead = {id(each) for each in [nn.Linear(1, 1) for _ in range(1000)]}
    copies = [copy.deepcopy(layer) for _ in range(50)]
    model = max(copies, key=lambda each: id(each.self_attn) in dead).to(DEVICE)
    optimizer = sgd(model)
    for (x,) in loader(torch.randn(8, 5, 6), shuffle=True):
        train(optimizer, model(x.to(DEVICE)).mean())
