"""What the user asked for. Nothing here imports torch, so that a mistake is refused at once."""

import ast
import re
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "uint8", "bool")
DTYPE_ALIASES = {"": "float32", "float": "float32", "double": "float64", "half": "float16", "long": "int64"}
FLAGS = {"True": True, "False": False, "None": None}


class Refusal(Exception):
    """Bad input: the cause, and what to do."""

    def __init__(self, message: str, advice: str = "") -> None:
        super().__init__(message)
        self.advice = advice


@dataclass(frozen=True)
class InputSpec:
    shape: tuple[int, ...]
    dtype: str
    keyword: str  # Empty if it is passed by position.


@dataclass(frozen=True)
class Request:
    source: str
    call: str
    inputs: list[InputSpec]  # Those by position come first.
    flags: dict[str, bool | None]
    weights: Path | None


def parse_tensor(text: str, keyword: str) -> InputSpec:
    shape, _, dtype = text.rpartition("=")[2].partition(":")
    sizes = re.split(r"\s*[,x]\s*", shape.strip("()[], "))
    if not all(re.fullmatch("[1-9][0-9]*", size) for size in sizes):
        raise Refusal(f"--input {text} is not a shape", "write sizes from 1 up, such as 2,3,224,224")
    dtype = dtype.removeprefix("torch.")
    dtype = DTYPE_ALIASES.get(dtype, dtype)
    if dtype not in DTYPES:
        raise Refusal(f"--input {text} has an unknown dtype", f"choose from {', '.join(DTYPES)}")
    return InputSpec(tuple(map(int, sizes)), dtype, keyword)


def parse_inputs(texts: list[str]) -> tuple[list[InputSpec], dict[str, bool | None]]:
    tensors, flags, keywords = [], {}, set()
    for text in texts:
        keyword, is_named, value = (part.strip() for part in text.rpartition("="))
        if is_named and not keyword.isidentifier():
            raise Refusal(f"--input {text} does not start with a name", "write it as in attention_mask=8,128:int64")
        if is_named and keyword in keywords:
            raise Refusal(f"--input {keyword} is given twice")
        keywords.add(keyword)
        if is_named and value.capitalize() in FLAGS:
            flags[keyword] = FLAGS[value.capitalize()]
        else:
            tensors.append(parse_tensor(text, keyword))
    if not tensors:
        raise Refusal("--input is missing", "give the shape of each argument of forward: --input 2,3,224,224")
    return sorted(tensors, key=lambda spec: bool(spec.keyword)), flags


def require_file(name: str) -> Path:
    if not Path(name).is_file():
        raise Refusal(f"cannot read {name}: there is no such file")
    return Path(name)


def parse_request(arguments: dict[str, Any]) -> Request:
    model = arguments["model"]
    parts = re.fullmatch(r"(.+?\.py|[\w.]+):(.+)", model, re.DOTALL)
    if not parts:
        raise Refusal(f"`{model}` does not name a model", "write 'my_model.py:Net(10)' or 'package.module:make()'")
    source, call = parts[1], parts[2].strip()
    if source.endswith(".py"):
        require_file(source)
    try:
        ast.parse(call, mode="eval")
    except SyntaxError as error:
        raise Refusal(f"`{call}` is not a Python expression: {error.msg}") from error
    inputs, flags = parse_inputs(arguments["inputs"])
    weights = require_file(arguments["weights"]) if arguments["weights"] else None
    return Request(source, call, inputs, flags, weights)


def describe(error: BaseException) -> str:
    """One line, with the innermost place in the user's code."""
    own = (str(Path(__file__).parent), "<")
    frames = traceback.extract_tb(error.__traceback__)
    places = [f for f in frames if not f.filename.startswith(own) and "/torch/" not in f.filename]
    place = f" ({places[-1].filename}:{places[-1].lineno})" if places else ""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}{place}"
