"""Generated data and a training step that fit the model, for the user to replace with their own."""

from typing import Any

import torch

from .inputs import Inputs, tensors_in
from .lines import RESERVED
from .spelling import spell_value

BATCHES = 2
STEP_NAMES = {"model", "criterion", "optimizer", "output", "loss", "y", "epoch", "step", *RESERVED}


def sums_to_one(values: torch.Tensor) -> bool:
    return bool(((values.float().sum(-1) - 1).abs() < 1e-3).all())


def choose_loss(output: torch.Tensor, shape: tuple[int, ...], is_tokens: bool) -> tuple[str, str | None, str]:
    """The criterion, the targets if they are a column, and the loss with `{}` for an output.

    `shape` is the first input's. Both have their samples on the first axis.
    """
    batch = shape[0]
    if output.dim() == 0 or len(output) != batch:
        return "MSELoss()", None, "criterion({0}, torch.zeros_like({0}))"
    is_per_token = is_tokens and output.shape[:-1] == shape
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


class TrainingRun:
    """A config's samples lie on the first axis, so for a model that takes time first the step transposes."""

    def __init__(self, inputs: Inputs, output: Any, time_first: bool) -> None:
        self.inputs, self.time_first = inputs, time_first
        self.batch = inputs.each[0].spec.shape[time_first]
        self.objects: dict[str, str] = {}
        self.columns: dict[str, dict[str, str]] = {}
        self.step = [f"output = {inputs.spell_call(self._add_inputs())}"]
        heads = {path: tensor for path, tensor in tensors_in(output, "output").items() if tensor.requires_grad}
        if heads and any(parameter.requires_grad for parameter in inputs.model.parameters()):
            loss = self._add_loss(heads)
            self.objects["optimizer"] = "SGD(model.parameters(), lr=0.001)"
            self.step = ["optimizer.zero_grad()", *self.step, f"loss = {loss}", "loss.backward()", "optimizer.step()"]

    def _is_transposed(self, shape: tuple[int, ...]) -> bool:
        return self.time_first and shape[1:2] == (self.batch,)

    def _samples_first(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[1], shape[0], *shape[2:]) if self._is_transposed(shape) else shape

    def _add_inputs(self) -> list[str]:
        """Returns what the step passes for each."""
        values = []
        for number, one in enumerate(self.inputs.each, 1):
            name = one.spec.keyword
            if not name or name in STEP_NAMES or name in self.columns | self.objects:
                name = "x" if number == 1 else f"x{number}"
            shape = self._samples_first(one.spec.shape)
            if shape[0] == self.batch:
                self.columns[name] = {"generate": one.generator((self.batch * BATCHES, *shape[1:]))}
            else:
                self.objects[name] = one.generator(shape)
            values.append(f"{name}.transpose(0, 1).contiguous()" if self._is_transposed(one.spec.shape) else name)
        return values

    def _add_loss(self, heads: dict[str, torch.Tensor]) -> str:
        path, main = next(iter(heads.items()))
        if main.dim() == 0:  # The model computes its own loss.
            return path
        paths = [path for path, head in heads.items() if head.shape == main.shape]
        if self._is_transposed(main.shape) and (main.dim() > 2 or len(main) != self.batch):
            main, paths = main.transpose(0, 1), [f"{path}.transpose(0, 1)" for path in paths]
        first = self.inputs.each[0].spec
        shape, is_tokens = self._samples_first(first.shape), "float" not in first.dtype
        self.objects["criterion"], targets, term = choose_loss(main, shape, is_tokens)
        if targets:
            self.columns["y"] = {"generate": targets}
        return " + ".join(map(term.format, paths))

    def data_and_phases(self) -> dict[str, Any]:
        return {
            "data": {"train": {"columns": self.columns, "batch_size": self.batch}},
            "phases": [{"name": "train", "data": "train", "before": ["model.train()"], "step": self.step}],
        }
