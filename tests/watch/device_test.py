"""The test device itself, without culprit. Each test runs in a fork, as a device's state cannot be undone."""

import copy
import ctypes
import faulthandler
import functools
import io
import math
import os
import signal
import threading
import time
import traceback

import device
import pytest
import torch
import torch._dynamo  # Every optimizer imports it, which takes seconds.
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

SIM = "sim"
ASSERT = "device-side assert triggered"
synchronize = torch.accelerator.synchronize


def status_of_fork(function):
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    try:
        function()
    except BaseException:
        os.write(2, traceback.format_exc().encode())
        os._exit(1)
    os._exit(0)


def forked(test):
    @functools.wraps(test)
    def run(**parameters):
        def prepare_and_run():
            torch.set_num_threads(1)
            torch.manual_seed(0)
            device.set_latency(seconds=math.inf)  # So that a slow machine changes nothing.
            test(**parameters)

        assert status_of_fork(prepare_and_run) == 0

    return run


def cost(function):
    before = device.counters()
    function()
    return device.counters() - before


def ones(*shape, **options):
    return torch.ones(shape, device=SIM, **options)


def index(*values):
    return torch.tensor(values).to(SIM, non_blocking=True)


def download(tensor):
    return torch.zeros(tensor.shape, pin_memory=True).copy_(tensor, non_blocking=True)


def trip_an_assert():
    ones(3)[index(3)]


# Memory


@forked
def test_the_host_cannot_read_device_memory():
    def read():
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)
        tensor = ones(4)
        ctypes.string_at(tensor.data_ptr(), 4)

    assert status_of_fork(read) == -signal.SIGSEGV


@forked
def test_new_memory_is_not_zeroed():
    assert torch.empty(4, device=SIM).isnan().all()
    assert torch.empty(4, pin_memory=True).isnan().all()


@forked
def test_allocated_and_peak_bytes():
    kept = ones(256)
    ones(1000)
    assert (device.counters().allocated_bytes, device.counters().peak_bytes) == (kept.nbytes, 1024 + 4096)
    torch.accelerator.reset_peak_memory_stats()
    assert device.counters().peak_bytes == torch.accelerator.max_memory_allocated() == 1024


@forked
def test_views_writes_and_resizes():
    x = torch.arange(6.0, device=SIM).view(2, 3)
    x.t()[1].mul_(10)
    assert (x.tolist(), x._version, x.t().exp().stride()) == ([[0, 10, 2], [3, 40, 5]], 1, (1, 3))
    out = torch.empty(0, device=SIM)
    assert torch.add(x, 1, out=out) is out
    assert out.resize_(8)[:6].tolist() == [1, 11, 3, 4, 41, 6]
    torch._foreach_add_([x], 1)
    assert x._version == 2


@forked
def test_a_module_moves_without_new_parameters():
    layer = nn.Linear(2, 2)
    weight = layer.weight
    assert layer.to(SIM).weight is weight and weight.device.type == SIM
    assert layer.cpu().weight is weight and weight.is_cpu


@forked
def test_observers_see_no_cpu_op_inside_a_kernel():
    x = ones(2, 2, dtype=torch.half)
    with torch.autograd.profiler.profile() as profile:
        x.mm(x)
    assert [event.name for event in profile.function_events] == ["aten::mm"]


# Streams


@pytest.mark.parametrize("wait", ["device", "stream", "event", "item", "pageable copy", "upload", "nonzero"])
@forked
def test_a_download_lands_at_a_wait(wait):
    x, stream = ones(1), torch.accelerator.current_stream()
    host, event = download(x), stream.record_event()
    assert (host.item(), event.query(), stream.query(), device.counters().waits) == (0, False, False, 0)
    waits = {
        "device": synchronize,
        "stream": stream.synchronize,
        "event": event.synchronize,
        "item": x.item,
        "pageable copy": lambda: torch.empty(1).copy_(x, non_blocking=True),
        "upload": lambda: torch.ones(1).to(SIM),
        "nonzero": x.nonzero,
    }
    assert cost(waits[wait]).waits == 1
    assert (host.item(), event.query(), stream.query()) == (1, True, True)


