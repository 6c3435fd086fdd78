"""Writes config.json and model.safetensors, and check.json, with which the engine compares its forward."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .calls import Calls
from .effects import noting_effects
from .forwards import Remarks, values_kept
from .inputs import Inputs, tensors_in
from .loading import build_model, load_weights, switch_off_caches, write_safetensors
from .request import Refusal, Request
from .spelling import Untraceable, spell_value
from .structure import Structure
from .training import TrainingRun


def model_expression(structure: Structure, model: nn.Module) -> str:
    dtypes = {parameter.dtype for parameter in model.parameters() if parameter.is_floating_point()}
    return (
        f"{structure.model}.to({dtypes.pop()})" if len(dtypes) == 1 and torch.float32 not in dtypes else structure.model
    )


def state_of(model: nn.Module, structure: Structure) -> dict[str, torch.Tensor]:
    state = {key: value for key, value in model.state_dict().items() if isinstance(value, torch.Tensor)}
    return state | structure.extra_state


def shape_checks(output: Any) -> list[str]:
    return [
        f"assert tuple({path}.shape) == {spell_value(tuple(expected.shape))}, 'an output has another shape'"
        for path, expected in tensors_in(output, "output").items()
    ]


def values_in(output: Any) -> dict[str, torch.Tensor]:
    return {path: tensor for path, tensor in tensors_in(output, "output").items() if tensor.numel() > 0}


def random_outputs(inputs: Inputs, output: Any) -> list[str]:
    """Those of eval mode that come out otherwise with other random numbers, as a VAE's do."""

    def changed_by(draws: int) -> list[str]:
        with torch.random.fork_rng(devices=[]):
            torch.rand(draws)
            again = values_in(inputs.run(False))
        return [
            path
            for path, first in values_in(output).items()
            if path not in again or not first.nan_to_num().equal(again[path].nan_to_num())
        ]

    changed = changed_by(1)
    # State that the forward keeps changes them with the same numbers too.
    return sorted(set(changed) - set(changed_by(0))) if changed else []


def write_check(
    folder: Path, config: dict[str, Any], inputs: Inputs, outputs: dict[bool, Any], random: list[str]
) -> None:
    """The engine draws other numbers, so train mode and the `random` outputs are compared by their shapes alone."""
    tensors = {f"input{index}": value for index, value in enumerate(inputs.tensors)}
    call = "output = " + inputs.spell_call([f"{name}[0].clone()" for name in tensors])
    step = ["model.eval()", call, *shape_checks(outputs[False])]
    for index, (path, expected) in enumerate(values_in(outputs[False]).items()):
        if path in random:
            continue
        tensors[name := f"expected{index}"] = expected
        step += [
            f"ours, theirs = [torch.nan_to_num(t.double(), 1e30, 2e30, -2e30) for t in ({path}, {name}[0])]",
            "print(float((ours - theirs).abs().max()), float((theirs.abs() * (theirs.abs() < 1e30)).max()))",
        ]
    step += ["model.train()", call, *shape_checks(outputs[True])]
    write_safetensors(folder / "check.safetensors", {name: value[None] for name, value in tensors.items()})
    check = {
        "objects": {"model": config["objects"]["model"]},
        "data": {"check": {"columns": {name: f"check.safetensors#{name}" for name in tensors}, "batch_size": 1}},
        "phases": [{"name": "check", "data": "check", "grad": False, "step": step}],
    }
    (folder / "check.json").write_text(json.dumps(config | check))


def convert(request: Request, folder: Path) -> dict[str, Any]:
    model = build_model(request)
    warnings.simplefilter("ignore")
    switch_off_caches(model)
    # PyTorch's fused inference path zeroes padded positions, which training never does.
    torch.backends.mha.set_fastpath_enabled(False)
    inputs = Inputs(model, request)
    if request.weights:
        load_weights(model, request.weights)
    calls, remarks = Calls(model), Remarks()
    with calls.recording(), noting_effects(model, remarks.not_kept):
        outputs = {training: inputs.run(training) for training in (True, False)}
    if not values_in(outputs[False]):
        raise Refusal("the model's forward returns no tensor")

    random = random_outputs(inputs, outputs[False])

    try:
        with values_kept(model.parameters()):
            structure = Structure(calls, remarks)
    except Untraceable as error:
        raise Refusal(f"cannot describe the model's layers: {error}") from error
    run = TrainingRun(inputs, outputs[True], inputs.takes_time_first(outputs[False]))
    config = {
        "modules": structure.types,
        "objects": {"model": model_expression(structure, model), **run.objects},
        "weights": {"model": "model.safetensors"},
        **run.data_and_phases(),
    }
    try:
        (folder / "config.json").write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", "utf-8")
        write_safetensors(folder / "model.safetensors", state_of(model, structure))
        write_check(folder, config, inputs, outputs, random)
    except OSError as error:
        raise Refusal(f"cannot write to {folder}: {error.strerror}", "set TMPDIR to a folder with room") from error
    is_half = any(parameter.element_size() == 2 for parameter in model.parameters())
    return {
        "not_kept": list(dict.fromkeys(remarks.not_kept)),
        "untraced": list(dict.fromkeys(remarks.untraced)),
        "tensor_members": sorted(remarks.tensor_members),
        "random": random,
        "time_first": run.time_first,
        "tolerance": 5e-2 if is_half else 1e-3,
    }
