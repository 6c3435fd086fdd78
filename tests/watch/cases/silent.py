"""Faults that PyTorch lets pass, each beside the healthy code that looks most like it."""

import copy

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from . import healthy, warns
from .common import DEVICE, batch, fit, labels, linear, loader, mlp, sgd, train, with_dropout


def torchscript(name, model, *inputs):
    """The model as it is, in the releases that have dropped TorchScript."""
    return getattr(torch.jit, name)(model, *inputs) if hasattr(torch.jit, name) else model


@warns("missing-zero-grad", tensor="model.0.weight", optimizer="optimizer")
def gradients_halved_and_never_cleared():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(3):
        model(batch()).mean().backward()  # cause
        for weight in model.parameters():
            weight.grad.div_(2)
        optimizer.step()  # symptom


@healthy
def gradients_accumulated_and_cleared_by_hand():
    model = mlp()
    optimizer = sgd(model)
    for clear in (lambda g: g.zero_(), lambda g: g.mul_(0), lambda g: g.data.fill_(0), lambda g: g.sub_(g)) * 2:
        for _ in range(2):
            model(batch()).mean().backward()
        optimizer.step()
        for weight in model.parameters():
            clear(weight.grad)


@warns("eval-in-train-mode", layer_type="dropout")
def validation_with_dropout_on():
    model = with_dropout()
    with torch.no_grad():
        F.cross_entropy(model(batch()), labels()).item()  # cause


@warns("eval-in-train-mode", ignores_mode=False)
def validation_after_each_full_batch_step():
    model, held_out, answers = with_dropout(), batch(), labels()
    optimizer = sgd(model)
    for _ in range(3):
        train(optimizer, F.cross_entropy(model(batch()), labels()))
        with torch.no_grad():
            (model(held_out).argmax(1) == answers).sum().item()  # cause


@warns("eval-in-train-mode", layer_type="dropout")
def predictions_that_leave_through_numpy():
    model = with_dropout()
    optimizer = sgd(model)
    for _ in range(2):
        train(optimizer, F.cross_entropy(model(batch()), labels()))
        with torch.no_grad():
            for (x,) in loader(torch.randn(16, 6)):
                model(x.to(DEVICE)).cpu().numpy()  # cause
        train(optimizer, F.cross_entropy(model(batch()), labels()))


@warns("eval-in-train-mode", ignores_mode=True)
def functional_dropout_that_is_not_told():
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(F.dropout(x, 0.5))  # cause

    with torch.no_grad():
        Net(6, 4).to(DEVICE).eval()(batch()).argmax(1)


@warns("eval-in-train-mode", ignores_mode=True)
def dropout_layer_made_in_forward():
    class Net(nn.Linear):
        def forward(self, x):
            return super().forward(nn.Dropout()(x))  # cause

    with torch.no_grad():
        Net(6, 4).to(DEVICE).eval()(batch()).argmax(1)


@healthy
def generator_sampled_for_a_picture():
    generator, noise = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6)).to(DEVICE), batch()
    optimizer = sgd(generator)
    for _ in range(3):
        train(optimizer, generator(batch()).pow(2).mean())
        with torch.no_grad():
            picture = generator(noise)
        (picture - picture.min()).mul(255).byte().cpu().numpy()


@healthy
def hard_examples_mined_through_a_list():
    model = with_dropout()
    optimizer = sgd(model)
    for x, y in [(batch(), labels()) for _ in range(4)]:
        with torch.no_grad():
            hardest = F.cross_entropy(model(x), y, reduction="none").topk(4).indices.tolist()
        train(optimizer, F.cross_entropy(model(x[hardest]), y[hardest]))


@healthy
def model_traced_in_train_mode():
    model = nn.Sequential(nn.Linear(6, 4), nn.BatchNorm1d(4)).to(DEVICE)
    traced = torchscript("trace", model, batch())
    train(sgd(traced), traced(batch()).pow(2).mean())


@warns("eval-in-train-mode")
def scripted_model_left_in_train_mode():
    model = torchscript("script", with_dropout())
    with torch.no_grad():
        model(batch()).argmax(1)  # cause


@healthy
def teacher_in_train_mode_and_a_checkpointed_block():
    student = with_dropout()
    teacher, optimizer = copy.deepcopy(student), sgd(student)
    for _ in range(3):
        optimizer.zero_grad()
        with torch.no_grad():
            targets = teacher(batch()).argmax(1)
        F.cross_entropy(checkpoint(student, batch().requires_grad_(), use_reentrant=True), targets).backward()
        optimizer.step()


