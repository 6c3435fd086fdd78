"""Statements of the training loop that are missing or in the wrong place: modes, clipping and schedules."""

import types
import weakref

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import clip_grad_norm_
from torch.optim import lr_scheduler

from . import expects, healthy, warns
from .common import DEVICE, batch, fit, labels, linear, loader, mlp, sgd, train, with_dropout


@warns("train-in-eval-mode", left_by="evaluation", model="model", dropouts=["model.1"])
def no_train_after_the_validation():
    model = with_dropout()
    optimizer = sgd(model)
    for _ in range(2):
        fit(model, optimizer)
        model.train(False)  # cause
        with torch.no_grad():
            model(batch())


@warns("train-in-eval-mode", norms=["Sequential.1"])
def one_of_two_unnamed_models_is_switched_back():
    halves = [nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6)).to(DEVICE) for _ in range(2)]
    optimizer = torch.optim.SGD([*halves[0].parameters(), *halves[1].parameters()], lr=0.01)
    halves[0].eval()
    halves[1].eval()  # cause
    halves[0].train()
    for _ in range(2):
        train(optimizer, halves[1](halves[0](batch())).mean())


@healthy
def adaptation_at_test_time():
    model, norm = with_dropout().requires_grad_(False), nn.BatchNorm1d(8, track_running_stats=False).to(DEVICE)
    fit(model.insert(1, norm).eval(), sgd(norm))


@healthy
def eval_mode_for_norms_a_critic_and_an_attack():
    model = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), with_dropout()).to(DEVICE)
    critic = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)).to(DEVICE).eval()
    optimizer, critics_own = sgd(model), sgd(critic)
    for _ in range(4):
        x = batch().requires_grad_()
        (gradient,) = torch.autograd.grad(model.eval()(x).sum(), x)
        model.train()
        model[1].eval()
        train(optimizer, critic(model(x.detach() + gradient.sign())).mean())
    critics_own.step()


@warns("ineffective-clipping", reason="before-backward", limit=1)
def clipped_before_backward():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        optimizer.zero_grad()
        loss = model(batch()).mean()
        clip_grad_norm_(model.parameters(), 1.0)  # cause
        loss.backward()
        optimizer.step()  # symptom


@warns("ineffective-clipping", reason="after-step")
def clamped_by_hand_after_the_step():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        fit(model, optimizer, 1)
        for weight in model.parameters():
            weight.grad.clamp_(-1, 1)  # cause


@warns("ineffective-clipping", reason="spent-iterator")
def clipped_through_a_generator_that_is_kept():
    model = mlp()
    optimizer, parameters = sgd(model), model.parameters()
    for _ in range(4):
        optimizer.zero_grad()
        model(batch()).mean().backward()
        clip_grad_norm_(parameters, 1.0)  # cause
        optimizer.step()


@expects("ineffective-clipping", reason="spent-iterator", raised=True)
def values_clipped_through_the_optimizers_generator():
    model = mlp()
    parameters = model.parameters()
    torch.optim.SGD(parameters, 0.1)
    model(batch()).mean().backward()
    torch.nn.utils.clip_grad_value_(parameters, 1.0)  # cause


@warns("ineffective-clipping", reason="before-unscale", loss_scale=1024)
def clipped_before_unscale():
    model = mlp()
    optimizer, scaler = sgd(model), torch.amp.GradScaler(DEVICE, init_scale=1024)
    scaler.scale(model(batch()).mean()).backward()
    nn.utils.clip_grad_value_(model.parameters(), 1.0)  # cause
    scaler.step(optimizer)


@healthy
def clipping_that_works():
    model, other = mlp(), mlp()
    optimizer, second, scaler = sgd(model), sgd(other), torch.amp.GradScaler(DEVICE, init_scale=1024)
    for _ in range(4):
        for _ in range(2):
            scaler.scale(model(batch()).mean() + other(batch()).mean()).backward()
            clip_grad_norm_(model.parameters(), scaler.get_scale())
        scaler.step(second)
        scaler.step(optimizer)
        scaler.update()
        clip_grad_norm_(model.parameters(), float("inf"))
        optimizer.zero_grad()
        second.zero_grad()


@warns("schedule-mismatch", reason="never-stepped", type="StepLR")
def scheduler_never_stepped():
    model, data = mlp(4), loader(torch.randn(16, 6))
    optimizer = sgd(model)
    _scheduler = lr_scheduler.StepLR(optimizer, 1)  # cause
    for _ in range(3):
        for (x,) in data:
            train(optimizer, F.cross_entropy(model(x.to(DEVICE)), labels()))


@warns("schedule-mismatch", reason="stepped-too-often", scheduler="scheduler", argument="T_max", length=3)
def cosine_in_epochs_stepped_by_batch():
    model = mlp()
    optimizer = sgd(model)
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, T_max=3)  # cause
    for _ in range(10):
        fit(model, optimizer, 1)
        scheduler.step()  # symptom


@warns("schedule-mismatch", reason="other-optimizer")
def optimizer_replaced_under_its_scheduler():
    model = mlp()
    optimizer = sgd(model)
    scheduler = lr_scheduler.ExponentialLR(optimizer, 0.9)
    for epoch in range(5):
        if epoch == 1:
            optimizer = torch.optim.Adam(model.parameters())  # cause
        fit(model, optimizer, 1)
        scheduler.step()


