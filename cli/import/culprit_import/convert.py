"""Writes config.json and model.safetensors, and check.json, with which the engine compares its forward."""

import json
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .forwards import Call, Remarks, copied, state_kept
from .layers import constructor_arguments
from .loading import build_model, load_weights, write_safetensors
from .request import Refusal, Request, describe
from .spelling import Untraceable, is_plain_container, spell_value
from .structure import Structure
from .training import generator, tensors_in, training_run


def run_once(model: nn.Module, inputs: list[torch.Tensor], training: bool, calls: dict[nn.Module, list[Call]]) -> Any:
    """Also notes the arguments that the modules to be traced get."""

    def note(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        calls.setdefault(module, []).append(copied((args, kwargs)))

    traced = [
        m for m in model.modules() if m is model or not (is_plain_container(m) or constructor_arguments(m) is not None)
    ]
    hooks = [module.register_forward_pre_hook(note, with_kwargs=True) for module in traced]
    try:
        with state_kept(model), torch.set_grad_enabled(training):
            return model.train(training)(*copied(inputs))
    except Exception as error:
        mode = "train" if training else "eval"
        raise Refusal(
            f"the model fails in PyTorch on these inputs, in {mode} mode: {describe(error)}",
            "give one --input for each argument of forward, with its shape and dtype",
        ) from error
    finally:
        for hook in hooks:
            hook.remove()


def model_expression(structure: Structure, model: nn.Module) -> str:
    dtypes = {parameter.dtype for parameter in model.parameters() if parameter.is_floating_point()}
    return (
        f"{structure.model}.to({dtypes.pop()})" if len(dtypes) == 1 and torch.float32 not in dtypes else structure.model
    )


def state_of(model: nn.Module, structure: Structure) -> dict[str, torch.Tensor]:
    state = {key: value for key, value in model.state_dict().items() if isinstance(value, torch.Tensor)}
    return state | structure.extra_state


def write_check(folder: Path, config: dict[str, Any], inputs: list[torch.Tensor], outputs: dict[bool, Any]) -> None:
    """Dropout draws other numbers in the engine, so train mode is compared by its shapes alone."""
    tensors = {f"input{index}": value for index, value in enumerate(inputs)}
    call = f"output = model({', '.join(f'{name}[0].clone()' for name in tensors)})"
    step = ["model.eval()", call]
    for index, (path, expected) in enumerate(tensors_in(outputs[False], "output").items()):
        tensors[name := f"expected{index}"] = expected
        step += [
            f"assert tuple({path}.shape) == {spell_value(tuple(expected.shape))}, 'an output has another shape'",
            f"ours, theirs = [torch.nan_to_num(t.double(), 1e30, 2e30, -2e30) for t in ({path}, {name}[0])]",
            "print(float((ours - theirs).abs().max()), float((theirs.abs() * (theirs.abs() < 1e30)).max()))",
        ]
    step += ["model.train()", call]
    for path, expected in tensors_in(outputs[True], "output").items():
        step.append(
            f"assert tuple({path}.shape) == {spell_value(tuple(expected.shape))}, 'an output has another shape'"
        )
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
    try:
        inputs = [eval(generator(spec, model), {"torch": torch}) for spec in request.inputs]
    except RuntimeError as error:
        raise Refusal(f"cannot make the inputs: {describe(error)}") from error
    calls: dict[nn.Module, list[Call]] = {}
    if any(map(nn.parameter.is_lazy, model.parameters())):
        with torch.no_grad():
            model.eval()(*inputs)
    if request.weights:
        load_weights(model, request.weights)
    # PyTorch's fused inference path zeroes padded positions, which training never does.
    torch.backends.mha.set_fastpath_enabled(False)
    outputs = {training: run_once(model, inputs, training, calls) for training in (True, False)}
    if not tensors_in(outputs[False], ""):
        raise Refusal("the model's forward returns no tensor")

    remarks = Remarks()
    try:
        structure = Structure(model, calls, remarks)
    except Untraceable as error:
        raise Refusal(f"cannot describe the model's layers: {error}") from error
    run = training_run(model, request.inputs, outputs[True])
    config = {
        "modules": structure.types,
        "objects": {"model": model_expression(structure, model), **run.pop("objects")},
        "weights": {"model": "model.safetensors"},
        **run,
    }
    try:
        (folder / "config.json").write_text(json.dumps(config, indent=2, ensure_ascii=False) + "\n", "utf-8")
        write_safetensors(folder / "model.safetensors", state_of(model, structure))
        write_check(folder, config, inputs, outputs)
    except OSError as error:
        raise Refusal(f"cannot write to {folder}: {error.strerror}", "set TMPDIR to a folder with room") from error
    is_half = any(parameter.element_size() == 2 for parameter in model.parameters())
    return {
        "not_kept": list(dict.fromkeys(remarks.not_kept)),
        "untraced": list(dict.fromkeys(remarks.untraced)),
        "tensor_members": sorted(remarks.tensor_members),
        "tolerance": 5e-2 if is_half else 1e-3,
    }