@healthy
def monte_carlo_dropout():
    model = with_dropout().eval()
    model[1].train()
    with torch.no_grad():
        torch.stack([model(batch()) for _ in range(4)]).std(0).mean().item()


@warns("broadcast-loss", shapes=[[8, 1], [8]], broadcast_shape=[8, 8])
def column_against_flat_targets():
    F.mse_loss(mlp()(batch()), torch.randn(8, device=DEVICE)).backward()  # cause


@warns("broadcast-loss", shapes=[[8, 1], [8]], target_first=True)
def residual_written_by_hand():
    residual = torch.rand(8, device=DEVICE) / 10 - mlp()(batch()).sigmoid()  # cause
    residual.pow(2).mean().backward()


@warns("broadcast-loss", shapes=[[8, 1], [8, 8]])
def target_that_was_broadcast_before_the_loss():
    target = torch.rand(8, 1, device=DEVICE) + 0.9 * mlp(4)(batch()).amax(1).detach()  # cause
    F.mse_loss(mlp()(batch()), target).backward()  # symptom


@warns("broadcast-loss", shapes=[[8, 1], [8]])
def gathered_values_against_flat_rewards():
    values = mlp(4)(batch()).gather(1, labels()[:, None])
    (values - torch.rand(8, device=DEVICE)).square().mean().backward()  # cause


@warns("broadcast-loss", shapes=[[8, 1], [8]])
def column_of_values_against_a_target_network():
    target = 0.9 * mlp(4)(batch()).max(1).values.detach() + torch.rand(8, device=DEVICE)
    (mlp()(batch()) - target).square().mean().backward()  # cause


@warns("untrained-parameter")
def optimizer_left_with_the_model_of_an_earlier_fold():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)  # cause
    for _ in range(2):
        for _ in range(20):
            model.zero_grad()
            model(batch()).square().mean().backward()
            optimizer.step()
        model = mlp()


@warns("untrained-parameter", reason="made-in-forward")
def layer_made_anew_in_each_forward():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = linear()

        def forward(self, x):
            self.head = nn.Linear(6, 1, device=DEVICE)  # cause
            return self.head(self.body(x))

    model = Net()
    fit(model, sgd(model), steps=20)


@warns("broadcast-loss", shapes=[[8, 1], [8]])
def distance_that_keeps_its_axis_times_flat_labels():
    model = mlp(4)
    optimizer = sgd(model)
    for _ in range(2):
        same = (torch.rand(8, device=DEVICE) < 0.5).float()
        distance = F.pairwise_distance(model(batch()), model(batch()), keepdim=True)
        train(optimizer, (same * distance.square()).mean())  # cause


@healthy
def as_many_fixed_frequencies_as_samples():
    model = mlp(4)
    optimizer = sgd(model)
    frequencies = torch.randn(8, device=DEVICE)
    for _ in range(2):
        train(optimizer, (model(batch()).norm(dim=1, keepdim=True) * frequencies).sin().mean())


@healthy
def table_of_distances_to_as_many_fixed_points():
    points, centres = mlp(6)(batch()), batch()
    (points.square().sum(1, keepdim=True) + centres.square().sum(1) - 2 * points @ centres.T).amin(1).mean().backward()


@warns("double-softmax")
def one_sigmoid_layer_behind_two_losses():
    judge = nn.Sequential(linear(1), nn.Sigmoid())
    real = F.binary_cross_entropy_with_logits(judge(batch()), torch.ones(8, 1, device=DEVICE))  # cause
    fake = F.binary_cross_entropy_with_logits(judge(batch()), torch.zeros(8, 1, device=DEVICE))
    (real + fake).backward()


@healthy
def scores_ranked_against_scores():
    scores, others = mlp()(batch()), mlp()(batch()).detach()
    (scores - scores.detach().squeeze(1)).relu().mean().backward(retain_graph=True)
    (scores.squeeze(1)[:, None] - others.squeeze(1)).relu().mean().backward()
    with torch.no_grad():
        (mlp()(batch()) - mlp()(batch()).view(-1)).relu().mean()


@healthy
def all_pairs_on_purpose():
    F.smooth_l1_loss(
        mlp(4)(batch()).unsqueeze(2), torch.rand(8, 1, 4, device=DEVICE), reduction="none"
    ).mean().backward()
    scores = mlp()(batch()).squeeze(1)
    (scores[:, None] - scores).relu().mean().backward()
    (mlp()(batch()) - torch.linspace(0, 1, 8, device=DEVICE)).abs().min(1).values.mean().backward()


@warns("double-softmax", wants_logs=False)
def softmax_plus_epsilon_into_cross_entropy():
    probabilities = mlp(4)(batch()).softmax(1)  # cause
    F.cross_entropy(probabilities + 1e-8, labels()).backward()  # symptom


