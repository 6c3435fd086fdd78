"""Small models, written in the styles that `culprit import` meets."""

import math
import random
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import parametrizations
from torch.utils.checkpoint import checkpoint


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.bn = nn.BatchNorm2d(outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        out = self.bn(self.conv(x))
        out += self.skip(x)
        return F.relu(out, inplace=True)


class WithAuxiliaryHead(nn.Module):
    def __init__(self, classes: int = 5) -> None:
        super().__init__()
        self.blocks = nn.Sequential(Residual(3, 4), Residual(4, 6))
        self.head, self.aux = nn.Linear(6, classes), nn.Linear(6, classes)

    def forward(self, x: Tensor) -> Any:
        features = F.dropout(self.blocks(x).mean((2, 3)), 0.2, self.training)
        if self.training:
            return self.head(features), self.aux(features)
        return self.head(features)


class LanguageModel(nn.Module):
    """Sequence first, with tied weights and an optional state."""

    def __init__(self, vocabulary: int = 30, width: int = 8) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocabulary, width)
        self.lstm = nn.LSTM(width, width, 2, dropout=0.1)
        self.decode = nn.Linear(width, vocabulary)
        self.decode.weight = self.embed.weight

    def forward(self, tokens: Tensor, state: Any = None) -> Any:
        if state is None:
            state = (torch.zeros(2, tokens.size(1), 8), torch.zeros(2, tokens.size(1), 8))
        output, state = self.lstm(self.embed(tokens), state)
        return F.log_softmax(self.decode(output), dim=-1), state


class Memory:
    """An object that no config can hold."""

    def __init__(self) -> None:
        self.entries: list[Tensor] = []


class Remembering(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x: Tensor, memory: Memory) -> Any:
        memory.entries.append(self.linear(x))
        return torch.stack(memory.entries).mean(0)