@forked
def test_a_download_lands_by_itself_after_many_launches_or_some_time():
    x = ones(1)
    host = download(x)
    for _ in range(64):
        x.add_(1)
    assert host.item() == 0
    x.add_(1)
    assert host.item() == 1

    host = download(x)
    device.set_latency(seconds=0.01)
    time.sleep(0.02)
    assert (torch.accelerator.current_stream().query(), host.item(), device.counters().waits) == (True, 66, 0)


@forked
def test_a_wait_lands_only_what_it_is_for():
    first = download(ones(1))
    event = torch.accelerator.current_stream().record_event()
    second = download(ones(1))
    with torch.Stream():
        aside = download(ones(1))
    event.synchronize()
    assert (first.item(), second.item(), aside.item()) == (1, 0, 0)
    ones(1).item()
    assert (second.item(), aside.item()) == (1, 0)


@forked
def test_an_upload_follows_the_download_before_it():
    assert download(ones(2)).to(SIM, non_blocking=True).tolist() == [1, 1]


@pytest.mark.parametrize(("order", "hazards"), [("none", 1), ("event", 0), ("host", 0), ("other bytes", 0)])
@forked
def test_hazards(order, hazards):
    x, side = ones(2), torch.Stream()
    synchronize()
    with side:
        x[0].zero_()
    if order == "event":
        torch.accelerator.current_stream().wait_stream(side)
    if order == "host":
        side.synchronize()
    assert cost(x[1 if order == "other bytes" else 0].exp).hazards == hazards


@forked
def test_backward_runs_on_a_device_thread_in_the_stream_of_the_forward():
    x, side, seen = ones(1, requires_grad=True), torch.Stream(), []
    side.wait_stream(torch.accelerator.current_stream())
    with side:
        y = x * 2
        y.register_hook(lambda _: seen.extend([threading.get_ident(), torch.accelerator.current_stream()]))
        y.sum().backward()
    assert (seen[0] != threading.get_ident(), seen[1], device.counters().hazards) == (True, side, 0)


# Forks


@forked
def test_a_fork_can_use_the_device_only_if_it_was_untouched():
    assert status_of_fork(lambda: ones(1).item()) == 0
    inherited = [ones(1), torch.ones(1).pin_memory()]

    def child():
        for use in (lambda: ones(1), inherited[0].exp, inherited[0].cpu, torch.ones(1).pin_memory):
            with pytest.raises(RuntimeError, match="forked subprocess"):
                use()
        del inherited[0]

    assert status_of_fork(child) == 0
    faulthandler.disable()
    assert status_of_fork(inherited.pop) == -signal.SIGABRT


@forked
def test_a_loader_with_workers_pins_its_batches():
    ones(1)
    batches = list(DataLoader(torch.arange(4), batch_size=2, num_workers=1, pin_memory=True))
    assert [batch.is_pinned() for batch in batches] == [True, True]
    assert batches[1].to(SIM, non_blocking=True).tolist() == [2, 3]


# Asserts

OUT_OF_RANGE = {
    "embedding": lambda: F.embedding(index(3), ones(3, 2)),
    "nll_loss": lambda: F.nll_loss(ones(1, 3), index(-1)),
    "gather": lambda: ones(3).gather(0, index(3)),
    "scatter_": lambda: ones(3).scatter_(0, index(3), 0),
    "index_put_": lambda: ones(3).index_put_([index(-4)], ones(1)),
    "index_add": lambda: ones(3).index_add(0, index(3), ones(1)),
    "binary_cross_entropy": lambda: F.binary_cross_entropy(ones(1) * 2, ones(1)),
    "multinomial": lambda: (ones(3) * math.nan).multinomial(1),
    "one_hot": lambda: F.one_hot(index(3), 3),
    "_assert_async": lambda: torch._assert_async(ones(1) * 0),
}


@pytest.mark.parametrize("op", OUT_OF_RANGE)
@forked
def test_an_assert_surfaces_at_a_wait_and_only_earlier_work_lands(op):
    before = download(ones(1))
    OUT_OF_RANGE[op]()
    after = download(ones(1))
    with pytest.raises(RuntimeError, match=ASSERT):
        synchronize()
    assert (before.item(), after.item(), device.counters().calls_after_error) == (1, 0, 0)
    for call in (synchronize, lambda: ones(1)):
        with pytest.raises(RuntimeError, match=ASSERT):
            call()
    assert device.counters().calls_after_error == 2


