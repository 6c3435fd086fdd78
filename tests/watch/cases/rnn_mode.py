import torch
from torch import nn

from . import expects, healthy
from .common import DEVICE, sgd

RULE = "eval-rnn-backward"


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(6, 4), nn.Linear(4, 1)

    def forward(self, x):
        return self.head(self.rnn(x)[0])


def sequence():
    return torch.randn(5, 3, 6).to(DEVICE)


@expects(RULE, intent="forgotten", predicted=DEVICE == "cpu", cause={"step": 1})
def left_in_eval_after_validation():
    model = Reader().to(DEVICE)
    optimizer = sgd(model)
    model.eval()
    model.train()
    for _ in range(2):
        model(sequence()).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        model.eval()  # cause
        with torch.no_grad():
            model(sequence())


@expects(RULE, intent="late-train")
def train_called_after_the_forward():
    rnn = nn.LSTM(6, 4).to(DEVICE)
    rnn.train(False)  # cause
    packed = nn.utils.rnn.pack_padded_sequence(sequence(), [5, 4, 2])
    out = rnn(packed)[0].data  # symptom
    rnn.train()
    out.sum().backward()


@expects(RULE, intent="freeze")
def eval_used_to_freeze():
    model = Reader().to(DEVICE)
    model.rnn.eval()  # cause
    model(sequence()).sum().backward()


@expects(RULE, intent="freeze", trained=True)
def later_eval_changes_nothing():
    model = Reader().to(DEVICE)
    optimizer = sgd(model)
    model.rnn.eval()  # cause
    model.eval()
    model.training = True
    model(sequence()).sum().backward()
    optimizer.step()


@expects(RULE, intent="intended", eval_intended=True)
def gradient_of_the_input():
    model = Reader().to(DEVICE).requires_grad_(False)
    model.eval()  # cause
    x = sequence().requires_grad_()
    torch.autograd.grad(model(x).sum(), x)


@healthy
def eval_mode_that_backward_never_meets():
    model = Reader().to(DEVICE)
    loss = model(sequence()).sum()
    model.eval()
    loss.backward()
    model(sequence())
    model.head(model.rnn(sequence())[0].detach()).sum().backward()
    with torch.backends.cudnn.flags(enabled=False):
        model(sequence()).sum().backward()
    nn.LSTMCell(6, 4).to(DEVICE).eval()(sequence()[0])[0].sum().backward()