@warns("double-softmax", wants_logs=True)
def probabilities_into_nll_loss():
    probabilities = mlp(4)(batch()).softmax(1)  # cause
    F.nll_loss(probabilities, labels()).backward()  # symptom


@warns("double-softmax", wants_logs=True)
def probabilities_into_a_weighted_nll_loss():
    probabilities = mlp(4)(batch()).softmax(1)  # cause
    (F.nll_loss(probabilities, labels(), reduction="none") * torch.rand(8, device=DEVICE)).mean().backward()


@warns("double-softmax", wants_logs=True)
def probabilities_into_kl_div():
    probabilities = mlp(4)(batch()).softmax(1)  # cause
    F.kl_div(probabilities, torch.full((8, 4), 0.25, device=DEVICE), reduction="batchmean").backward()  # symptom


@warns("double-softmax", wants_logs=False)
def sigmoid_into_bce_with_logits():
    probabilities = mlp()(batch()).sigmoid()  # cause
    F.binary_cross_entropy_with_logits(probabilities, torch.rand(8, 1, device=DEVICE)).backward()  # symptom


@healthy
def probabilities_where_they_belong():
    model = mlp(4)
    F.nll_loss((model(batch()).softmax(1) + 1e-8).log(), labels()).backward()
    F.kl_div(model(batch()).log_softmax(1), model(batch()).softmax(1), reduction="batchmean").backward()
    F.cross_entropy(model(batch().softmax(1)), labels()).backward()
    picked = -F.nll_loss(model(batch()).softmax(1), labels(), reduction="none")
    (-((1 - picked) ** 2) * picked.log()).mean().backward()
    F.cross_entropy(30 * model(batch()).sigmoid(), labels()).backward()


@warns("unstable-formula", formula="logsumexp")
def mixture_summed_as_exponentials():
    means = nn.Parameter(torch.randn(3, 6).to(DEVICE))
    joint = -0.5 * (batch()[:, None] - means).square().sum(-1)
    (-joint.exp().sum(1).log()).mean().backward()  # cause


@warns("unstable-formula", formula="logsumexp")
def mixture_density_network():
    logits, means, scales = linear(9)(batch()).chunk(3, 1)
    normal = torch.distributions.Normal(means, scales.exp())
    densities = normal.log_prob(batch()[:, :1]).exp()  # cause
    (-(logits.softmax(1) * densities).sum(1).log()).mean().backward()  # symptom


@warns("unstable-formula", formula="log-softmax")
def contrastive_loss_with_the_positives_on_the_diagonal():
    model = linear()
    powers = (model(batch()) @ model(batch()).T).exp()  # cause
    (-(powers.diag() / powers.sum(1)).log()).mean().backward()  # symptom


@warns("unstable-formula", formula="log-softmax")
def contrastive_loss_with_the_negatives_apart():
    queries = linear()(batch())
    positives = (queries * batch()).sum(1).exp()  # cause
    negatives = (queries @ batch().T).exp()
    (-(positives / (positives + negatives.sum(1))).log()).mean().backward()  # symptom


@warns("unstable-formula", formula="log-softmax")
def contrastive_loss_with_a_mask_of_positives():
    points = linear()(batch())
    powers = (points @ points.T).exp()  # cause
    (-((powers * torch.eye(8).to(DEVICE)).sum(1) / powers.sum(1)).log()).mean().backward()  # symptom


@healthy
def contrastive_losses_of_unit_vectors():
    model = linear()
    powers = (F.normalize(model(batch())) @ F.normalize(model(batch())).T / 0.1).exp()
    own, total = powers.diag(), powers.sum(1)
    shares = [own / total, own / (total - own), (powers * torch.eye(8).to(DEVICE)).sum(1) / total]
    (-sum(share.log() for share in shares)).mean().backward()


@healthy
def kernel_of_unit_vectors_and_a_guarded_mixture():
    points = F.normalize(linear()(batch()))
    uniformity = (-2 * (points[:, None] - points).pow(2).sum(-1)).exp().sum().log()
    joint = -(linear(3)(batch()) - batch()[:, :1]).pow(2)
    shifted = (joint - joint.max(1, keepdim=True).values).exp().sum(1).log()
    (uniformity + shifted.sum() + (joint.exp().sum(1) + 1e-8).log().sum()).backward()


@warns("weights-not-loaded", reason="unmatched", strip_prefix="module.")
def checkpoint_loaded_and_never_used():
    state = mlp().state_dict(prefix="module.")
    mlp().load_state_dict(state, strict=False)  # cause


