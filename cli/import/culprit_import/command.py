"""Reads the request from the command line, and leaves its files beside the package."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .request import Refusal, parse_request


def answer(arguments: dict[str, Any], folder: Path) -> dict[str, Any]:
    request = parse_request(arguments)
    if find_spec("torch") is None:
        raise Refusal(f"{sys.executable} has no PyTorch", "pass the interpreter that you train with as --python")
    from .convert import convert

    return convert(request, folder)


def main() -> None:
    folder = Path(__file__).parent.parent
    # Taken off the list, so that a script that parses its own options on import sees none.
    arguments = json.loads(sys.argv.pop())
    try:
        result = answer(arguments, folder)
    except Refusal as refusal:
        result = {"error": str(refusal), "help": refusal.advice}
    except KeyboardInterrupt:
        return
    (folder / "result.json").write_text(json.dumps(result))
