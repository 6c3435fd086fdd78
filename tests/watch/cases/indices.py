import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

from . import expects, healthy
from .common import DEVICE, batch, linear, loader, mlp

RULE = "device-assert"


@expects(RULE, checks="class", origin="data", value=255, size=5, sample=29, position=[6, 3])
def void_pixel_shuffled_with_workers():
    masks = torch.randint(0, 5, (40, 8, 8))
    masks[29, 6, 3] = 255
    model = nn.Conv2d(3, 5, 1).to(DEVICE)
    for x, y in loader(torch.randn(40, 3, 8, 8), masks.byte(), shuffle=True, num_workers=2):  # cause
        F.cross_entropy(model(x.to(DEVICE)), y.to(DEVICE).long())  # symptom


@expects(RULE, checks="index", value=20, size=20, sample=13, position=[5])
def token_in_a_split_of_dicts_then_transposed():
    tokens = torch.randint(0, 20, (40, 8))
    tokens[13, 5] = 20
    parts = random_split([{"ids": row} for row in tokens], [32, 8])
    table = nn.Embedding(20, 4).to(DEVICE)
    for part in parts:
        for item in DataLoader(part, batch_size=8, shuffle=True):  # cause
            table(item["ids"].to(DEVICE).t().contiguous())  # symptom


@expects(RULE, origin="op", value=-1, size=4, sample=20, cause={"op": "sub"})
def labels_shifted_twice():
    labels = torch.randint(1, 4, (32,))
    labels[20] = 0
    model = mlp(4)
    for x, y in loader(torch.randn(32, 6), labels):
        shifted = y.to(DEVICE) - 1  # cause
        target = shifted.view(-1).to(torch.int32).long()
        F.nll_loss(model(x.to(DEVICE)), target)  # symptom


@expects(RULE, origin="op", value=4, sample=7)
def label_computed_by_the_data_set():
    class OneBased(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x, y + 1  # cause

    labels = torch.zeros(16, dtype=torch.long)
    labels[7] = 3
    for x, y in DataLoader(OneBased(torch.randn(16, 6), labels), batch_size=4, shuffle=True):
        F.cross_entropy(mlp(4)(x.to(DEVICE)), y.to(DEVICE))


@expects(RULE, origin="op", value=7, size=7, cause={"op": "arange"})
def positions_past_the_table():
    table = nn.Embedding(7, 4).to(DEVICE)
    places = torch.arange(9, device=DEVICE)  # cause
    table(places.unsqueeze(0).repeat(2, 1))  # symptom


@expects(RULE, value=9, size=4, sample=19)
def stray_label_without_a_loader():
    labels = torch.randint(0, 4, (32,))
    labels[19] = 9  # cause
    labels[2] = 1
    for start in range(0, 32, 8):
        F.cross_entropy(mlp(4)(batch()), labels[torch.arange(start, start + 8)].to(DEVICE))  # symptom


@expects(RULE, value=-100, size=6, batch_row=1, position=[2])
def ignored_label_used_to_gather():
    real = torch.randint(0, 6, (8, 2)).to(DEVICE)
    padding = torch.zeros(8, 1, dtype=torch.long, device=DEVICE)
    padding = padding.masked_fill(torch.arange(8, device=DEVICE).view(8, 1) == 1, -100)  # cause
    batch().gather(1, torch.cat([real, padding], 1))  # symptom


@expects(RULE, value=6, size=6)
def subscript_on_the_second_axis():
    rows = torch.tensor([7, -8], device=DEVICE)
    columns = torch.tensor([-6, 6], device=DEVICE)  # cause
    batch()[rows, columns]  # symptom


@expects(RULE, checks="class", value=3, size=3)
def one_hot_too_narrow():
    classes = (torch.tensor([0.2, 1.0], device=DEVICE) * 3).long()  # cause
    F.one_hot(classes, 3)  # symptom


@expects(RULE, checks="probability", origin="op", cause={"module": "model.2"})
def raw_scores_into_bce():
    model = mlp()
    scores = model(10 * batch())  # cause
    F.binary_cross_entropy(scores.view(-1), torch.ones(8, device=DEVICE))  # symptom


@expects(RULE, origin="data", value=255, sample=22)
def void_pixel_through_a_clamp_into_a_one_hot_target():
    masks = torch.randint(4, (32, 6))
    masks[22, 1] = 255
    for (y,) in loader(masks):  # cause
        torch.zeros(8, 4, 6, device=DEVICE).scatter_(1, y.to(DEVICE).relu().unsqueeze(1), 1.0)  # symptom


@expects(RULE, origin="op", kept=True, size=7)
def edges_cached_for_a_larger_graph():
    class Cached(nn.Linear):
        edges = None

        def forward(self, x, edges):
            if self.edges is None:
                self.edges = edges.clone()  # cause
            return super().forward(x).index_select(0, self.edges)  # symptom

    model = Cached(6, 2).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for nodes in (12, 12, 7):
        optimizer.zero_grad()
        model(torch.randn(nodes, 6).to(DEVICE), torch.arange(nodes).to(DEVICE)).sum().backward()
        optimizer.step()


@healthy
def indices_that_only_look_wrong():
    F.cross_entropy(batch(), torch.full((8,), -100).index_fill_(0, torch.tensor([0]), 1).to(DEVICE))
    F.cross_entropy(batch(), torch.tensor([255, 0] * 4, device=DEVICE), ignore_index=255)
    F.cross_entropy(batch(), batch().softmax(1))
    batch()[torch.tensor([-1, -8])]
    batch()[batch()[:, 0] > 0, torch.tensor([5], device=DEVICE)]
    batch()[torch.empty(0, dtype=torch.long, device=DEVICE)]
    assert len(list(TensorDataset(batch()))) == 8  # Ends with an IndexError.


@expects(RULE, origin="op", value=2, counts_places=None, sample=3, largest=None)
def a_third_segment_is_no_position():
    table = nn.Embedding(2, 4).to(DEVICE)
    texts = torch.tensor([[5, 5, 9, 5, 5, 5, 5, 5]] * 8)
    texts[3, 6] = 9
    for (tokens,) in loader(texts):
        segments = (tokens.to(DEVICE) == 9).cumsum(1)  # cause
        table(segments).sum().item()


@expects("device-assert", is_target=True)
def targets_of_a_reconstruction_are_normalised():
    images = (batch().sigmoid() - 0.5) / 0.5  # cause
    F.binary_cross_entropy(linear()(images).sigmoid(), images)


@healthy
def a_scalar_is_no_data_set():
    torch.tensor(3.0).index_select(0, torch.tensor([0]))
