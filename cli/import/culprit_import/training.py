"""Generated data and a training step that fit the model, for the user to replace with their own."""

from typing import Any

import torch
from torch import nn

from .request import InputSpec
from .spelling import spell_value

BATCHES = 2


def tensors_in(value: Any, path: str) -> dict[str, torch.Tensor]:
    """By the expression that picks each from the imported model's output."""
    if isinstance(value, torch.Tensor):
        return {path: value}
    value = vars(value) if hasattr(value, "__dataclass_fields__") else value
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, (tuple, list)) else ()
    return {k: tensor for key, item in items for k, tensor in tensors_in(item, f"{path}[{key!r}]").items()}


def generator(spec: InputSpec, model: nn.Module, batches: int = 1) -> str:
    shape = spell_value((spec.shape[0] * batches, *spec.shape[1:]))
    dtype = "" if spec.dtype in ("float32", "int64") else f", dtype=torch.{spec.dtype}"
    if "float" in spec.dtype:
        return f"torch.randn({shape}{dtype})"
    if spec.dtype == "bool":
        return f"torch.zeros({shape}{dtype})"
    tables = [layer.num_embeddings for layer in model.modules() if isinstance(layer, (nn.Embedding, nn.EmbeddingBag))]
    return f"torch.randint(0, {256 if spec.dtype == 'uint8' else min(tables, default=2)}, {shape}{dtype})"


def sums_to_one(values: torch.Tensor) -> bool:
    return bool(((values.float().sum(-1) - 1).abs() < 1e-3).all())


def choose_loss(output: torch.Tensor, first: InputSpec) -> tuple[str, str | None, str]:
    """The criterion, the targets if they are a column, and the loss with `{}` for an output."""
    batch, is_tokens = first.shape[0], "float" not in first.dtype
    if output.dim() == 0 or len(output) != batch:
        return "MSELoss()", None, "criterion({0}, torch.zeros_like({0}))"
    is_per_token = is_tokens and output.shape[:-1] == first.shape
    if not (output.dim() == 2 or is_per_token) or output.shape[-1] < 2 or sums_to_one(output):
        dtype = "" if output.dtype == torch.float32 else f", dtype={output.dtype}"
        return (
            "MSELoss()",
            f"torch.rand({spell_value((batch * BATCHES, *output.shape[1:]))}{dtype})",
            "criterion({}, y)",
        )
    criterion = "NLLLoss()" if sums_to_one(output.exp()) else "CrossEntropyLoss()"
    labels = f"torch.randint(0, {output.shape[-1]}, {spell_value((batch * BATCHES, *output.shape[1:-1]))})"
    return criterion, labels, "criterion({}, y)" if output.dim() == 2 else "criterion({}.flatten(0, -2), y.flatten())"


def training_run(model: nn.Module, inputs: list[InputSpec], output: Any) -> dict[str, Any]:
    """The keys `objects`, `data` and `phases`, without the model."""
    names = ["x", *(f"x{index}" for index in range(2, len(inputs) + 1))]
    objects, columns, step = {}, {}, [f"output = model({', '.join(names)})"]
    for name, spec in zip(names, inputs, strict=True):
        if spec.shape[0] == inputs[0].shape[0]:
            columns[name] = {"generate": generator(spec, model, BATCHES)}
        else:
            objects[name] = generator(spec, model)

    heads = {path: tensor for path, tensor in tensors_in(output, "output").items() if tensor.requires_grad}
    if heads and any(parameter.requires_grad for parameter in model.parameters()):
        main = next(iter(heads.values()))
        objects["criterion"], targets, term = choose_loss(main, inputs[0])
        objects["optimizer"] = "SGD(model.parameters(), lr=0.001)"
        columns |= {"y": {"generate": targets}} if targets else {}
        loss = " + ".join(term.format(path) for path, head in heads.items() if head.shape == main.shape)
        step = ["optimizer.zero_grad()", *step, f"loss = {loss}", "loss.backward()", "optimizer.step()"]
    return {
        "objects": objects,
        "data": {"train": {"columns": columns, "batch_size": inputs[0].shape[0]}},
        "phases": [{"name": "train", "data": "train", "before": ["model.train()"], "step": step}],
    }
