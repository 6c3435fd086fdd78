"""Shuffles, seeds and workers that repeat themselves, and those that are meant to."""

import random

import torch
from torch.utils.data import DataLoader, Dataset, DistributedSampler, TensorDataset

from . import healthy, warns
from .common import DEVICE, batch, fit, loader, mlp, sgd, train, with_dropout


def train_on(data, model, optimizer):
    for (x,) in data:
        train(optimizer, model(x.to(DEVICE)).mean())


class Noise(Dataset):
    def __init__(self):
        self.generator = random.Random(0)

    def __len__(self):
        return 4

    def __getitem__(self, index):
        return (torch.full((6,), self.generator.random()),)


@warns("repeated-data", reason="epoch-not-set")
def sampler_that_is_not_told_of_the_epoch():
    model, data = mlp(), TensorDataset(torch.randn(32, 6))
    optimizer, batches = sgd(model), DataLoader(data, 8, sampler=DistributedSampler(data, 2, 0))
    for _ in range(2):
        for (x,) in batches:  # cause
            train(optimizer, model(x.to(DEVICE)).mean())


@warns("repeated-data", reason="seed-in-loop", seed="7", generator="torch")
def seed_of_the_evaluation_rewinds_the_dropout():
    def set_seed(seed):
        torch.manual_seed(seed)

    model = with_dropout()
    optimizer = sgd(model)
    for _ in range(3):
        fit(model, optimizer, 1)
        set_seed(7)  # cause


def seeded(seed):
    return torch.Generator().manual_seed(seed)


@warns("repeated-data", reason="seed-in-loop", seed="5", generator="torch.Generator")
def augmentation_with_a_generator_that_starts_anew():
    def augment(x):
        generator = torch.Generator().manual_seed(5)  # cause
        return x + 0.3 * torch.randn(x.shape, generator=generator).to(DEVICE)  # symptom

    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        train(optimizer, model(augment(batch())).mean())


@warns("repeated-data", reason="seed-in-loop", generator="torch.Generator")
def every_sample_gets_the_same_noise():
    class Jittered(TensorDataset):
        def __getitem__(self, index):
            return (self.tensors[0][index] + torch.randn(6, generator=seeded(0)),)  # cause

    model = mlp()
    train_on(DataLoader(Jittered(torch.randn(24, 6)), 8), model, sgd(model))


@healthy
def samples_with_seeds_of_their_own_and_a_validation_with_one():
    class Jittered(TensorDataset):
        def __getitem__(self, index):
            return (self.tensors[0][index] + torch.randn(6, generator=seeded(index)),)

    class Validation(TensorDataset):
        def __getitem__(self, index):
            return (self.tensors[0][index] + torch.randn(6, generator=seeded(0)),)

    model = mlp()
    optimizer = sgd(model)
    for _ in range(5):
        for (x,) in DataLoader(Validation(torch.randn(8, 6)), 8):
            with torch.no_grad():
                model(x.to(DEVICE))
        train_on(DataLoader(Jittered(torch.randn(8, 6)), 8), model, optimizer)


@healthy
def generators_that_move_on_or_are_meant_to_repeat():
    model, running = mlp(), seeded(0)
    optimizer = sgd(model)
    for step in range(5):
        x = batch() + torch.randn(8, 6, generator=running).to(DEVICE)
        x = x + torch.randn(8, 6, generator=seeded(step)).to(DEVICE)
        x = x[:, torch.randperm(6, generator=seeded(0)).to(DEVICE)]
        features = x @ torch.randn(6, 8, generator=seeded(0)).to(DEVICE)
        features = (features + torch.rand(8, generator=seeded(0)).to(DEVICE)).cos()
        with torch.no_grad():
            model(batch() + torch.randn(8, 6, generator=seeded(0)).to(DEVICE))
        train(optimizer, model(features @ torch.randn(8, 6, generator=seeded(1)).to(DEVICE)).mean())


@warns("repeated-data", reason="workers-alike", generator="dataset.generator", workers=[0, 1])
def workers_with_copies_of_one_generator():
    model = mlp()
    batches = DataLoader(Noise(), 1, num_workers=2)  # cause
    train_on(batches, model, sgd(model))


@healthy
def seeds_that_differ_or_are_undone():
    model, data = with_dropout(), loader(torch.randn(16, 6), shuffle=True)
    held_out, optimizer = loader(torch.randn(16, 6), shuffle=True), sgd(model)
    for epoch in range(3):
        random.seed(epoch)
        train_on(data, model.train(), optimizer)
        with torch.random.fork_rng([0] * (DEVICE != "cpu"), device_type=DEVICE), torch.no_grad():
            torch.manual_seed(0)
            for (x,) in held_out:
                model.eval()(x.to(DEVICE))


@healthy
def trials_from_one_seed_with_their_optimizers_made_first():
    data, models = DataLoader(TensorDataset(torch.randn(32, 6)), 8, shuffle=True), [with_dropout() for _ in range(3)]
    for model, optimizer in [(model, sgd(model)) for model in models]:
        torch.manual_seed(0)
        train_on(data, model, optimizer)


@healthy
def models_that_share_the_noise_of_each_step():
    models = [mlp() for _ in range(3)]
    optimizers = [sgd(model) for model in models]
    for step in range(4):
        x = batch()
        for model, optimizer in zip(models, optimizers):
            train(optimizer, model(x + torch.randn(8, 6, generator=seeded(step)).to(DEVICE)).mean())


@healthy
def trials_that_restore_the_weights_and_the_seed():
    model, data = mlp(), loader(torch.randn(16, 6), shuffle=True)
    optimizer, start = sgd(model), {name: value.clone() for name, value in model.state_dict().items()}
    for _ in range(3):
        model.load_state_dict(start)
        torch.manual_seed(0)
        for (x,) in data:
            train(optimizer, model(x.to(DEVICE)).mean())
