"""Answers the adapter's questions on sequences that are longer than a model has positions."""

from __future__ import annotations

import torch
from torch import nn

from . import names


def longest_row(parts: list[torch.Tensor], rows: int, limit: float) -> int | None:
    """The sample that the others were padded to. There is none if all are alike, or all are padded."""
    if rows == 1:
        return 0
    sequences = [part.cpu() for part in parts if part.dim() == 2 and len(part) == rows and not part.is_floating_point()]
    if not (sequences := [part for part in sequences if part.numel()]):
        return None
    masks = [part for part in sequences if part.min() == 0 and part.max() == 1]
    if masks:
        lengths = max((mask.sum(1) for mask in masks), key=lambda each: int(each.sum()))
    else:
        tokens = sequences[0]
        padding = torch.cat([tokens[:, 0], tokens[:, -1]]).mode().values
        lengths = (tokens != padding).sum(1)
    # Some tables keep their first rows for the padding.
    return int(lengths.argmax()) if lengths.max() > limit - 3 and lengths.min() < lengths.max() - 1 else None


def short_table(key: int, shapes: list[list[int]], sizes: list[int]) -> tuple[int, int, int] | None:
    """A table of this module whose rows are the smaller of two `sizes` that clash, its rows, and the larger."""
    module = names.current().modules.get(key)
    if module is None or len(sizes) != 2 or not any(min(sizes) in shape[:2] for shape in shapes):
        return None
    # Where the larger is the width of a table, it is that which clashes.
    tables = [child for child in names.children_of(module).values() if isinstance(child, nn.Embedding)]
    if any(table.embedding_dim == max(sizes) and shape[-1:] == [max(sizes)] for table in tables for shape in shapes):
        return None
    return next(((id(table), min(sizes), max(sizes)) for table in tables if table.num_embeddings == min(sizes)), None)
