"""Inductor needs many seconds for each of these, so they use the backend that stops short of it."""

import torch

from . import expects, healthy
from .common import DEVICE, batch, loader, mlp, sgd


@expects("non-finite", origin="compiled")
def born_in_a_compiled_region():
    model = mlp()
    loss_of = torch.compile(lambda x: (model(x) - 9).log().sum(), backend="aot_eager", fullgraph=True)
    loss = loss_of(batch())  # cause
    loss.backward()


@healthy
def compiled_loop_with_graph_breaks():
    model = mlp()
    optimizer = sgd(model)

    @torch.compile(backend="aot_eager")
    def train(batches):
        x = next(batches)[0].to(DEVICE)
        model(x).masked_fill(x[:, :1] > 1, -torch.inf).exp().sum().backward()

    train(iter(loader(torch.randn(8, 6))))
    optimizer.step()
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] > 0
