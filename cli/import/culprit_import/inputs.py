"""Generates the model's inputs, and finds the axis on which it takes their samples."""

import contextlib
import inspect
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .calls import copied, items_of
from .forwards import state_kept, values_kept
from .request import InputSpec, Refusal, Request, describe
from .spelling import spell_value


def tensors_in(value: Any, path: str) -> dict[str, torch.Tensor]:
    """By the expression that picks each from the imported model's output."""
    if isinstance(value, torch.Tensor):
        return {path: value}
    items = items_of(value) or {}
    return {k: tensor for key, item in items.items() for k, tensor in tensors_in(item, f"{path}[{key!r}]").items()}


def main_result(output: Any) -> torch.Tensor | None:
    """The first that is not a single number, as a loss is."""
    return next((tensor for tensor in tensors_in(output, "").values() if tensor.dim() > 0), None)


@dataclass
class Input:
    spec: InputSpec
    parameter: str  # Of the forward. Empty for one of its `*args`.
    limit: int = 2  # Integers stay below it.

    def generator(self, shape: tuple[int, ...]) -> str:
        """An expression for both Python and a config."""
        kind = self.spec.dtype
        if self.parameter.endswith("attention_mask") and len(shape) == 2:
            lengths = f"torch.randint(1, {shape[1] + 1}, ({shape[0]}, 1))"
            return f"(torch.arange({shape[1]}) < {lengths}).to(torch.{kind})"
        arguments = spell_value(shape) + ("" if kind in ("float32", "int64") else f", dtype=torch.{kind}")
        if "float" in kind:
            return f"torch.randn({arguments})"
        if kind == "bool":
            return f"torch.zeros({arguments})"
        return f"torch.randint(0, {256 if kind == 'uint8' else self.limit}, {arguments})"

    def draw(self) -> torch.Tensor:
        try:
            tensor: torch.Tensor = eval(self.generator(self.spec.shape), {"torch": torch})
        except RuntimeError as error:
            raise Refusal(f"cannot make the inputs: {describe(error)}") from error
        return tensor


class Inputs:
    """Making them runs the model, so its lazy layers have their weights afterwards."""

    def __init__(self, model: nn.Module, request: Request) -> None:
        self.model, self.flags = model, request.flags
        parameters = inspect.signature(model.forward).parameters.values()
        names = iter(p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
        self.each = [Input(spec, spec.keyword or next(names, "")) for spec in request.inputs]
        self._fit_to_embeddings()
        self.tensors = [one.draw() for one in self.each]

    def spell_call(self, values: list[str]) -> str:
        given = [*zip((one.spec.keyword for one in self.each), values, strict=True)]
        given += [(name, spell_value(flag)) for name, flag in self.flags.items()]
        return f"model({', '.join(f'{name}={value}' if name else value for name, value in given)})"

    def _call(self, tensors: list[torch.Tensor], training: bool) -> Any:
        given = [*zip((one.spec.keyword for one in self.each), tensors, strict=True)]
        args, kwargs = [tensor for name, tensor in given if not name], {name: t for name, t in given if name}
        try:
            with torch.set_grad_enabled(training):
                self.model.train(training)  # A `train` of the user's may return nothing.
                return self.model(*args, **kwargs, **self.flags)
        except Exception as error:
            mode = "train" if training else "eval"
            raise Refusal(
                f"the model fails in PyTorch on these inputs, in {mode} mode: {describe(error)}",
                "give one --input for each argument of forward, as SHAPE:DTYPE, or NAME=SHAPE:DTYPE for a keyword",
            ) from error

    def run(self, training: bool, tensors: list[torch.Tensor] | None = None) -> Any:
        """Leaves the model, the inputs and the random state as they were."""
        with state_kept(self.model), values_kept(self.model.parameters()), torch.random.fork_rng(devices=[]):
            return self._call(copied(tensors or self.tensors), training)

    def _fit_to_embeddings(self) -> None:
        """Tokens fill the smallest table that they are looked up in. Other integers, such as labels, are 0 or 1."""
        tensors = [one.draw() for one in self.each]
        sizes: dict[int, list[int]] = {tensor.untyped_storage().data_ptr(): [] for tensor in tensors}

        def note(table: Any, args: tuple[torch.Tensor, ...]) -> None:
            for indices in args[:1]:
                sizes.get(indices.untyped_storage().data_ptr(), []).append(table.num_embeddings)

        is_lazy = any(map(nn.parameter.is_lazy, (*self.model.parameters(), *self.model.buffers())))
        tables = [layer for layer in self.model.modules() if isinstance(layer, (nn.Embedding, nn.EmbeddingBag))]
        if not (is_lazy or tables):
            return
        with contextlib.ExitStack() as stack:
            if not is_lazy:
                stack.enter_context(state_kept(self.model))
                stack.enter_context(values_kept(self.model.parameters()))
            for table in tables:
                stack.enter_context(table.register_forward_pre_hook(note))
            self._call(tensors, False)
        for one, found in zip(self.each, sizes.values(), strict=True):
            one.limit = min(found, default=one.limit)

    def _reach(self, result: torch.Tensor, axis: int, index: int) -> torch.Tensor:
        """Which numbers of the result depend on one slice of the first input."""
        changed = self.tensors[0].clone()
        changed.select(axis, index).copy_(self.each[0].draw().select(axis, index))
        other = main_result(self.run(False, [changed, *self.tensors[1:]]))
        if other is None or other.shape != result.shape:
            return torch.ones_like(result, dtype=torch.bool)
        # Where samples are routed, as among experts, one changes how the others are rounded.
        rounding = 1e-5 * float(result.nan_to_num(0, 0, 0).abs().max()) if result.is_floating_point() else 0
        return ~torch.isclose(result, other, rtol=0, atol=rounding, equal_nan=True)

    def takes_time_first(self, output: Any) -> bool:
        """Whether the model mixes the first axis and keeps the second apart. `output` is that of eval mode."""
        result, shape = main_result(output), self.each[0].spec.shape
        if result is None or result.numel() == 0 or len(shape) < 2 or min(shape[:2]) < 2:
            return False
        if not (self._reach(result, 0, -1) & self._reach(result, 0, -2)).any():
            return False
        first, second = self._reach(result, 1, 0), self._reach(result, 1, 1)
        return bool(first.any() and second.any() and not (first & second).any())