@warns("schedule-mismatch", reason="remade", type="StepLR", position=1)
def scheduler_made_anew_in_each_epoch():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(4):
        scheduler = lr_scheduler.StepLR(optimizer, 3)  # cause
        fit(model, optimizer, 2)
        scheduler.step()  # symptom


@warns("schedule-mismatch", reason="remade", type="MultiStepLR")
def scheduler_made_anew_just_before_its_step():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(4):
        fit(model, optimizer, 2)
        lr_scheduler.MultiStepLR(optimizer, [2, 3]).step()  # cause


@warns("schedule-mismatch", reason="remade", argument="T_max", length=12)
def cosine_for_the_whole_run_made_anew_in_each_epoch():
    model, data = mlp(), loader(torch.randn(24, 6))
    optimizer = sgd(model)
    for _ in range(4):
        scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 4 * len(data))  # cause
        for (x,) in data:
            train(optimizer, model(x.to(DEVICE)).mean())
            scheduler.step()


@healthy
def schedules_made_anew_that_run_their_course_or_go_on():
    model, data = mlp(), loader(torch.randn(24, 6))
    for make in (
        lambda optimizer, _epoch: lr_scheduler.LinearLR(optimizer, total_iters=len(data)),
        lambda optimizer, _epoch: lr_scheduler.LambdaLR(optimizer, lambda _step: 1),
        lambda optimizer, epoch: lr_scheduler.StepLR(optimizer, 100, last_epoch=epoch * len(data) - 1),
    ):
        optimizer = sgd(model)
        for epoch in range(4):
            scheduler = make(optimizer, epoch)
            for (x,) in data:
                train(optimizer, model(x.to(DEVICE)).mean())
                scheduler.step()


@warns("schedule-mismatch", scheduler="plan", type="CosineAnnealingLR")
def part_of_a_sequence_stepped_for_each_batch():
    model = mlp()
    optimizer = sgd(model)
    decay = lr_scheduler.CosineAnnealingLR(optimizer, 5)  # cause
    plan = lr_scheduler.SequentialLR(optimizer, [lr_scheduler.LinearLR(optimizer, total_iters=2), decay], [2])
    for _ in range(30):
        fit(model, optimizer, 1)
        plan.step()


@healthy
def schedules_in_sequence_and_one_for_later():
    model = mlp()
    optimizer = sgd(model)
    parts = [lr_scheduler.LinearLR(optimizer, total_iters=2), lr_scheduler.CosineAnnealingLR(optimizer, 10)]
    scheduler, _later = lr_scheduler.SequentialLR(optimizer, parts, [2]), torch.optim.swa_utils.SWALR(optimizer, 0.1)
    for _ in range(12):
        fit(model, optimizer, 1)
        scheduler.step()


@healthy
def cosine_stopped_early_when_its_updates_equal_its_length():
    model, settings, teacher = mlp(), types.SimpleNamespace(epochs=20), mlp()
    optimizer = sgd(model)
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, T_max=settings.epochs)
    for epoch in range(1, settings.epochs + 1):
        fit(model, optimizer, 5)
        scheduler.step()
        if epoch == 4:
            break
    weak = weakref.ref(teacher)
    del teacher
    assert weak() is None, "a look at the loop's variables has kept them alive"


@warns("schedule-mismatch", reason="stepped-too-seldom")
def cosine_in_batches_stepped_by_epoch():
    model = mlp()
    optimizer = sgd(model)
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, T_max=20)  # cause
    for _ in range(4):
        fit(model, optimizer, 5)
        scheduler.step()


@warns("schedule-mismatch", reason="stepped-too-seldom")
def cosine_stepped_in_few_rounds_of_its_loop():
    model = mlp()
    optimizer = sgd(model)
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, T_max=20)  # cause
    for step in range(20):
        fit(model, optimizer, 1)
        if step % 5 == 4:
            scheduler.step()


@healthy
def one_of_several_trials_is_pruned_before_its_schedule_steps():
    for is_pruned in (False, True, False):
        model = mlp()
        optimizer = sgd(model)
        scheduler = lr_scheduler.StepLR(optimizer, 1)
        fit(model, optimizer, 12)
        if not is_pruned:
            scheduler.step()


@expects("schedule-mismatch", reason="overrun", resumed_at=6)
def resumed_schedule_whose_loop_starts_again():
    model = mlp()
    optimizer = sgd(model)
    scheduler = lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=10)  # cause
    scheduler.load_state_dict({**scheduler.state_dict(), "last_epoch": 6})
    for _ in range(10):
        fit(model, optimizer, 1)
        scheduler.step()


@healthy
def clipped_gradient_that_perturbs_the_weights():
    model = linear()
    optimizer = sgd(model)
    for _ in range(4):
        model(batch()).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        shift = 0.05 * model.weight.grad
        model.weight.data.add_(shift)
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        model.weight.data.sub_(shift)
        optimizer.step()
        optimizer.zero_grad()


@warns("schedule-mismatch", reason="given-metric")
def step_schedule_is_given_the_loss():
    model = mlp()
    optimizer = sgd(model)
    scheduler = lr_scheduler.StepLR(optimizer, 3)
    for loss in (0.9, 0.7, 0.6):
        fit(model, optimizer)
        scheduler.step(loss)  # cause


@healthy
def cosine_is_given_fractions_of_an_epoch_for_each_task():
    model = mlp()
    optimizer = sgd(model)
    scheduler = lr_scheduler.CosineAnnealingLR(optimizer, 2)
    for step in range(24):
        fit(model, optimizer, steps=1)
        scheduler.step((step % 8 + 1) / 4)