@forked
def test_an_assert_surfaces_at_a_later_launch():
    trip_an_assert()
    for _ in range(64):
        ones(1)
    with pytest.raises(RuntimeError, match=ASSERT):
        ones(1)


@forked
def test_wrong_arguments_raise_at_once_and_spoil_nothing():
    for words, call in {
        "size mismatch": lambda: torch.ops.aten.nll_loss_forward(ones(2, 3), index(0), None, 1, -100),
        "dtype": lambda: ones(3).gather(0, ones(1)),
        "cannot be multiplied": lambda: ones(2, 3) @ ones(2, 3),
        "same device": lambda: ones(2) + torch.ones(2),
    }.items():
        with pytest.raises(RuntimeError, match=words):
            call()
    assert (ones(1) + torch.tensor(1)).item() == 2


# Graphs


@forked
def test_captured_work_runs_only_when_replayed():
    x, graph = ones(2), torch.accelerator.Graph()
    with device.capture(graph) as outputs:
        assert torch.accelerator.current_stream().is_capturing()
        outputs += [x.add_(1) * 10, torch.rand(2, device=SIM)]
    assert (x.tolist(), outputs[0].isnan().all().item()) == ([1, 1], True)
    assert cost(graph.replay).launches == 1
    first_draw = outputs[1].tolist()
    graph.replay()
    assert (outputs[0].tolist(), outputs[1].tolist() != first_draw) == ([30, 30], True)


@forked
def test_an_assert_in_a_graph_fires_at_a_replay():
    rows, graph = index(3), torch.accelerator.Graph()
    with device.capture(graph):
        ones(3)[rows]
    synchronize()
    graph.replay()
    with pytest.raises(RuntimeError, match=ASSERT):
        synchronize()


@pytest.mark.parametrize("call", ["item", "query", "synchronize"])
@forked
def test_a_capture_allows_no_wait_or_query_even_if_the_error_is_caught(call):
    x, event = ones(1), torch.accelerator.current_stream().record_event()
    with (
        pytest.raises(RuntimeError, match="previous error during capture"),
        device.capture(torch.accelerator.Graph()),
        pytest.raises(RuntimeError, match="not permitted when stream is capturing"),
    ):
        {"item": x.item, "query": event.query, "synchronize": synchronize}[call]()


@pytest.mark.parametrize("scope", [device.pool, lambda: device.capture(torch.accelerator.Graph())])
@forked
def test_only_outputs_may_outlive_a_pool(scope):
    kept = []
    with scope() as outputs:
        outputs.append(ones(2).exp()[1:])
    with pytest.raises(RuntimeError, match="Detected 1 tensor"), scope():
        kept.append(ones(2))


# Random numbers

DRAWS = {
    "randn": lambda: torch.randn(64, device=SIM),
    "dropout": lambda: F.dropout(ones(64)),
    "bernoulli_": lambda: ones(64).bernoulli_(0.5),
    "randperm": lambda: torch.randperm(64, device=SIM),
}


@pytest.mark.parametrize("op", DRAWS)
@forked
def test_the_device_has_its_own_generator(op):
    host_state, first = torch.get_rng_state(), DRAWS[op]()
    state, second = torch.sim.get_rng_state(), DRAWS[op]()
    assert not first.equal(second) and host_state.equal(torch.get_rng_state())
    torch.sim.set_rng_state(state)
    assert DRAWS[op]().equal(second)
    torch.manual_seed(0)
    assert DRAWS[op]().equal(first)


@forked
def test_a_generator_of_the_programs_own():
    generator = torch.Generator(SIM).manual_seed(5)
    state, first = generator.get_state(), torch.rand(4, device=SIM, generator=generator)
    assert torch.rand(4, device=SIM, generator=generator.set_state(state)).equal(first)


# Training

LAYERS = {
    "convolution": lambda: nn.Sequential(nn.Conv1d(3, 4, 3), nn.BatchNorm1d(4), nn.MaxPool1d(2)),
    "attention": lambda: nn.TransformerEncoderLayer(8, 2, 8, dropout=0),
    "lstm": lambda: nn.LSTM(8, 4, 2),
    "gru": lambda: nn.GRU(8, 4, bidirectional=True),
}


