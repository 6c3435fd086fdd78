import contextlib

import torch
from torch import distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint

from . import expects, healthy
from .common import batch, mlp, update, wrapped

RULE = "rank-divergence"
STEPS = 36


@expects(RULE, reason="bypassed", parameter="body.0.weight", equal_at=0)
def loss_from_a_method_of_the_inner_model(_rank):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = mlp()

        def loss(self, x):
            return self.body(x).square().mean()

    model, optimizer = wrapped(Model())
    for _ in range(STEPS):
        loss = model.module.loss(batch())  # cause
        update(optimizer, loss)


@expects(RULE, reason="no-sync")
def last_batch_of_a_step_under_no_sync(_rank):
    model, optimizer = wrapped()
    for step in range(STEPS):
        with model.no_sync():  # cause
            model(batch()).square().mean().backward()
        if step % 2:
            optimizer.step()
            optimizer.zero_grad()


@expects(RULE, reason="spent")
def two_backwards_for_one_forward(_rank):
    model, optimizer = wrapped()
    for _ in range(STEPS):
        optimizer.zero_grad()
        output = model(batch())
        output.mean().backward(retain_graph=True)
        output.square().mean().backward()  # cause
        optimizer.step()


@expects(RULE, reason="checkpoint")
def first_block_shared_behind_reentrant_checkpoints(_rank):
    class Model(nn.Linear):
        def forward(self, x):
            for _ in range(2):
                x = checkpoint(super().forward, x, use_reentrant=True)  # cause
            return x

    model, optimizer = wrapped(Model(6, 6))
    for _ in range(STEPS):
        update(optimizer, model(batch().requires_grad_()).square().mean())


@expects(RULE, reason="write-on-one-rank", cause={"rank": 0, "step": 7})
def weights_clamped_by_one_rank(rank):
    model, optimizer = wrapped()
    for step in range(STEPS):
        update(optimizer, model(batch()).square().mean())
        if rank == 0 and step == 6:
            model.module[2].weight.data.clamp_(-0.1, 0.1)  # cause


@expects(RULE, reason="write-on-one-rank", equal_at=None)
def checkpoint_loaded_by_one_rank(rank):
    model, optimizer = wrapped()
    saved = mlp().state_dict()
    if rank == 0:
        model.module.load_state_dict(saved)  # cause
    for _ in range(STEPS):
        update(optimizer, model(batch()).square().mean())


@expects(RULE, reason="update-skipped", cause={"rank": 1})
def update_skipped_on_one_rank(rank):
    model, optimizer = wrapped()
    for step in range(STEPS):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        if (step, rank) != (9, 1):  # cause
            optimizer.step()


@expects(RULE, reason="not-wrapped", parameter="3.weight")
def layer_added_after_wrapping(_rank):
    model = DDP(mlp())
    torch.manual_seed(0)
    model.module.append(nn.Linear(1, 1))  # cause
    torch.manual_seed(dist.get_rank())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(STEPS):
        update(optimizer, model(batch()).square().mean())


@expects(RULE, reason="not-wrapped", parameter="0.weight")
def layer_unfrozen_after_wrapping(_rank):
    inner = mlp()
    inner[0].requires_grad_(False)
    model = DDP(inner)  # cause
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step in range(STEPS):
        inner[0].requires_grad_(step > 4)
        update(optimizer, model(batch()).square().mean())


@expects(RULE, reason="noise")
def gradient_noise_from_each_ranks_seed(_rank):
    model, optimizer = wrapped()
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        for parameter in model.parameters():
            parameter.grad += 0.1 * torch.randn_like(parameter)  # cause
        optimizer.step()


@expects(RULE, reason="rate")
def plateau_judged_by_each_rank(rank):
    model, optimizer = wrapped()
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    for step in range(STEPS):
        update(optimizer, model(batch()).square().mean())
        if step % 6 == 5:
            schedule.step(1 if rank == 1 else -step)  # cause


