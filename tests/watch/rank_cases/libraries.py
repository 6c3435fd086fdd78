"""The same faults under accelerate and Lightning, which take up the process group that they find."""

import lightning
import torch
from accelerate import Accelerator
from torch import distributed as dist

from . import expects, healthy
from .common import loader, mlp
from .reductions import TwoHeads


def accelerated(model, batches):
    accelerator = Accelerator(cpu=True)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    return accelerator, *accelerator.prepare(model, optimizer, loader(batches * dist.get_world_size()))


@expects("collective-mismatch", parting="skip", cause={"rank": 1, "step": 3})
def accelerate_skips_a_batch(rank):
    accelerator, model, optimizer, batches = accelerated(mlp(), 8)
    for step, x in enumerate(batches):
        if (step, rank) == (3, 1):  # cause
            continue
        accelerator.backward(model(x).square().mean())
        optimizer.step()
        optimizer.zero_grad()
    accelerator.wait_for_everyone()


@expects("collective-mismatch", parting="untaken")
def accelerate_gathers_on_the_main_process(_rank):
    accelerator, model, optimizer, batches = accelerated(mlp(), 4)
    for x in batches:
        loss = model(x).square().mean()
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
    if accelerator.is_main_process:  # cause
        accelerator.gather(loss.detach())
    accelerator.wait_for_everyone()


@expects("rank-divergence", reason="bypassed")
def accelerate_trains_the_unwrapped_model(_rank):
    accelerator, model, optimizer, batches = accelerated(mlp(), 20)
    for x in batches:
        loss = accelerator.unwrap_model(model)(x).square().mean()  # cause
        accelerator.backward(loss)
        optimizer.step()
        optimizer.zero_grad()


@expects("rank-divergence", reason="write-on-one-rank")
def accelerate_clips_on_the_main_process(_rank):
    accelerator, model, optimizer, batches = accelerated(mlp(), 20)
    for x in batches:
        accelerator.backward(model(x).square().mean())
        if accelerator.is_main_process:
            accelerator.clip_grad_norm_(model.parameters(), 0.01)  # cause
        optimizer.step()
        optimizer.zero_grad()


@healthy
def accelerate_accumulates(_rank):
    accelerator, model, optimizer, batches = accelerated(mlp(), 40)
    accelerator.gradient_accumulation_steps = 2
    for x in batches:
        with accelerator.accumulate(model):
            accelerator.backward(model(x).square().mean())
            optimizer.step()
            optimizer.zero_grad()


class Lit(lightning.LightningModule):
    def __init__(self, model=None):
        super().__init__()
        self.model = model or mlp()

    def training_step(self, x):
        return self.model(x).square().mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05)


def trainer(**options):
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return lightning.Trainer(
        accelerator="cpu", devices=dist.get_world_size(), strategy="ddp", max_epochs=2, **quiet, **options
    )


@expects("collective-mismatch", parting="untaken")
def lightning_logs_on_one_rank(_rank):
    class Model(Lit):
        def on_train_epoch_end(self):
            if self.trainer.is_global_zero:  # cause
                self.all_gather(torch.ones(1))

    trainer().fit(Model(), loader(8))


@expects("collective-mismatch", parting="loader", batches=6, other_batches=4)
def lightning_with_loaders_of_two_lengths(rank):
    batches = torch.utils.data.DataLoader(torch.randn(32 if rank == 1 else 48, 6), batch_size=8)  # cause
    trainer(use_distributed_sampler=False).fit(Lit(), batches)


@expects("rank-divergence", reason="write-on-one-rank")
def lightning_clips_on_one_rank(_rank):
    class Model(Lit):
        def on_before_optimizer_step(self, _optimizer):
            if self.global_rank == 0:
                torch.nn.utils.clip_grad_norm_(self.parameters(), 0.01)  # cause

    trainer().fit(Model(), loader(40))


@expects("ddp-reduction", used=True, cause={"rank": 1, "step": 3})
def lightning_leaves_an_output_out(rank):
    class Model(Lit):
        def training_step(self, x):
            main, extra = self.model(x)
            if (self.global_step, rank) != (3, 1):  # cause
                main = main + extra
            return main.mean()

    trainer().fit(Model(TwoHeads()), loader(24))


@expects("repeated-data", severity="warning", reason="ranks-alike")
def lightning_without_its_sampler(_rank):
    torch.manual_seed(0)
    batches = torch.utils.data.DataLoader(torch.randn(64, 6), batch_size=8)  # cause
    trainer(use_distributed_sampler=False).fit(Lit(), batches)


@healthy
def lightning_accumulates_and_logs(_rank):
    class Model(Lit):
        def validation_step(self, x):
            self.log("error", self.training_step(x), sync_dist=True)

    trainer(accumulate_grad_batches=2).fit(Model(), loader(60), loader(4))
