"""Builds the user's model, and reads and writes its weights."""

import ast
import ctypes
import importlib
import importlib.util
import json
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import nn

from .request import Refusal, Request, describe

# A PyTorch install need not have the safetensors package, or NumPy.
SAFETENSORS_TYPES = {
    "F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16, "I64": torch.int64,
    "I32": torch.int32, "I16": torch.int16, "I8": torch.int8, "U8": torch.uint8, "BOOL": torch.bool,
}  # fmt: skip
WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")
NESTING_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net")


def import_source(source: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    if not source.endswith(".py"):
        return importlib.import_module(source)
    file = Path(source).resolve()
    sys.path.insert(0, str(file.parent))
    # Inside a package, the file may use relative imports.
    root = next(folder for folder in file.parents if not (folder / "__init__.py").exists())
    sys.path.insert(1, str(root))
    name = ".".join(file.relative_to(root).with_suffix("").parts)
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def unwrapped(model: nn.Module) -> nn.Module:
    """What `DataParallel` and `torch.compile` were given."""
    inner = model.module if isinstance(model, nn.DataParallel) else model._modules.get("_orig_mod")
    return model if inner is None else unwrapped(inner)


def build_model(request: Request) -> nn.Module:
    torch.manual_seed(0)
    try:
        source = import_source(request.source)
        # By getattr, since a package such as transformers loads its members only when they are asked for.
        names = {node.id for node in ast.walk(ast.parse(request.call)) if isinstance(node, ast.Name)}
        members = {name: getattr(source, name) for name in names if hasattr(source, name)}
        model = eval(request.call, {"torch": torch, "nn": nn, **members})
        if callable(model) and not isinstance(model, nn.Module):
            model = model()
    except (Exception, SystemExit) as error:
        raise Refusal(f"cannot build {request.source}:{request.call}: {describe(error)}") from error
    if not isinstance(model, nn.Module):
        raise Refusal(f"`{request.call}` gives a {type(model).__name__}, not a torch.nn.Module")
    return unwrapped(model).cpu()


def switch_off_caches(model: nn.Module) -> None:
    """transformers keeps keys and values for generation by default. Training never reads them."""
    for module in model.modules():
        config: Any = getattr(module, "config", None)
        if getattr(config, "use_cache", False):
            config.use_cache = False


def read_safetensors(content: bytes) -> dict[str, torch.Tensor]:
    start = 8 + int.from_bytes(content[:8], "little")
    tensors = {}
    for key, entry in json.loads(content[8:start]).items():
        if key != "__metadata__":
            begin, end = entry["data_offsets"]
            raw, dtype = bytearray(content[start + begin : start + end]), SAFETENSORS_TYPES[entry["dtype"]]
            values = torch.frombuffer(raw, dtype=dtype) if raw else torch.empty(0, dtype=dtype)
            tensors[key] = values.reshape(entry["shape"])
    return tensors


def write_safetensors(file: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    codes = {dtype: code for code, dtype in SAFETENSORS_TYPES.items()}
    header, offset = {}, 0
    for key, tensor in tensors.items():
        if tensor.dtype not in codes:
            raise Refusal(f"{key} is a tensor of {tensor.dtype}, which the engine lacks")
        end = offset + tensor.numel() * tensor.element_size()
        header[key] = {"dtype": codes[tensor.dtype], "shape": list(tensor.shape), "data_offsets": [offset, end]}
        offset = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with file.open("wb") as stream:
        stream.write(len(text).to_bytes(8, "little") + text)
        for tensor in tensors.values():
            dense = tensor.detach().contiguous()
            stream.write((ctypes.c_char * (dense.numel() * dense.element_size())).from_address(dense.data_ptr()))


def read_checkpoint(file: Path) -> dict[str, Any]:
    try:
        if file.suffix == ".safetensors":
            return read_safetensors(file.read_bytes())
        content = torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:
        cause = "it holds more than tensors, or is damaged" if "Weights only" in str(error) else describe(error)
        raise Refusal(f"cannot load {file}: {cause}", "save it with torch.save(model.state_dict(), path)") from error
    if not isinstance(content, Mapping):
        raise Refusal(f"{file} holds a {type(content).__name__}, not a state_dict")
    return dict(next((content[key] for key in NESTING_KEYS if isinstance(content.get(key), Mapping)), content))


def without_wrapper_prefixes(state: dict[str, Any], wanted: Mapping[str, Any]) -> dict[str, Any]:
    while state and not state.keys() & wanted.keys():
        prefix = next((p for p in WRAPPER_PREFIXES if all(str(key).startswith(p) for key in state)), None)
        if prefix is None:
            break
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return state


def load_weights(model: nn.Module, file: Path) -> None:
    wanted = model.state_dict(keep_vars=True)
    state = without_wrapper_prefixes(read_checkpoint(file), wanted)
    given = {id(wanted[key]) for key in state if key in wanted}  # Tied weights need only one of their names.
    misfits = [
        f"{key} is {list(getattr(state[key], 'shape', ()))} in the file and {list(tensor.shape)} in the model"
        for key, tensor in wanted.items()
        if key in state and getattr(state[key], "shape", None) != tensor.shape
    ]
    misfits += [
        f"{key} is missing" for key in wanted if id(wanted[key]) not in given and "num_batches_tracked" not in key
    ]
    misfits += [f"{key} is not in the model" for key in state if key not in wanted]
    if misfits:
        more = f"; and {len(misfits) - 4} more" if len(misfits) > 4 else ""
        raise Refusal(
            f"{file} does not fit the model: {'; '.join(misfits[:4])}{more}",
            "build the model with the arguments that it was trained with",
        )
    model.load_state_dict(state, strict=False)