@expects(RULE, reason="start")
def gradients_reduced_by_hand_from_other_starts(_rank):
    model = nn.Linear(6, 1)  # cause
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)
        optimizer.step()


@expects(RULE, reason="start")
def gradients_reduced_through_a_flat_buffer_from_other_starts(_rank):
    model = nn.Linear(6, 1)  # cause
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        flat = torch.cat([parameter.grad.flatten() for parameter in model.parameters()]).div_(2)
        dist.all_reduce(flat)
        for parameter, part in zip(model.parameters(), flat.split([6, 1])):
            parameter.grad.copy_(part.view_as(parameter))
        optimizer.step()


@healthy
def shards_that_reduce_only_their_gradients_norm(_rank):
    model = nn.Linear(6, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        dist.all_reduce(torch.stack([parameter.grad.norm() for parameter in model.parameters()]))
        optimizer.step()


@healthy
def local_steps_between_flat_averagings(_rank):
    model, optimizer = wrapped()
    for step in range(1, STEPS):
        update(optimizer, model.module(batch()).square().mean())
        if step % 10 == 0:
            flat = nn.utils.parameters_to_vector(model.parameters()).detach()
            dist.all_reduce(flat)
            nn.utils.vector_to_parameters(flat / dist.get_world_size(), model.parameters())


@healthy
def uneven_accumulation_and_an_average_swapped_in(rank):
    model, optimizer = wrapped()
    for step in range(STEPS):
        optimizer.zero_grad()
        for left in reversed(range(2 + rank)):
            with model.no_sync() if left else contextlib.nullcontext():
                model(batch()).square().mean().backward()
        optimizer.step()
        if rank == 0 and step % 4 == 0:
            kept = {name: value.clone() for name, value in model.module.state_dict().items()}
            model.module.load_state_dict({name: value / 2 for name, value in kept.items()})
            with torch.no_grad():
                model.module(batch())
            model.module.load_state_dict(kept)
    if rank == 0:
        model.module.load_state_dict(mlp().state_dict())


@healthy
def checkpoint_loaded_before_the_wrapper(_rank):
    module = mlp()
    module.load_state_dict(mlp().state_dict())
    model = DDP(module)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(STEPS):
        update(optimizer, model(batch()).square().mean())


@healthy
def sharded_optimizer(_rank):
    model = DDP(mlp())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.01)
    for _ in range(STEPS):
        update(optimizer, model(batch()).square().mean())


@healthy
def sharded_model(_rank):
    model = fully_shard(mlp(), mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(STEPS):
        update(optimizer, model(batch()).square().mean())


@healthy
def generator_trained_through_the_inner_judge(_rank):
    (maker, making), (judge, judging) = wrapped(nn.Linear(6, 6)), wrapped()
    for _ in range(STEPS):
        fake = maker(batch())
        update(judging, judge(torch.cat([fake.detach(), batch()])).square().mean())
        update(making, judge.module(fake).square().mean())


def same_data():
    return torch.randn(96, 6, generator=torch.Generator().manual_seed(0))


@expects("repeated-data", severity="warning", reason="ranks-alike")
def loader_without_a_distributed_sampler(_rank):
    model, optimizer = wrapped()
    for x in torch.utils.data.DataLoader(same_data(), batch_size=8):  # cause
        update(optimizer, model(x).square().mean())


@expects("repeated-data", severity="warning", reason="ranks-alike")
def same_rows_for_all_shards(_rank):
    model, data = fully_shard(mlp(), mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),))), same_data()
    optimizer = torch.optim.Adam(model.parameters())
    for rows in torch.arange(96).split(8):
        x = data[rows]  # cause
        update(optimizer, model(x).square().mean())


@healthy
def each_rank_takes_its_rows_of_one_batch(rank):
    model, optimizer = wrapped()
    for x in torch.utils.data.DataLoader(same_data(), batch_size=8):
        update(optimizer, model(x[rank :: dist.get_world_size()]).square().mean())
