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


@expects("device-assert", value=50, size=50, sample=13)
def bad_index_in_a_kernel_that_shows_no_op():
    def opaque(graph, _examples):
        def kernel(*inputs):
            torch.autograd._enable_record_function(False)
            try:
                return graph(*inputs)
            finally:
                torch.autograd._enable_record_function(True)

        return kernel if DEVICE == "cpu" else graph  # Only the CPU can run a region again.

    table, tokens = torch.nn.Embedding(50, 4).to(DEVICE), torch.randint(50, (16, 4))
    tokens[13, 2] = 50
    look_up = torch.compile(lambda x: table(x).sum(), backend=opaque)
    for (x,) in loader(tokens):  # cause
        look_up(x.to(DEVICE))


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