@pytest.mark.parametrize("options", [{"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("layer", LAYERS)
@forked
def test_training_agrees_with_the_cpu(layer, options):
    def train(model, x):
        optimizer = torch.optim.AdamW(model.parameters(), eps=1e-3, **options)
        for _ in range(2):
            out = model(x)
            (out[0] if isinstance(out, tuple) else out).sin().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        return [*model.state_dict().values(), *(weight.grad for weight in model.parameters())]

    model, x = LAYERS[layer](), torch.randn(5, 3, 8)
    assert_close(train(copy.deepcopy(model).to(SIM), x.to(SIM)), train(model, x), check_device=False)


@forked
def test_a_recurrent_layer_refuses_backward_after_eval_mode_as_cudnn_does():
    rnn = nn.GRU(2, 2).to(SIM).eval()
    with pytest.raises(RuntimeError, match="only be called in training mode"):
        rnn(ones(1, 2))[0].sum().backward()
    with torch.backends.cudnn.flags(enabled=False):
        rnn(ones(1, 2))[0].sum().backward()


@forked
def test_autocast_follows_cuda_and_a_scaler_backs_off():
    layer, scaler = nn.Linear(2, 2).to(SIM), torch.amp.GradScaler(SIM, init_scale=2.0**20)
    with torch.autocast(SIM):
        out = layer(ones(1, 2))
        dtypes = [result.dtype for result in (out.relu(), out.softmax(1), out.exp(), out.atan2(ones(2)))]
        loss = out.sum()
    assert dtypes == [torch.half, torch.float, torch.float, torch.float]
    scaler.scale(loss).backward()
    scaler.step(torch.optim.SGD(layer.parameters()))
    scaler.update()
    assert scaler.get_scale() == 2.0**19 and layer.weight.isfinite().all()


@pytest.mark.parametrize("reentrant", [True, False])
@forked
def test_a_checkpoint_draws_the_same_mask_again(reentrant):
    x = ones(64, requires_grad=True)
    out = checkpoint(F.dropout, x, use_reentrant=reentrant)
    out.sum().backward()
    assert x.grad.equal(out)


@forked
def test_save_and_load():
    file = io.BytesIO()
    torch.save(ones(2, 3).cumsum(1).t(), file)
    assert_close(torch.load(io.BytesIO(file.getvalue())), ones(2, 3).cumsum(1).t())


@forked
def test_compile():
    x = ones(2, requires_grad=True)
    torch.compile(lambda x: x.sin().sum(), backend="aot_eager", fullgraph=True)(x).backward()
    assert_close(x.grad, ones(2).cos())


# Counters


@forked
def test_launches():
    x, image, kernel = ones(4, 4), ones(2, 1, 4, 4), ones(1, 1, 3, 3)
    mean, variance, many = ones(1), ones(1), [ones(2) for _ in range(771)]
    expected = {
        "views and allocations": (0, lambda: torch.empty_like(x.t()[1:].unsqueeze(0)).resize_(99)),
        "a memset": (1, lambda: torch.zeros_like(x)),
        "a copy": (1, x.clone),
        "convolution": (1, lambda: F.conv2d(image, kernel)),
        "batch norm": (1, lambda: F.batch_norm(image, mean, variance, training=True)),
        "attention": (1, lambda: F.scaled_dot_product_attention(image, image, image, is_causal=True)),
        "a full list": (1, lambda: torch._foreach_mul_(many[:770], 2)),
        "one more than that": (2, lambda: torch._foreach_mul_(many, 2)),
        "three lists": (3, lambda: torch._foreach_add(many, many)),
        "norms": (3, lambda: torch._foreach_norm(many[:770], math.inf)),
        "mixed types": (5 + 1, lambda: torch._foreach_norm([*many[:4], x.double()])),
        "a gap": (5, lambda: torch._foreach_mul_([*many[:4], x[:, 0]], 2)),
        "stack": (2, lambda: torch.stack(many[:129])),
        "aminmax": (1, x.aminmax),
        "aminmax of a transpose": (2, x.t().aminmax),
    }
    for name, (launches, call) in expected.items():
        assert (name, cost(call).launches, device.counters().waits) == (name, launches, 0)


@forked
def test_bytes_read():
    x, out = ones(100), ones(100)
    calls = [x.sum, x.zero_, x.expand(9, 100).sum, lambda: torch.add(x, x, out=out), x[::2].aminmax]
    assert [cost(call).bytes_read for call in calls] == [400, 0, 400, 800, 400]
