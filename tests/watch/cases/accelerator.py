"""What only an accelerator has: pinned memory, streams, graphs, and an assert that ruins it."""

import contextlib
import math

import torch
import torch.nn.functional as F
from torch import nn

from . import expects, healthy
from .common import DEVICE, batch, loader, mlp, sgd, sim
from .late import LATE, custom_kernel


def labels():
    return torch.randint(0, 4, (8,)).to(DEVICE)


def train(model, optimizer, x, y):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss.detach()


@contextlib.contextmanager
def no_more(counter):
    """Only the test device can tell."""
    before = sim and sim.counters()
    yield
    assert not sim or getattr(sim.counters() - before, counter) == 0, f"there were more {counter}"


@contextlib.contextmanager
def on(stream):
    stream.wait_stream(torch.accelerator.current_stream())
    with stream:
        yield
    torch.accelerator.current_stream().wait_stream(stream)


@contextlib.contextmanager
def capture(graph):
    """Yields a list for the outputs. Only the test device checks that nothing else outlives the capture."""
    with sim.capture(graph) if sim else torch.cuda.graph(graph) as outputs:
        yield outputs if sim else []


@healthy
def workers_forked_after_the_model_has_moved():
    model = mlp(4)
    optimizer = sgd(model)
    data = loader(torch.randn(32, 6), torch.randint(0, 4, (32,)), num_workers=2, pin_memory=True)
    for _ in range(2):
        for x, y in data:
            assert x.is_pinned()
            train(model, optimizer, x.to(DEVICE, non_blocking=True), y.to(DEVICE, non_blocking=True))


@healthy
def warm_up_in_the_pool_of_a_graph():
    model, x, y = mlp(4), batch(), labels()
    for _ in range(2):
        with on(torch.Stream(DEVICE)), sim.pool() if sim else contextlib.nullcontext([]) as outputs, torch.no_grad():
            outputs.append(F.cross_entropy(model(x), y))
        outputs[0].item()


@healthy
def training_step_captured_and_replayed():
    model, x, y = mlp(4), batch(), labels()
    optimizer, graph = sgd(model), torch.accelerator.Graph() if sim else torch.cuda.CUDAGraph()
    with on(torch.Stream(DEVICE)):
        losses = [train(model, optimizer, x, y) for _ in range(3)]
    optimizer.zero_grad()
    with capture(graph) as outputs, no_more("waits"):
        outputs.append(train(model, optimizer, x, y))
        outputs.extend(weight.grad for weight in model.parameters())
    for _ in range(3):
        with no_more("waits"):
            graph.replay()
        losses.append(outputs[0].clone())
    assert torch.stack(losses).diff().lt(0).all()


@healthy
def outputs_offloaded_over_stale_nan():
    model, offloaded = mlp(4), torch.empty(8, 4, pin_memory=True)
    optimizer = sgd(model)
    for step in range(5):
        offloaded.numpy()[:] = math.nan
        out = model(batch())
        with no_more("waits") if step > 2 else contextlib.nullcontext():  # The first steps wait for every op.
            offloaded.copy_(out.detach(), non_blocking=True)
            logged = out.detach().to("cpu", non_blocking=True)
        optimizer.zero_grad()
        F.cross_entropy(out, labels()).backward()
        optimizer.step()
        torch.accelerator.synchronize()
        assert math.isfinite((offloaded + logged).sum().item())


@healthy
def batches_and_a_branch_on_side_streams():
    model, branch = mlp(4), mlp(4)
    optimizer, uploads, side = sgd(nn.ModuleList([model, branch])), torch.Stream(DEVICE), torch.Stream(DEVICE)
    for x, y in loader(torch.randn(96, 6), torch.randint(0, 4, (96,)), pin_memory=True):
        with on(uploads):
            x, y = x.to(DEVICE, non_blocking=True), y.to(DEVICE, non_blocking=True)
        with on(side):
            extra = branch(x)
        optimizer.zero_grad()
        F.cross_entropy(model(x) + extra, y).backward()
        optimizer.step()
        with side, torch.no_grad():  # Nothing waits for this, so no other stream may read its results.
            torch.rand(8, 6, device=DEVICE).log1p().sum()


@expects("device-assert", checks="class", value=4, size=4)
def host_work_after_the_assert():
    model, on_host = mlp(4), nn.Linear(6, 4)
    wrong = torch.full((8,), 4, device=DEVICE)  # cause
    try:
        F.cross_entropy(model(batch()), wrong).item()  # symptom
    finally:
        with no_more("calls_after_error"):
            on_host(torch.randn(8, 6)).sum().backward()


@expects("non-finite", origin="unknown", harm="loss")
def nan_inside_a_replayed_graph():
    model, x, y = mlp(4), batch(), labels()
    optimizer, graph = sgd(model), torch.accelerator.Graph() if sim else torch.cuda.CUDAGraph()
    with on(torch.Stream(DEVICE)):
        train(model, optimizer, x, y)
    optimizer.zero_grad()
    with capture(graph) as outputs:
        outputs.append(train(model, optimizer, x, y))
        outputs.extend(weight.grad for weight in model.parameters())
    for size in (1, 1, 3e38, 1, 1):
        x.copy_(batch().sign() * size)
        graph.replay()  # cause
        outputs[0].item()


@healthy
def output_that_a_graph_has_overwritten():
    """torch.compile's CUDA graphs make any access to such a tensor raise."""
    model, other = mlp(4), mlp(4)
    optimizers = sgd(model), sgd(other)
    train(other, optimizers[1], batch(), labels())
    torch._C._set_storage_data_ptr_access_error_msg(other[0].weight.grad.untyped_storage()._cdata, "overwritten")
    train(model, optimizers[0], batch(), labels())


@expects("non-finite", origin="unknown", cause={"step": LATE})
def nan_whose_trail_a_custom_kernel_breaks():
    """Nothing is left of the kernel's result, so the finding must not claim to know the op."""
    model = mlp()
    optimizer = sgd(model)
    for step in range(LATE + 2):
        optimizer.zero_grad()
        with torch.no_grad():
            shift = (custom_kernel(batch()) * 0 / (step != LATE)).mean()  # cause
        (model(batch()).mean() + shift).backward()
        optimizer.step()