class ForgetsBatchFirst(nn.Module):
    """Its layers share a cache. It is meant for [batch, steps, features], which its LSTM is not told."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList([Remembering(), Remembering()])
        self.lstm = nn.LSTM(4, 4)

    def forward(self, x: Tensor) -> Any:
        memory = Memory()
        for layer in self.layers:
            x = layer(x, memory)
        return self.lstm(x)[0][:, -1], memory


class OwnEncoderLayer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.self_attn = nn.MultiheadAttention(width, 2, batch_first=True)

    def forward(
        self, x: Tensor, src_mask: Any = None, src_key_padding_mask: Any = None, is_causal: bool = False
    ) -> Any:
        return self.self_attn(x, x, x, src_key_padding_mask, attn_mask=src_mask, is_causal=is_causal)[0]


class StockLayers(nn.Module):
    """Layers whose constructor arguments are not simply their attributes."""

    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(4, 2, batch_first=True, bidirectional=True)
        self.rnn = nn.RNN(4, 4, nonlinearity="relu", bias=False, batch_first=True)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.transformer = nn.Transformer(4, 2, 1, 2, 8, batch_first=True)
        self.head = nn.Sequential(nn.LayerNorm(4, bias=False), nn.PReLU(), nn.Flatten(), nn.LazyLinear(3))

    def forward(self, x: Tensor) -> Any:
        self.gru.flatten_parameters()
        x = self.rnn(self.gru(x)[0])[0]
        x, _ = self.attention(x, x, x)
        return self.head(self.transformer(x, x))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.allowed = torch.tril(torch.ones(16, 16))

    def forward(self, x: Tensor, halved: bool = False) -> Any:
        x = x / 2 if halved else x
        batch, length, width = x.size()
        assert length <= 16, f"{length} is too long"
        q, k, v = (t.view(batch, length, 2, width // 2).transpose(1, 2) for t in self.qkv(x).split(width, dim=2))
        scores = (q @ k.transpose(-2, -1)) * (1.0 / math.sqrt(k.size(-1)))
        scores = scores.masked_fill(self.allowed[:length, :length] == 0, float("-inf"))
        return self.out((scores.softmax(-1) @ v).transpose(1, 2).reshape(batch, length, width))


class Transformer(nn.Module):
    positions: Tensor

    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.embed = nn.Embedding(30, width).requires_grad_(False)
        self.register_buffer("positions", torch.randn(16, width), persistent=False)
        self.own = nn.ModuleList(Attention(width) for _ in range(3))
        layer = nn.TransformerEncoderLayer(width, 2, 16, activation="gelu", batch_first=True, norm_first=True)
        self.stock = nn.TransformerEncoder(layer, 2, nn.LayerNorm(width), enable_nested_tensor=False)
        own_layer: Any = OwnEncoderLayer(width)
        self.mixed = nn.TransformerEncoder(own_layer, 1, enable_nested_tensor=False)
        self.head = nn.Linear(width, 30)

    def forward(self, tokens: Tensor, padding: Tensor) -> Any:
        x = self.embed(tokens) + self.positions[: tokens.shape[1]]
        for attention in self.own:
            x = x + attention(x, halved=x.size(1) > 99)
        x = self.mixed(x)
        mask = nn.Transformer.generate_square_subsequent_mask(x.size(1)).isinf()
        return {"logits": self.head(self.stock(x, mask, src_key_padding_mask=padding))}


class Cell(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(4, 4)

    def forward(self, x: Tensor, state: Tensor | None = None) -> Tensor:
        return torch.tanh(self.linear(x) if state is None else self.linear(x) - state)


class DependsOnValues(nn.Module):
    average: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.cell = Cell()
        self.register_buffer("average", torch.ones(4))

    def forward(self, x: Tensor) -> Any:
        state = None
        for time in range(x.size(1)):
            state = self.cell(x[:, time], state)
        assert state is not None
        if state.abs().max() > 100:
            state = state / 100
        earlier = self.average
        with torch.no_grad():
            self.average = 0.9 * self.average + 0.1 * state.mean(0)
        result = state * earlier + self.average
        result[:, 0] = -((-2) ** state.dim())
        return result


class HasHiddenEffects(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = Cell()
        self.encoder = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.encoder.dropout1.p = 0.5
        self.history: list[Tensor] = []

    def train(self, mode: bool = True) -> Any:
        super().train(mode)

    def forward(self, x: Tensor) -> Any:
        if self.training and random.random() < 2:
            x = checkpoint(self.cell, x, state=x, use_reentrant=False)
        with torch.autocast("cpu", enabled=False):
            x = self.encoder(x)
        self.history.append(x)
        return x, x[:, :0]


class MomentumEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(4, 4), nn.Linear(4, 4).requires_grad_(False)
        nn.init.constant_(self.key.weight, 7)
        self.query.bias.register_hook(torch.neg)  # type: ignore[no-untyped-call]

    def forward(self, x: Tensor) -> Any:
        if self.training:
            for query, key in zip(self.query.parameters(), self.key.parameters(), strict=True):
                key.data = 0.5 * key.data + 0.5 * query.data
        out = self.query(x.to(next(self.parameters()).dtype))
        if out.requires_grad:
            out.retain_grad()
        return out * self.key(x), sum(weight.square().sum() for weight in self.query.parameters())


class Normed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.hooked = nn.Sequential(nn.utils.weight_norm(nn.Linear(4, 4)), nn.utils.spectral_norm(nn.Linear(4, 4)))
        self.by_length = parametrizations.weight_norm(nn.Linear(4, 4))
        self.by_spectrum = parametrizations.spectral_norm(nn.Linear(4, 4))

    def forward(self, x: Tensor) -> Any:
        return self.by_spectrum(self.by_length(self.hooked(x)))


class ComputesWithSizes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x: Tensor) -> Any:
        side = int(math.sqrt(x.size(1)))
        rows, _ = torch.meshgrid([torch.arange(side), torch.arange(side)], indexing="ij")
        grid = self.layer(x).view(-1, side, side, 4) / np.sqrt(x.size(-1)) + rows[..., None]
        return grid.view(-1, int(np.prod(x.shape[1:]))), grid + torch.randn_like(grid)


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(_context: Any, x: Tensor) -> Tensor:
        return x.clone()

    @staticmethod
    def backward(_context: Any, *gradients: Tensor) -> Tensor:
        return -gradients[0]


class BeyondTheEngine(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pool = nn.FractionalMaxPool2d(2, output_size=2)

    def forward(self, x: Tensor) -> Any:
        return torch.special.bessel_j0(Reverse.apply(self.pool(x))).logdet()  # type: ignore[no-untyped-call]
