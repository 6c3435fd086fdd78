"""What a data set's or a collator's own code does to sound samples, with and without workers."""

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from . import expects
from .common import DEVICE, mlp

RULE = "device-assert"


def texts():
    return [torch.randint(1, 30, (6 if i == 21 else 9,)) for i in range(32)]


def look_up(loader):
    table = nn.Embedding(30, 4).to(DEVICE)
    for tokens in loader:
        table(tokens.to(DEVICE))


def segment(loader):
    for mask in loader:
        F.cross_entropy(torch.randn(len(mask), 5, *mask.shape[1:]).to(DEVICE), mask.to(DEVICE), ignore_index=255)


def masks():
    stored = torch.randint(0, 5, (16, 6, 6))
    stored[9, 2:4, 2:4] = 255
    return stored


@expects(RULE, origin="op", value=-100, sample=21)
def collator_masks_the_inputs_too():
    def collate(rows):
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        tokens[tokens == 0] = -100  # cause
        return tokens

    look_up(DataLoader(texts(), 4, collate_fn=collate))


@expects(RULE, origin="op", value=-100, sample=21)
def collator_masks_the_inputs_in_a_worker():
    def collate(rows):
        tokens = nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return tokens.masked_fill(tokens == 0, -100)  # cause

    look_up(DataLoader(texts(), 4, collate_fn=collate, num_workers=2))


@expects(RULE, origin="op", value=30, by_collator=True)
def collator_pads_lists_past_the_table():
    def collate(rows):
        return torch.tensor([row + [30] * (9 - len(row)) for row in rows])  # cause

    look_up(DataLoader([text.tolist() for text in texts()], 4, collate_fn=collate, num_workers=1))


@expects(RULE, origin="data", value=30, sample=13)
def collator_passes_on_a_bad_sample():
    rows = [text.tolist() for text in texts()]
    rows[13][2] = 30
    loader = DataLoader(rows, 4, collate_fn=lambda rows: torch.tensor([(row * 2)[:9] for row in rows]), num_workers=1)
    for tokens in loader:  # cause
        nn.Embedding(30, 4).to(DEVICE)(tokens.to(DEVICE))


@expects(RULE, origin="op", sample=9, cause={"op": "upsample_bilinear2d"})
def mask_resized_bilinearly_in_a_worker():
    class Resized(TensorDataset):
        def __getitem__(self, index):
            mask = self.tensors[0][index][None, None].float()
            mask = F.interpolate(mask, size=(9, 9), mode="bilinear")  # cause
            return mask.round().long()[0, 0]

    segment(DataLoader(Resized(masks()), 4, num_workers=2))


@expects(RULE, origin="op", sample=9, cause={"op": "upsample_bilinear2d"})
def mask_of_bytes_resized_bilinearly():
    class Resized(TensorDataset):
        def __getitem__(self, index):
            mask = self.tensors[0][index][None, None].float()
            mask = F.interpolate(mask, size=(9, 9), mode="bilinear")  # cause
            return mask.round().long()[0, 0]

    segment(DataLoader(Resized(masks().byte()), 4))


@expects(RULE, origin="data", value=7, sample=5)
def nearest_resize_passes_on_a_bad_label():
    class Resized(TensorDataset):
        def __getitem__(self, index):
            return F.interpolate(self.tensors[0][index][None, None].float(), size=(12, 12)).long()[0, 0]

    stored = masks()
    stored[5, 1, 1] = 7
    for mask in DataLoader(Resized(stored), 4, num_workers=1):  # cause
        F.cross_entropy(torch.randn(4, 5, 12, 12).to(DEVICE), mask.to(DEVICE), ignore_index=255)


@expects(RULE, origin="op", value=4, sample=7)
def label_shifted_in_a_worker():
    class OneBased(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x, y + 1  # cause

    labels = torch.zeros(16, dtype=torch.long)
    labels[7] = 3
    for x, y in DataLoader(OneBased(torch.randn(16, 6), labels), 4, shuffle=True, num_workers=2):
        F.cross_entropy(mlp(4)(x.to(DEVICE)), y.to(DEVICE))


@expects(RULE, origin="data", value=4, sample=7, offenders=1)
def label_made_a_tensor_by_the_data_set():
    class Listed(torch.utils.data.Dataset):
        labels = [4 if i == 7 else i % 4 for i in range(16)]

        def __init__(self):
            self.columns = {"label": self.labels}

        def __len__(self):
            return 16

        def __getitem__(self, index):
            return torch.tensor(self.labels[index])

    for y in DataLoader(Listed(), 8, num_workers=1):  # cause
        F.cross_entropy(torch.randn(8, 4).to(DEVICE), y.to(DEVICE))


@expects(RULE, origin="op", value=7, size=7, sample=21, counts_places=True)
def one_sample_longer_than_the_positions():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.places = nn.Embedding(30, 4), nn.Embedding(7, 4)

        def forward(self, tokens):
            places = torch.arange(tokens.size(1), device=DEVICE)  # cause
            return self.words(tokens) + self.places(places + 0)

    model, rows = Model().to(DEVICE), [torch.randint(1, 30, (9 if i == 21 else 5,)) for i in range(32)]
    for tokens in DataLoader(rows, 4, collate_fn=lambda rows: nn.utils.rnn.pad_sequence(rows, batch_first=True)):
        model(tokens.to(DEVICE))
