import lightning
import torch
import torch.nn.functional as F
from cases import expects, healthy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)


class Tagger(lightning.LightningModule):
    def __init__(self, head):
        super().__init__()
        self.rnn, self.head = nn.LSTM(5, 8, batch_first=True), head

    def training_step(self, batch, _index):
        return F.cross_entropy(self.head(self.rnn(batch[0])[0][:, -1]), batch[1])

    validation_step = training_step

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def sequences():
    return TensorDataset(torch.randn(32, 7, 5), torch.arange(32) % 3)


def fit(model, *loaders, **settings):
    lightning.Trainer(max_epochs=2, accelerator="cpu", **QUIET, **settings).fit(model, *loaders)


@expects("eval-rnn-backward", library="lightning", topic="eval-mode")
def callback_leaves_eval_mode_on():
    class Preview(lightning.Callback):
        def on_train_batch_end(self, _trainer, module, _outputs, _batch, index):
            if index == 1:
                module.eval()  # cause

    fit(Tagger(nn.Linear(8, 3)), DataLoader(sequences(), 16), DataLoader(sequences(), 16), callbacks=[Preview()])


@expects("device-assert", value=2, size=2)
def head_too_small_under_fit():
    head = nn.Linear(8, 2)  # cause
    fit(Tagger(head), DataLoader(sequences(), 16))


@expects("non-finite", origin="sample", sample=21)
def missing_value_in_a_data_module():
    class Data(lightning.LightningDataModule):
        def train_dataloader(self):
            return DataLoader(data, 8, shuffle=True)  # cause

    data = sequences()
    data.tensors[0][21, 2, 1] = torch.nan
    fit(Tagger(nn.Linear(8, 3)), Data())


@expects("non-finite", origin="growth")
def scheduler_raises_the_rate():
    class Regression(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(5, 1)

        def training_step(self, batch, _index):
            return self.layer(batch[0]).square().mean()

        def configure_optimizers(self):
            optimizer = torch.optim.SGD(self.parameters(), 0.1)
            scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 2)  # cause
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    fit(Regression(), DataLoader(sequences(), 2))


@healthy
def fit_with_validation():
    fit(Tagger(nn.Linear(8, 3)), DataLoader(sequences(), 8), DataLoader(sequences(), 16))
