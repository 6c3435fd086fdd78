"""An operand is left on the CPU."""

import torch
import torch.nn.functional as F
from torch import nn

from . import expects
from .common import DEVICE, batch, labels, linear, loader, mlp


@expects("invalid-op", stray="parameter", device="cpu", tensor="model.weight")
def model_that_was_never_moved():
    model = nn.Linear(6, 4)  # cause
    model(batch())  # symptom


@expects("invalid-op", stray="parameter", tensor="model.2.weight")
def head_replaced_after_the_move():
    model = mlp()
    model[2] = nn.Linear(8, 4)  # cause
    model(batch())  # symptom


@expects("invalid-op", stray="moved")
def model_left_on_the_cpu_after_saving():
    model = mlp()
    model(batch())
    model.cpu().state_dict()  # cause
    model(batch())  # symptom


@expects("invalid-op", stray="unregistered")
def layers_in_a_list_stay_behind():
    class Listed(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(6, 6)
            self.rest = [nn.Linear(6, 6)]  # cause

        def forward(self, x):
            return self.rest[0](self.first(x))

    Listed().to(DEVICE)(batch())


@expects("invalid-op", stray="attribute")
def mask_that_is_no_buffer():
    class Masked(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(6, 6)
            self.keep = torch.ones(8, 6).tril()  # cause

        def forward(self, x):
            return self.layer(x).masked_fill(self.keep == 0, 0)

    Masked().to(DEVICE)(batch())


@expects("invalid-op", stray="batch", argument=1)
def labels_that_were_not_moved():
    for x, y in loader(torch.randn(8, 6), torch.zeros(8)):  # cause
        F.cross_entropy(linear()(x.to(DEVICE)), y.long())  # symptom


@expects("invalid-op", stray="batch", argument=0)
def images_that_were_not_moved():
    model = nn.Conv2d(1, 2, 1).to(DEVICE)
    for (x,) in loader(torch.randn(8, 1, 2, 2)):  # cause
        model(x)  # symptom


@expects("invalid-op", stray="batch", argument=0)
def tokens_that_were_not_moved():
    model = nn.Embedding(4, 2).to(DEVICE)
    for (x,) in loader(torch.zeros(8).long()):  # cause
        model(x)  # symptom


@expects("invalid-op", stray="copy-dropped")
def result_of_to_is_dropped():
    model = mlp()
    for (x,) in loader(torch.randn(8, 6)):
        x.to(DEVICE)  # cause
        model(x)  # symptom


@expects("invalid-op", stray="made", argument=1)
def noise_made_without_a_device():
    noise = torch.randn(8, 6)  # cause
    batch() + 0.1 * noise  # symptom


@expects("invalid-op", stray="made", argument=1)
def hidden_state_made_without_a_device():
    state = torch.zeros(1, 6, 4)  # cause
    nn.GRU(1, 4).to(DEVICE)(batch()[:, :, None], state)  # symptom


@expects("invalid-op", stray="moved", argument=0)
def predictions_moved_before_the_comparison():
    guesses = mlp(4)(batch()).cpu()  # cause
    guesses.argmax(1).eq(labels())  # symptom


@expects("invalid-op", stray="optimizer-state")
def model_moved_after_its_optimizer_has_stepped():
    model = nn.Linear(6, 1)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(8, 6)).sum().backward()
    optimizer.step()
    model.to(DEVICE)(batch()).sum().backward()
    optimizer.step()  # cause


@expects("invalid-op", stray="lengths", wanted_device="cpu")
def lengths_moved_with_the_batch():
    nn.utils.rnn.pack_padded_sequence(batch(), labels() + 1, batch_first=True, enforce_sorted=False)  # cause


@expects("invalid-op", stray=None)
def shapes_that_differ_beside_a_number_on_the_cpu():
    torch.where(batch() > 0, torch.tensor(1.0), batch()[:5])  # cause


@expects("invalid-op", stray="made", argument=None)
def table_that_is_written_may_not_be_copied():
    table = torch.zeros(8, 6)  # cause
    table.add_(batch())  # symptom


@expects("invalid-op", stray="parameter", tensor="model.mean")
def buffer_of_a_model_that_was_never_moved():
    class Centre(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mean", torch.ones(6))  # cause

        def forward(self, x):
            return x - self.mean  # symptom

    model = Centre()
    model(batch())


@expects("invalid-op", stray="made")
def average_copied_before_the_move():
    model = nn.Linear(6, 4)
    average = model.weight.detach().clone()  # cause
    average.lerp(model.to(DEVICE).weight.detach(), 0.1)  # symptom


@expects("invalid-op", stray="leaf")
def latent_that_belongs_to_no_module():
    latent = torch.randn(8, 6, requires_grad=True)  # cause
    torch.optim.SGD([latent], lr=0.1)
    linear()(latent)  # symptom


@expects("invalid-op", stray="built-in-forward")
def layer_built_in_forward_stays_behind():
    class Lazy(nn.Module):
        def forward(self, x):
            return nn.Linear(6, 4)(x)  # cause

    Lazy().to(DEVICE)(batch())