@warns("double-softmax", wants_logs=False)
def probabilities_as_the_logits_of_a_policy():
    chances = linear(4)(batch()).softmax(1)  # cause
    policy = torch.distributions.Categorical(logits=chances)  # symptom
    policy.log_prob(labels()).mean().backward()


@warns("double-softmax", wants_logs=True)
def probabilities_into_an_unreduced_nll_loss():
    chances = linear(4)(batch()).softmax(1)  # cause
    loss = F.nll_loss(chances, labels(), reduction="none").mean()  # symptom
    loss.item()
    loss.backward()


@healthy
def absolute_error_of_the_target_and_a_smooth_maximum():
    chances = linear(4)(batch()).softmax(1)
    error = 1 + F.nll_loss(chances, labels(), reduction="none").mean()
    policy = torch.distributions.Categorical(probs=chances)
    (error + chances.logsumexp(1).mean() + policy.entropy().mean()).backward()


@healthy
def one_gradient_left_over_from_the_first_stage():
    model = mlp()
    optimizer = sgd(model)
    train(optimizer, model(batch()).mean())
    for _ in range(3):
        model(batch()).mean().backward()
        optimizer.step()
        optimizer.zero_grad()


@healthy
def monte_carlo_dropout_in_train_mode():
    model, x = with_dropout(), batch()
    with torch.no_grad():
        torch.stack([model(x).softmax(1) for _ in range(8)]).std(0).tolist()


@warns("eval-in-train-mode")
def slices_of_one_tensor_are_no_repeats():
    model, held_out = with_dropout(), batch()
    with torch.no_grad():
        [model(row).argmax(1) for row in held_out.split(1)]  # cause


@warns("eval-in-train-mode")
def a_generation_is_no_repeat():
    model, x = with_dropout(), batch()
    with torch.no_grad():
        for _ in range(8):
            x = torch.cat([x[:, 4:], model(x).softmax(1)], 1)  # cause


@healthy
def policy_with_dropout_that_is_trained_in_minibatches():
    policy = with_dropout()
    optimizer = sgd(policy)
    for _ in range(3):
        states = batch()
        with torch.no_grad():
            actions = [torch.distributions.Categorical(logits=policy(state)).sample().item() for state in states]
        for part, chosen in zip(states.split(2), torch.tensor(actions).to(DEVICE).split(2)):
            train(optimizer, F.cross_entropy(policy(part), chosen))


@warns("eval-in-train-mode")
def rolling_windows_are_no_repeats():
    model, series = with_dropout(), torch.randn(1, 20, device=DEVICE)
    with torch.no_grad():
        [model(series[:, i : i + 6]).argmax(1) for i in range(12)]  # cause


@healthy
def monte_carlo_dropout_on_a_slice():
    model, x = with_dropout(), batch()
    with torch.no_grad():
        torch.stack([model(x[2:4]).softmax(1) for _ in range(8)]).std(0).tolist()


@warns("broadcast-loss", shapes=[[8, 1], [8]])
def reward_of_a_sampled_action_against_a_column_of_values():
    policy, critic, states = linear(1), linear(1), batch()
    reward = torch.distributions.Normal(policy(states), 1).sample()[:, 0].square()
    (reward - critic(states)).square().mean().backward()  # cause


@healthy
def closure_that_clears_its_gradients():
    model, x = mlp(), batch()
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=4)

    def closure():
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        return loss

    optimizer.step(closure)


@warns("missing-zero-grad", in_closure=True)
def closure_that_leaves_its_gradients():
    model, x = mlp(), batch()
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=4)

    def closure():
        loss = model(x).square().mean()
        loss.backward()  # cause
        return loss

    optimizer.zero_grad()
    optimizer.step(closure)  # symptom


@warns("double-softmax", raw=True)
def raw_scores_into_nll_loss():
    model = mlp(4)
    train(sgd(model), F.nll_loss(model(batch()), labels()) / 2)  # cause


@healthy
def cross_entropy_from_nll_loss_and_logsumexp():
    model = mlp(4)
    scores = model(batch())
    train(sgd(model), F.nll_loss(scores, labels()) + scores.logsumexp(1).mean())


@healthy
def attack_that_raises_a_score_with_nll_loss():
    x = batch().requires_grad_()
    train(torch.optim.SGD([x]), F.nll_loss(mlp(4).requires_grad_(False)(x), labels()))


@healthy
def folds_that_end_with_their_best_weights_and_start_afresh():
    model = linear()
    for _ in range(2):
        model.reset_parameters()
        fit(model, sgd(model))
        model.load_state_dict(copy.deepcopy(model.state_dict()))
