"""Terms of a loss that have no gradient, and constants that are meant."""

import torch
import torch.nn.functional as F

from . import healthy, warns
from .common import DEVICE, batch, labels, mlp, sgd, train


def train_with(loss_of, steps=3):
    model = mlp(4)
    optimizer = sgd(model, lr=0.1)
    for _ in range(steps):
        train(optimizer, loss_of(model, batch(), labels()))


@warns("no-grad-path", cut="gradient", term=True)
def gradient_penalty_without_create_graph():
    def loss_of(critic, x, _):
        scores = critic(x.requires_grad_())
        (slopes,) = torch.autograd.grad(scores.sum(), x, retain_graph=True)  # cause
        return scores.mean() + 10 * (slopes.norm(dim=1) - 1).square().mean()  # symptom

    train_with(loss_of)


@warns("no-grad-path", cut="op", term=True)
def dice_of_predicted_classes_beside_a_cross_entropy():
    def loss_of(model, x, y):
        scores = model(x)
        guesses = scores.argmax(1)  # cause
        loss = F.cross_entropy(scores, y)
        loss += 1 - (guesses == y).float().mean()  # symptom
        return loss / 2

    train_with(loss_of)


@warns("no-grad-path", cut="op", term=True)
def weight_penalty_summed_as_numbers():
    def loss_of(model, x, y):
        penalty = sum(weight.square().sum().item() for weight in model.parameters())  # cause
        return F.cross_entropy(model(x), y) + 0.01 * penalty  # symptom

    train_with(loss_of)


@healthy
def number_that_changes_beside_one_that_is_logged():
    offsets = iter([0.1, 0.2, 0.3])

    def loss_of(model, x, y):
        loss = F.cross_entropy(model(x), y)
        assert loss.item() > 0
        return loss + next(offsets)

    train_with(loss_of)


@healthy
def constants_that_are_meant():
    def loss_of(model, x, y):
        scores = model(x)
        with torch.no_grad():
            entropy = torch.distributions.Categorical(logits=model(x)).entropy().mean()
        errors = (scores.detach().argmax(1) != y).float().mean()
        nothing = torch.tensor(0.0, device=DEVICE) if scores.sum().item() < 1e9 else scores.sum()
        return F.cross_entropy(scores, y) - entropy + errors + nothing

    train_with(loss_of)


@healthy
def distribution_with_a_constant_scale():
    train_with(lambda model, x, _: -torch.distributions.Normal(model(x), 1.0).log_prob(x[:, :4]).mean())


@healthy
def straight_through_estimator():
    def loss_of(model, x, _):
        chances = model(x).sigmoid()
        return ((chances > 0.5).float() - chances.detach() + chances).mean()

    train_with(loss_of)


@healthy
def numbers_that_only_shift_the_loss():
    def loss_of(model, x, _):
        scores = model(x)
        peak = scores.max().item()
        loss = ((scores - peak).exp().sum(1).log() + peak).mean()
        return loss - loss.item()

    train_with(loss_of)


@healthy
def predicted_classes_that_weigh_a_term():
    def loss_of(model, x, y):
        scores = model(x)
        shares = F.one_hot(scores.argmax(1), 4).float().mean(0)
        chances = scores.softmax(1).mean(0)
        return F.cross_entropy(scores, y) + (shares * chances).sum() + ((chances + shares) * chances).sum()

    train_with(loss_of)
