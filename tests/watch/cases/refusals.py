import contextlib
import copy
import threading

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

from . import expects, healthy
from .common import DEVICE, batch, labels, linear, loader, mlp, sgd, train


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


@expects("invalid-op", dtypes=["float32", "float64"], shapes=[[8, 1], [8, 1]])
def target_whose_dtype_only_backward_refuses():
    loss = F.huber_loss(mlp()(batch()), batch()[:, :1].double())  # cause
    loss.backward()


@expects("invalid-op", cause={"op": "squeeze"})
def squeezed_batch_that_only_backward_refuses():
    model = mlp(4)
    for size in (8, 8, 1):
        scores = model(batch()[:size, None]).squeeze()  # cause
        loss = F.cross_entropy(scores, labels()[:size])  # symptom
        loss.backward()


@expects("invalid-op", cause={"op": "floor_divide"})
def op_without_a_derivative():
    bins = mlp()(batch()) // 2  # cause
    bins.sum().backward()


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(_context, values, *factors):
        return values.sum(0) * (factors[0] if factors else 1)

    @staticmethod
    def backward(_context, gradient):
        return gradient


@expects("invalid-op")
def function_that_returns_too_few_gradients():
    scaled = Scale.apply(mlp()(batch()), 2.0)  # cause
    scaled.sum().backward()


@expects("invalid-op")
def function_that_returns_a_gradient_of_another_shape():
    scaled = Scale.apply(mlp()(batch()))  # cause
    scaled.sum().backward()


@healthy
def refusals_that_the_program_expects():
    with contextlib.suppress(RuntimeError):
        batch() @ batch()
    with contextlib.suppress(RuntimeError):
        batch().sum().backward()


@expects("invalid-op")
def error_kills_a_thread():
    model = mlp()

    def work():
        model(torch.randn(8, 5).to(DEVICE))  # cause

    thread = threading.Thread(target=work)
    thread.start()
    thread.join()


@expects("no-grad-path", cut="detach")
def error_wrapped_by_a_framework():
    def step():
        out = mlp()(batch()).detach()  # cause
        out.sum().backward()

    try:
        step()
    except RuntimeError as error:
        raise OSError("the job failed") from error


@expects("invalid-op", cause={"op": "stack"})
def samples_of_two_sizes_in_a_worker():
    for _ in torch.utils.data.DataLoader([torch.ones(2), torch.ones(3)], 2, num_workers=1):  # cause
        pass


@healthy
def error_of_a_worker_that_the_program_expects():
    with contextlib.suppress(RuntimeError):
        list(torch.utils.data.DataLoader([torch.ones(2), torch.ones(4)], 2, num_workers=1))


@expects("inplace-conflict", hooked=True)
def backward_hook_before_an_inplace_op():
    model = nn.Sequential(linear(), nn.ReLU(inplace=True))
    model[0].register_full_backward_hook(lambda *_: None)  # cause
    model(batch())  # symptom


@expects("invalid-op", objection="inference-tensor")
def table_cached_under_inference_mode():
    model = linear()
    with torch.inference_mode():
        table = batch().cos()  # cause
    model(batch()) * table  # symptom


@expects("invalid-op", objection="one-of-many-views")
def chunk_written_in_place():
    linear()(batch()).chunk(2, 1)[0].sigmoid_()  # cause


@expects("no-grad-path", cut="checkpoint")
def reentrant_checkpoint_behind_frozen_layers():
    block = mlp()
    out = checkpoint(block, batch(), use_reentrant=True)  # cause
    out.sum().backward()


@expects("leaf-inplace", in_forward=True)
def features_written_into_a_leaf():
    class Captioner(nn.Linear):
        def forward(self, hidden):
            hidden[:, :2] = super().forward(batch())  # cause

    Captioner(6, 2).to(DEVICE)(batch().requires_grad_())


@expects("graph-reuse", rivals=True)
def critic_frees_the_graph_of_the_generator():
    maker, critic = linear(), mlp()
    optimizers = sgd(maker), sgd(critic)
    fake = maker(batch()).tanh()
    critic(fake).mean().backward()
    optimizers[1].step()
    loss = -critic(fake).mean()  # cause
    loss.backward()  # symptom


@expects("inplace-conflict", only_graph=True)
def one_sample_for_several_updates():
    maker = mlp(6)
    optimizer, fake = sgd(maker), maker(batch())
    for _ in range(2):
        fake.square().mean().backward(retain_graph=True)
        optimizer.step()  # cause


