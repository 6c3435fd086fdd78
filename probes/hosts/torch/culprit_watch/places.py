"""Tells the user's code from that of libraries and of PyTorch, as adapter/sites.cpp does for ops."""

from __future__ import annotations

import functools
import itertools
import os
import site
import sys
import sysconfig
from types import CodeType, FrameType
from typing import Any, Callable, NamedTuple

import torch


def folders(*paths: str) -> tuple[str, ...]:
    return tuple(path + os.sep for path in paths)


FRAMEWORK = folders(os.path.dirname(torch.__file__), os.path.dirname(os.path.dirname(__file__)))
LIBRARIES = folders(
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    *(folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))),
)


def library_folders() -> list[bytes]:
    return [os.fsencode(folder) for folder in (*FRAMEWORK, *LIBRARIES)]


class Place(NamedTuple):
    file: str
    line: int
    begin: int
    end: int


class Caller(NamedTuple):
    """The innermost line of the user's, and the library's function that it called, unless that is PyTorch's."""

    place: Place
    package: str
    function: CodeType | None


def is_framework(code: CodeType) -> bool:
    is_generated = code.co_filename == "<string>" and code.co_name == "__init__"  # By a dataclass.
    return is_generated or code.co_filename.startswith((*FRAMEWORK, "<frozen", "<eval_with_key>"))


def is_users(code: CodeType) -> bool:
    return not is_framework(code) and not code.co_filename.startswith(LIBRARIES)


def package_at(place: tuple[str, int, int, int]) -> str:
    folder = max((each for each in LIBRARIES if place[0].startswith(each)), key=len, default=None)
    return place[0][len(folder) :].partition(os.sep)[0] if folder else ""


@functools.lru_cache(maxsize=256)
def place_in(code: CodeType, file: str, offset: int, line: int) -> Place:
    """Equal code objects may come from different files."""
    positions: Any = getattr(code, "co_positions", tuple)()
    _, last_line, begin, end = next(itertools.islice(positions, offset // 2, None), (0, 0, None, None))
    file = file.encode(errors="replace").decode()
    if begin is None or end is None:
        return Place(file, line, -1, -1)
    return Place(file, line, begin, end if last_line == line else -1)


def caller(counts: Callable[[CodeType], bool] = is_users) -> Caller | None:
    frame: FrameType | None = sys._getframe()
    called = None
    while frame is not None and not counts(frame.f_code):
        called = called if is_framework(frame.f_code) else frame.f_code
        frame = frame.f_back
    if frame is None:
        return None
    place = place_in(frame.f_code, frame.f_code.co_filename, frame.f_lasti, frame.f_lineno)
    return Caller(place, package_at((called.co_filename, 0, 0, 0)) if called else "", called)
