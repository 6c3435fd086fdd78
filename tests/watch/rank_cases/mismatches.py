import sys

import torch
from torch import distributed as dist
from torch.distributed import _functional_collectives as functional
from torch.distributed.fsdp import fully_shard

from . import expects, healthy
from .common import batch, loader, mlp, update, wrapped

RULE = "collective-mismatch"


def average(value):
    total = torch.tensor(float(value))
    dist.all_reduce(total)
    return total / dist.get_world_size()


@expects(RULE, differs="op", parting="skip", cause={"rank": 1, "step": 5})
def batch_skipped_on_one_rank(rank):
    model, optimizer = wrapped()
    for step, x in enumerate(loader(12)):
        if x.isnan().any():
            continue
        x = x * 2
        if (step, rank) == (5, 1):  # cause
            continue
        update(optimizer, model(x).mean())


@expects(RULE, cause={"rank": 1})
def error_swallowed_on_one_rank(rank):
    model, optimizer = wrapped()
    for step in range(12):
        try:
            x = batch()
            x = x[: [8][(step, rank) == (5, 1)]]
            update(optimizer, model(x).mean())
        except IndexError:  # cause
            optimizer.zero_grad()


@expects(RULE, parting="loader", batches=7, other_batches=5)
def loaders_of_two_lengths(rank):
    model, optimizer = wrapped()
    batches = loader(5 if rank == 1 else 7)
    for epoch in range(1):
        for x in batches:  # cause
            update(optimizer, model(x).mean())
            if epoch > 9:
                break
        if epoch % 5 == 0:
            dist.barrier()


@expects(RULE, parting="loop")
def steps_counted_by_each_rank(rank):
    model, optimizer = wrapped()
    for _ in range(6 - (rank == 1)):  # cause
        update(optimizer, model(batch()).mean())


@expects(RULE)
def early_stop_on_one_rank(rank):
    model, optimizer = wrapped()
    for epoch in range(4):
        for x in loader(3):
            update(optimizer, model(x).mean())
        with torch.no_grad():
            score = model(batch()).mean().item() * 0 + rank + epoch
        if score == 2 and rank == 1:  # cause
            break


@expects(RULE, parting="untaken")
def metric_reduced_by_one_rank(rank):
    model, optimizer = wrapped()
    for step in range(8):
        update(optimizer, model(batch()).mean())
        if step % 4 == 3:
            steps = step + 1
            if rank == 0:  # cause
                average(steps)


@expects(RULE, parting="untaken")
def extra_reduction_that_pairs_with_the_next(rank):
    for step in range(8):
        average(step)
        if rank == 0 and step == 2:  # cause
            average(0)


@expects(RULE, parting="untaken")
def wrapper_with_buffers_evaluated_by_one_rank(rank):
    model, optimizer = wrapped(torch.nn.Sequential(mlp(), torch.nn.BatchNorm1d(1)))
    for _ in range(2):
        model.train()
        for x in loader(3):
            update(optimizer, model(x).square().mean())
        if rank == 0:  # cause
            with torch.no_grad():
                model.eval()(batch())
        dist.barrier()


@expects(RULE, differs="left")
def rank_that_leaves_early(rank):
    average(1)
    if rank == 1:  # cause
        sys.exit(0)
    average(2)


@expects(RULE, differs="shape", parting=None)
def predictions_of_two_lengths(rank):
    mine = torch.ones(4 + (rank == 1))
    dist.all_gather([torch.empty_like(mine) for _ in range(dist.get_world_size())], mine)  # cause


@expects(RULE, differs="dtype")
def sum_that_stays_an_integer(rank):
    dist.all_reduce(torch.tensor(0 if rank == 1 else 0.5))  # cause


@expects(RULE, differs="root")
def each_rank_its_own_source(rank):
    dist.broadcast(torch.ones(2), src=rank % 2)  # cause


@expects(RULE, group_size=2)
def functional_collective_in_a_subgroup(rank):
    pair = dist.new_group([0, 1])
    if rank < 2:
        if rank == 0:  # cause
            functional.all_reduce(torch.ones(3), "sum", pair).wait()
        dist.barrier(pair)


@expects(RULE, parting="skip")
def batch_skipped_under_fsdp(rank):
    model = fully_shard(mlp(), mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for step, x in enumerate(loader(6)):
        if (step, rank) == (3, 1):  # cause
            continue
        update(optimizer, model(x).mean())


@healthy
def lines_of_their_own_and_subgroups(rank):
    alone, pair = dist.new_group([0]), dist.new_group([0, 1])
    for _ in range(3):
        if rank == 0:
            dist.broadcast(torch.ones(3), 0)
            dist.all_reduce(torch.ones(1), group=alone)
            dist.send(torch.ones(2), 1)
        else:
            dist.broadcast(torch.empty(3), 0)
        if rank == 1:
            dist.recv(torch.empty(2))
        if rank < 2:
            dist.all_reduce(torch.ones(2, 3) if rank else torch.ones(6), group=pair)
        dist.all_gather_object([None] * dist.get_world_size(), "x" * 100 * rank)


@healthy
def uneven_loaders_under_join(rank):
    model, optimizer = wrapped()
    for _ in range(12):
        with model.join():
            for x in loader(3 + 2 * rank):
                update(optimizer, model(x).mean())


@healthy
def sampler_whose_length_is_a_collective(rank):
    class Balanced(torch.utils.data.SequentialSampler):
        def __iter__(self):
            return iter(range(16))

        def __len__(self):
            return int(average(16))

    model, optimizer = wrapped()
    update(optimizer, model(batch()).mean())
    if rank == 0:
        assert sum(1 for _ in loader(2, sampler=Balanced(range(16)))) == 2
    update(optimizer, model(batch()).mean())


@healthy
def batch_skipped_by_all(rank):
    model, optimizer = wrapped()
    for step, x in enumerate(loader(20)):
        if average((step, rank) == (5, 1)) > 0:
            continue
        update(optimizer, model(x).mean())