@healthy
def gradcheck_undoes_its_writes():
    assert torch.autograd.gradcheck(torch.sin, torch.rand(3, dtype=torch.double, requires_grad=True))


@expects("no-grad-path", cut="frozen")
def every_parameter_frozen():
    network = mlp()
    network.requires_grad_(False)  # cause
    loss = network(batch()).mean()
    loss.backward()  # symptom


@expects("invalid-op", shapes=[[8, 1], [8]], cause={"op": "binary_cross_entropy_with_logits"})
def column_of_logits_against_flat_targets():
    logits = mlp()(batch())
    nn.BCEWithLogitsLoss()(logits, torch.ones(8, device=DEVICE))  # cause


@expects("invalid-op", cause={"op": "gru"})
def recurrent_layer_of_another_width():
    nn.GRU(5, 3).to(DEVICE)(batch())  # cause


@expects("invalid-op", cause={"op": "multi_head_attention_forward"})
def attention_of_another_width():
    steps = batch()
    nn.MultiheadAttention(4, 2).to(DEVICE)(steps, steps, steps)  # cause


@expects("invalid-op", shapes=[[8, 6]], reason="expected 4D input (got 2D input)")
def images_expected():
    nn.BatchNorm2d(6).to(DEVICE)(batch())  # cause


@healthy
def refusal_in_python_that_the_program_expects():
    with contextlib.suppress(ValueError):
        F.binary_cross_entropy(batch().sigmoid(), batch()[0])


@expects("schedule-mismatch", reason="overrun", length=4)
def one_cycle_that_is_too_short():
    model = mlp()
    optimizer = sgd(model)
    cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=4)  # cause
    for _ in range(6):
        train(optimizer, model(batch()).mean())
        cycle.step()  # symptom


@expects("graph-reuse", carried=True, only_graph=False)
def old_log_probabilities_of_a_policy_that_runs_again():
    policy, states, actions = linear(4), batch(), labels()
    optimizer = sgd(policy)
    old = torch.distributions.Categorical(logits=policy(states)).log_prob(actions)
    for _ in range(2):
        new = torch.distributions.Categorical(logits=policy(states)).log_prob(actions)
        train(optimizer, (new - old).exp().mean())  # cause


@expects("no-grad-path", cut="gradient")
def second_derivative_without_a_graph():
    x = batch().requires_grad_()
    (slope,) = torch.autograd.grad(linear(1)(x).tanh().sum(), x, create_graph=True)
    (curvature,) = torch.autograd.grad(slope.sum(), x)  # cause
    curvature.square().mean().backward()


@expects("invalid-op", cause={"op": "squeeze"})
def squeeze_that_leaves_one_index_without_an_axis():
    model = linear(3)
    optimizer = sgd(model)
    for chosen in (5, 5, 5, 1):
        rows = (torch.arange(8) < chosen).nonzero().squeeze()  # cause
        train(optimizer, model(batch()[rows]).log_softmax(1).mean())  # symptom


@expects("no-grad-path", cut="detach")
def loss_computed_by_numpy_beside_its_targets():
    predicted = mlp()(batch()).detach().cpu().numpy()  # cause
    torch.tensor(abs(predicted - batch().cpu().numpy()).mean()).backward()  # symptom


@expects("no-grad-path", cause={"op": "item"})
def number_that_was_read_before_another():
    score = mlp()(batch()).mean().item()  # cause
    reward = batch().mean().item()
    (score * torch.tensor(reward)).backward()  # symptom


@expects("invalid-op", fixed_rows=8)
def batch_size_written_into_a_reshape():
    model = mlp()
    for size in (8, 8, 4):
        features = batch()[:size].relu().reshape(8, -1)  # cause
        model(features)


@expects("invalid-op", fixed_rows=8, batch_size=4)
def state_made_for_a_full_batch():
    rnn = nn.GRU(6, 5, batch_first=True).to(DEVICE)
    for (sequences,) in loader(torch.randn(20, 3, 6)):
        state = torch.zeros(1, 8, 5, device=DEVICE)  # cause
        rnn(sequences.to(DEVICE), state)  # symptom


@expects("invalid-op", layout="flatten")
def view_that_cuts_each_sample_in_two():
    halves = batch().relu().view(-1, 3)  # cause
    linear()(halves)  # symptom


