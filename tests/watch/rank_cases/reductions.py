import torch
from torch import distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.checkpoint import checkpoint

from . import expects, healthy
from .common import batch, update, wrapped

RULE = "ddp-reduction"
HEAD = ["model.extra.weight", "model.extra.bias"]


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.main, self.extra = nn.Linear(6, 6), nn.Linear(6, 1), nn.Linear(6, 1)

    def forward(self, x):
        features = self.body(x)
        return self.main(features), self.extra(features)


@expects(RULE, failure="unfinished", parameters=HEAD, used=True, cause={"rank": 1, "step": 3})
def output_left_out_of_one_loss(rank):
    model, optimizer = wrapped(TwoHeads())
    for step in range(8):
        main, extra = model(batch())
        loss = main.mean()
        if (step, rank) != (3, 1):  # cause
            loss = loss + extra.mean()
        update(optimizer, loss)


@expects(RULE, parameters=HEAD, used=False, cause={"rank": 1, "step": 3})
def branch_in_forward_and_a_barrier_before_the_error(rank):
    class Model(TwoHeads):
        def forward(self, x, has_targets):
            features = self.body(x)
            if not has_targets:  # cause
                return self.main(features)
            return self.main(features) + self.extra(features)

    model, optimizer = wrapped(Model())
    for step in range(8):
        update(optimizer, model(batch(), (step, rank) != (3, 1)).mean())
        dist.barrier()


@expects(RULE, parameters=HEAD, located=False)
def layer_that_is_never_used(_rank):
    class Model(TwoHeads):
        def forward(self, x):
            return self.main(self.body(x))

    model = DDP(Model())  # cause
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(3):
        update(optimizer, model(batch()).mean())


@expects(RULE, failure="ready-twice", parameters=["model.body.bias"])
def shared_block_behind_reentrant_checkpoints(_rank):
    class Model(TwoHeads):
        def forward(self, x):
            x = x + self.extra(x)
            for _ in range(2):
                x = checkpoint(self.body, x, use_reentrant=True)  # cause
            return self.main(x)

    model, optimizer = wrapped(Model())
    for _ in range(3):
        update(optimizer, model(batch()).mean())


@healthy
def unused_parameters_that_are_looked_for(rank):
    class Model(TwoHeads):
        def forward(self, x, uses_extra):
            return (self.extra if uses_extra else self.main)(self.body(x))

    model, optimizer = wrapped(Model(), find_unused_parameters=True)
    for step in range(20):
        update(optimizer, model(batch(), (step + rank) % 3 == 0).mean())


@healthy
def one_backward_for_each_head(_rank):
    class Model(TwoHeads):
        def forward(self, x):
            return self.main(self.body(x)), self.extra(x)

    model, optimizer = wrapped(Model())
    for _ in range(20):
        optimizer.zero_grad()
        for output in model(batch()):
            output.mean().backward()
        optimizer.step()
