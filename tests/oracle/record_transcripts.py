"""Writes PyTorch's answers into every transcript under tests/. tests/support/transcript.h has the format."""

# ruff: noqa: S102 - running the transcripts is the point.

import collections
import math
import re
import warnings
from pathlib import Path

import torch

TESTS = Path(__file__).parent.parent


def describe(value):
    if isinstance(value, torch.Tensor):
        total = sum(element * math.cos(i * i) for i, element in enumerate(value.flatten().tolist()))
        return [f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]", f"{total:.8g}"]
    if isinstance(value, (tuple, list)):
        return [word for item in value for word in describe(item)]
    return [f"{value:.8g}" if isinstance(value, float) else str(value)]


def answered(text, names):
    for entry in re.findall(r".*\n(?:[ =].*\n)*", text):
        if not entry.startswith("> "):
            exec(entry, names)
            yield entry
            continue
        question = entry.splitlines()[0]
        try:
            answer = describe(eval(question[2:], names))
        except (RuntimeError, ValueError, TypeError, LookupError, ArithmeticError, AssertionError):
            answer = ["raises"]
        yield f"{question}\n{' '.join(['=', *answer])}\n"


def main():
    warnings.simplefilter("ignore")
    for path in sorted((TESTS / "engine").rglob("*.transcript")):
        torch.manual_seed(0)
        libraries = (torch.optim, torch.optim.lr_scheduler, torch.nn)
        names = {name: value for library in libraries for name, value in vars(library).items() if name[0].isupper()}
        names.update(math=math, torch=torch, nn=torch.nn, F=torch.nn.functional, OrderedDict=collections.OrderedDict)
        exec((TESTS / "support/prelude.transcript").read_text(), names)
        path.write_text("".join(answered(path.read_text(), names)))


if __name__ == "__main__":
    main()
