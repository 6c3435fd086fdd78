"""Parameters that should learn and do not, and those that are not meant to."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from . import healthy, warns
from .common import DEVICE, batch, fit, linear, mlp, sgd, train


@warns("untrained-parameter", parameters=["head.weight", "head.bias"], in_optimizer=False)
def head_left_out_of_the_optimizer():
    backbone, head = mlp(4), nn.Linear(4, 1).to(DEVICE)
    optimizer = torch.optim.SGD(backbone.parameters(), lr=0.1)  # cause
    for _ in range(3):
        optimizer.zero_grad()
        head(backbone(batch())).mean().backward()  # symptom
        optimizer.step()


@healthy
def head_updated_by_hand():
    backbone, head = mlp(4), nn.Linear(4, 1).to(DEVICE)
    optimizer = sgd(backbone)
    for _ in range(3):
        optimizer.zero_grad()
        head(backbone(batch())).mean().backward()
        optimizer.step()
        for weight in head.parameters():
            weight.data -= 0.1 * weight.grad


@healthy
def teacher_in_eval_mode_and_in_no_optimizer():
    student, teacher = mlp(4), mlp(4).eval()
    optimizer = sgd(student)
    for _ in range(3):
        optimizer.zero_grad()
        F.mse_loss(student(batch()), teacher(batch())).backward()
        optimizer.step()


@warns("untrained-parameter", reason="older-copy", parameters=["model.2.weight", "model.2.bias"])
def head_replaced_after_the_optimizer():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)  # cause
    model[2] = nn.Linear(8, 3).to(DEVICE)
    fit(model, optimizer)


@warns("untrained-parameter", reason="plain-list", parameters=["model.blocks[0].weight", "model.blocks[0].bias"])
def layers_in_a_plain_list():
    class Net(nn.Linear):
        def __init__(self):
            super().__init__(6, 1)
            self.blocks = [nn.Linear(6, 6).to(DEVICE)]  # cause

        def forward(self, x):
            return super().forward(self.blocks[0](x))

    model = Net().to(DEVICE)
    fit(model, sgd(model))


@warns("untrained-parameter", reason="cut", parameters=["model.0.weight", "model.0.bias"])
def features_that_go_through_numpy():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        features = model[0](batch()).detach().cpu().numpy()  # cause
        train(optimizer, model[2](torch.from_numpy(features).to(DEVICE)).mean())


@warns("untrained-parameter", reason="cut", cut="checkpoint")
def first_block_behind_a_reentrant_checkpoint():
    class Block(nn.Linear):
        def forward(self, x):
            return super().forward(x).relu()

    model = nn.Sequential(Block(6, 6), linear(1)).to(DEVICE)
    optimizer = sgd(model)
    for _ in range(3):
        features = checkpoint(model[0], batch(), use_reentrant=True)  # cause
        train(optimizer, model[1](features).mean())


@healthy
def backbones_that_are_held_still_on_purpose():
    model = mlp()
    model.load_state_dict(mlp().state_dict())
    optimizer = sgd(model)
    for _ in range(3):
        with torch.no_grad():
            features = model[0](batch())
        train(optimizer, model[2](features).mean())
    model = mlp()
    optimizer = sgd(model)
    for step in range(6):
        features = model[0](batch())
        train(optimizer, model[2](features.detach() if step < 4 else features).mean())


@warns("untrained-parameter", reason="cleared")
def gradients_zeroed_before_the_step():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        model(batch()).mean().backward()  # symptom
        model.zero_grad(set_to_none=False)  # cause
        optimizer.step()


@warns("untrained-parameter", reason="rounding", dtype="bfloat16", parameters=["model.weight"])
def gains_in_bfloat16():
    model = nn.LayerNorm(6, bias=False).bfloat16().to(DEVICE)  # cause
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    for _ in range(16):
        model(batch().bfloat16()).square().mean().backward()
        optimizer.step()  # symptom
        optimizer.zero_grad()


@warns("untrained-parameter", reason="zero-rate")
def warm_up_of_a_rate_of_zero():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0)  # cause
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer)
    for _ in range(5):
        model(batch()).mean().backward()
        optimizer.step()  # symptom
        optimizer.zero_grad()
        warm_up.step()


@healthy
def model_trained_by_hand_before_another():
    def fit_by_hand():
        weight = nn.Parameter(torch.ones(6, device=DEVICE))
        for _ in range(3):
            (batch() @ weight).square().mean().backward()
            with torch.no_grad():
                weight -= 0.01 * weight.grad
            weight.grad = None

    fit_by_hand()
    model = mlp()
    fit(model, sgd(model))


@warns("untrained-parameter", reason="unregistered")
def parameter_cast_after_it_was_made():
    class Scaled(nn.Linear):
        def __init__(self):
            super().__init__(6, 1, device=DEVICE)
            gain = torch.ones(6, dtype=torch.float16)
            self.gain = nn.Parameter(gain).to(DEVICE, torch.float32)  # cause

        def forward(self, x):
            return super().forward(x * self.gain)

    model = Scaled()
    fit(model, sgd(model))


@warns("untrained-parameter", reason="unregistered")
def view_of_a_parameter():
    model = linear(1)

    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.shift = nn.Parameter(torch.zeros(6, device=DEVICE)).unsqueeze(0)  # cause

        def forward(self, x):
            return x + self.shift

    model = nn.Sequential(Shifted(), model)
    fit(model, sgd(model))


@warns("untrained-parameter", reason="cut", cut="detach")
def loss_made_a_leaf_in_eval_mode():
    model = mlp().eval()
    optimizer = sgd(model)
    for _ in range(3):
        output = model(batch())
        output.detach().max()
        loss = output.mean().detach().requires_grad_()  # cause
        loss.backward()  # symptom
        optimizer.step()


@warns("untrained-parameter", reason="cut")
def loss_wrapped_in_a_variable():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        loss = model(batch()).mean()
        torch.autograd.Variable(loss.data, requires_grad=True).backward()  # cause
        optimizer.step()


@warns("untrained-parameter", reason="cut")
def loss_computed_in_numpy():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        output = model(batch()).detach().cpu().numpy()  # cause
        torch.tensor(output.mean(), requires_grad=True).backward()
        optimizer.step()


@warns("untrained-parameter", reason="cut", parameters=["model.0.weight", "model.0.bias"])
def features_made_a_leaf():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        loss = model[2](model[0](batch()).detach().requires_grad_()).mean()  # cause
        kept = loss.detach()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return kept


@healthy
def backward_in_two_stages():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        features = model[0](batch())
        cached = features.detach().requires_grad_()
        optimizer.zero_grad()
        model[2](cached).mean().backward()
        features.backward(cached.grad)
        optimizer.step()


@warns("untrained-parameter", reason="frozen")
def frozen_model_whose_loss_is_made_a_leaf():
    student = mlp()
    optimizer = sgd(student)
    for weight in student.parameters():
        weight.requires_grad = False  # cause
    for _ in range(3):
        student(batch()).mean().requires_grad_().backward()
        optimizer.step()  # symptom


@healthy
def frozen_group_beside_one_that_learns():
    body, head = mlp(6).requires_grad_(False), linear(1)
    optimizer = torch.optim.SGD([{"params": body.parameters()}, {"params": head.parameters()}], lr=0.01)
    fit(nn.Sequential(body, head), optimizer)


def train_beside(term_of):
    """A second head whose losses come into the first's as `term_of` makes them."""
    model = nn.ModuleDict({"head": linear(), "aux": linear()})
    optimizer = sgd(model)
    for _ in range(3):
        optimizer.zero_grad()
        x = batch()
        loss = model.head(x).square().mean()
        (loss + term_of(model.aux(x).square().mean(), loss)).backward()  # symptom
        optimizer.step()