TAKE_THE_LAST = (
    "this makes a row of each layer, direction or time step: take the last, as in h[-1] or, with batch_first, "
    "out[:, -1]"
)


@expects("invalid-op", cause={"op": "view"}, hint=TAKE_THE_LAST)
def states_of_all_layers_as_rows():
    rnn = nn.GRU(6, 4, num_layers=2, batch_first=True).to(DEVICE)
    for sequences, classes in loader(torch.randn(8, 3, 6), labels().cpu()):
        rows = rnn(sequences.to(DEVICE))[1].view(-1, 4)  # cause
        F.cross_entropy(rows, classes.to(DEVICE))  # symptom


@expects("invalid-op", layout="flatten")
def flatten_that_takes_the_batch_too():
    everything = torch.flatten(batch().relu())  # cause
    linear()(everything)  # symptom


@expects("invalid-op", layout="join-features")
def towers_joined_along_the_samples():
    both = torch.cat([linear(3)(batch()), linear(3)(batch())])  # cause
    linear()(both.relu())  # symptom


@expects("invalid-op", layout="channels-first")
def images_with_their_channels_last():
    nn.Conv2d(3, 4, 3).to(DEVICE)(torch.randn(8, 5, 5, 3, device=DEVICE))  # cause


@expects("invalid-op", layout="add-channels")
def grey_images_without_a_channel_axis():
    nn.Conv2d(1, 4, 3).to(DEVICE)(torch.randn(8, 5, 5, device=DEVICE))  # cause


@expects("invalid-op", layout="features-last")
def convolved_sequences_into_a_recurrent_layer():
    channels = nn.Conv1d(2, 4, 1).to(DEVICE)(torch.randn(8, 2, 5, device=DEVICE))
    nn.GRU(4, 4, batch_first=True).to(DEVICE)(channels)  # cause


@expects("invalid-op", layout="pool")
def feature_maps_that_were_not_pooled():
    maps = nn.Conv2d(1, 6, 1).to(DEVICE)(torch.randn(8, 1, 3, 3, device=DEVICE))
    linear()(maps)  # cause


@expects("invalid-op", layout=None)
def reshaped_features_whose_width_equals_the_expected_channels():
    maps = linear(8)(batch()).view(8, 2, 1, 4)
    nn.Conv2d(4, 4, 1).to(DEVICE)(maps)  # cause


@expects("invalid-op", fixed_rows=None)
def image_as_wide_as_the_batch_was_long():
    for (rows,) in loader(torch.randn(12, 6)):
        linear()(rows.to(DEVICE))
    nn.Conv2d(3, 4, 1).to(DEVICE)(torch.zeros(1, 1, 8, 8, device=DEVICE))  # cause


@expects("no-grad-path", cut="none")
def constant_loss_after_a_detach_for_a_metric():
    seen = [mlp()(batch()).detach()]
    loss = torch.tensor(0.0 * len(seen))  # cause
    loss.backward()  # symptom


@expects("invalid-op", layout=None)
def length_that_equals_the_expected_channels_by_chance():
    channels = nn.Conv1d(2, 4, 1).to(DEVICE)(torch.randn(8, 2, 5, device=DEVICE))
    nn.Conv1d(5, 4, 1).to(DEVICE)(channels)  # cause


@expects("invalid-op", fitted=True)
def layer_that_has_fitted_is_not_resized():
    model = mlp()
    model(batch())
    model(batch()[:, :5])  # cause


@expects("invalid-op", hint='the images differ in their channels: bring all to one mode, as with convert("RGB")')
def grey_image_in_a_batch_of_coloured_ones():
    list(torch.utils.data.DataLoader([torch.zeros(3, 2, 2), torch.zeros(1, 2, 2)], batch_size=2))  # cause


@expects("invalid-op", cause={"op": "linear"})
def squeeze_that_has_no_part_in_the_refusal():
    model = linear()
    for chosen, width in ((5, 6), (5, 6), (1, 5)):
        (torch.arange(8) < chosen).nonzero().squeeze().tolist()
        model(batch()[:, :width])  # cause


@expects("invalid-op", fractions=True)
def labels_blended_by_mixup():
    F.cross_entropy(mlp(4)(batch()), 0.7 * labels() + 0.3 * labels() + 0.05)  # cause


@expects("invalid-op", fractions=True)
def tokens_scaled_with_the_features():
    nn.Embedding(4, 2).to(DEVICE)((labels() + 1) / 5)  # cause