@warns("untrained-parameter", reason="cut", parameters=["model.aux.weight", "model.aux.bias"])
def second_loss_added_as_a_number():
    train_beside(lambda aux, _main: aux.item())  # cause


@warns("untrained-parameter", reason="cut", parameters=["model.aux.weight", "model.aux.bias"])
def losses_gathered_in_a_new_tensor():
    train_beside(lambda aux, main: torch.tensor([aux, main], device=DEVICE).mean())  # cause


@healthy
def second_loss_only_logged():
    train_beside(lambda aux, _main: (aux.item(), 0.5)[1])


@warns("untrained-parameter", reason="cut", cut="sample")
def encoder_behind_a_sample():
    model = nn.ModuleList([linear(), linear()])
    optimizer = sgd(model)
    for _ in range(20):
        code = torch.distributions.Normal(model[0](batch()), 0.1).sample()  # cause
        train(optimizer, model[1](code).square().mean())


@warns("untrained-parameter", reason="cut", parameters=["model.0.weight", "model.0.bias"])
def log_probabilities_gathered_in_a_new_tensor():
    model = nn.ModuleList([linear(2), linear(1)])
    optimizer = sgd(model)
    for _ in range(20):
        states = batch()
        policies = [torch.distributions.Categorical(logits=model[0](state)) for state in states[:3]]
        chances = [policy.log_prob(policy.sample()) for policy in policies]
        gathered = torch.tensor(chances).to(DEVICE)  # cause
        train(optimizer, model[1](states).square().mean() - gathered.mean())


@warns("untrained-parameter", cut="detach")
def weight_assigned_through_data():
    base, head, change = linear().requires_grad_(False), linear(1), linear()
    optimizer = torch.optim.SGD([change.weight, *head.parameters()], lr=0.01)
    start = base.weight.clone()
    for _ in range(4):
        base.weight.data = start + change.weight  # cause
        train(optimizer, head(base(batch())).mean())


@warns("untrained-parameter", reason="no-backward")
def backward_is_forgotten():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        optimizer.zero_grad()
        model(batch()).mean()
        optimizer.step()  # cause


@healthy
def steps_that_only_wind_a_scheduler_on():
    model = mlp()
    optimizer = sgd(model)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 5)
    model(batch())
    for _ in range(5):
        optimizer.step()
        scheduler.step()


@healthy
def gradients_that_are_estimated_without_backward():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        reward = model(batch()).mean().item()
        for weight in model.parameters():
            weight.grad = reward * torch.randn_like(weight)
        optimizer.step()
        optimizer.zero_grad()


@warns("untrained-parameter", reason="one-class")
def softmax_over_a_single_output():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        chances = model(batch()).softmax(-1)  # cause
        train(optimizer, F.binary_cross_entropy(chances[:, 0], torch.ones(8, device=DEVICE)))


@healthy
def attention_to_a_single_key():
    model = mlp(2)
    optimizer = sgd(model)
    for _ in range(4):
        scores, values = model(batch()).chunk(2, 1)
        train(optimizer, (scores.softmax(1) * values).mean())


@warns("untrained-parameter", reason="older-copy")
def weight_wrapped_anew_from_a_result():
    model = linear()
    optimizer = torch.optim.SGD(model.parameters())  # cause
    model.weight = nn.Parameter(model.weight.clamp(-1, 1))
    fit(model, optimizer)


@warns("untrained-parameter", reason="cleared")
def metric_between_backward_and_a_late_zero_grad():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        model(batch()).mean().backward()
        model(batch())
        optimizer.zero_grad()  # cause
        optimizer.step()