@expects("invalid-op", fractions=False)
def whole_tokens_kept_as_floats():
    F.embedding(labels().float(), torch.randn(4, 2, device=DEVICE))  # cause


@expects("invalid-op", fractions=True)
def halved_positions_as_a_subscript():
    batch()[labels(), (labels() + 0.5) / 2]  # cause


@expects("invalid-op", fractions=True)
def halved_positions_in_a_gather():
    batch().gather(1, (labels()[:, None] + 0.5) / 2)  # cause


@expects("invalid-op", fractions=False)
def whole_floats_in_a_scatter():
    batch().scatter_(1, labels()[:, None].float(), batch())  # cause


@expects("invalid-op", fractions=None)
def stored_values_of_another_dtype():
    batch().scatter_(1, labels()[:, None], batch().double())  # cause


@expects("invalid-op", container="tuple")
def lstm_in_a_sequential():
    nn.Sequential(nn.LSTM(6, 4), nn.Linear(4, 2)).to(DEVICE)(batch())  # cause


@expects("invalid-op", container="tuple")
def weights_of_an_attention_are_handed_on():
    x = batch()
    attended = nn.MultiheadAttention(6, 2).to(DEVICE)(x, x, x)
    nn.BatchNorm1d(6).to(DEVICE)(attended)  # cause


@expects("invalid-op", container="dict")
def whole_result_of_a_model_into_a_loss():
    nn.CrossEntropyLoss()({"loss": None, "logits": mlp(4)(batch())}, labels())  # cause


@expects("invalid-op", container="str")
def keys_unpacked_from_a_dict():
    _, pooled = {"states": batch(), "pooled": batch()}
    nn.Dropout()(pooled)  # cause


@expects("invalid-op")
def optimizer_given_a_result():
    weight = 0.01 * torch.randn(6, device=DEVICE, requires_grad=True)  # cause
    torch.optim.SGD([weight])  # symptom


@expects("invalid-op", tensor="model.layers[0].bias")
def optimizer_finds_no_parameters_in_a_list():
    model = nn.Module()
    model.layers = [nn.Linear(6, 6)]  # cause
    torch.optim.SGD(model.parameters())  # symptom


@expects("invalid-op")
def deepcopy_of_features_that_the_model_keeps():
    model = mlp()
    model.features = model(batch())  # cause
    copy.deepcopy(model)  # symptom


@expects("invalid-op")
def gradient_for_a_slice_that_was_taken_afterwards():
    x = batch().requires_grad_()
    torch.autograd.grad(mlp()(x).sum(), x[:, 0])  # cause


@expects("no-grad-path", rebinds=True)
def update_by_hand_that_makes_a_new_tensor():
    weight = torch.randn(6, device=DEVICE, requires_grad=True)
    for _ in range(2):
        (batch() @ weight).square().mean().backward()  # symptom
        with torch.no_grad():
            weight = weight - 0.1 * weight.grad  # cause


@expects("no-grad-path", cut="frozen", unused=["model.fc.weight", "model.fc.bias"])
def new_head_under_a_name_that_the_forward_does_not_use():
    model = nn.Linear(6, 4).to(DEVICE).requires_grad_(False)  # cause
    model.fc = nn.Linear(4, 2).to(DEVICE)
    optimizer = sgd(model.fc)
    model(batch()).mean().backward()  # symptom
    optimizer.step()


@expects("no-grad-path", cut="frozen")
def adapter_merged_into_frozen_weights():
    model, adapter = linear().requires_grad_(False), linear()  # cause
    model.weight.data += adapter.weight
    model(batch()).mean().backward()  # symptom


@expects("no-grad-path", cut="no-grad")
def gradients_left_off_after_validation():
    model = mlp()
    optimizer = sgd(model)
    for _ in range(2):
        model(batch()).mean().backward()  # symptom
        optimizer.step()
        optimizer.zero_grad()
        torch.set_grad_enabled(False)  # cause
        model(batch())


@expects("no-grad-path", cut="no-grad")
def whole_step_under_no_grad():
    torch.set_grad_enabled(False)
    torch.set_grad_enabled(True)
    with torch.no_grad():
        out = mlp()(batch())  # cause
        out.mean().backward()


@expects("invalid-op", stray=None)
def bfloat16_images_into_a_float32_convolution():
    nn.Conv2d(1, 2, 1, bias=False).to(DEVICE)(torch.randn(8, 1, 2, 2, device=DEVICE).bfloat16())  # cause
