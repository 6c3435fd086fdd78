"""Finds the program's objects by their type."""

from __future__ import annotations

import gc
import itertools
import sys
import weakref
from typing import Any, TypeVar

T = TypeVar("T")

# An object leaves these generations only through a collection of the last of them, or of an older one.
YOUNG = (0,) if sys.version_info >= (3, 14) else (0, 1)

# By type: how many such collections there had been at the last search, and what that found.
searches: dict[type, tuple[int, list[weakref.ref[Any]]]] = {}


def instances(kind: type[T]) -> list[T]:
    """A search of the whole heap takes tens of milliseconds, so while it can, this looks only at what is new."""
    young = [item for generation in YOUNG for item in among(gc.get_objects(generation), kind)]
    collections = sum(stats["collections"] for stats in gc.get_stats()[YOUNG[-1] :])
    searched_at, references = searches.get(kind, (None, []))
    if searched_at == collections:
        known = [item for reference in references if (item := reference()) is not None]
        found = list({id(item): item for item in (*young, *known)}.values())
    else:
        found = among(gc.get_objects(), kind)
    searches[kind] = collections, list(map(weakref.ref, found))
    return found


def among(objects: list[Any], kind: type[T]) -> list[T]:
    """isinstance() would wake lazy objects by asking for their __class__."""
    return list(itertools.compress(objects, map(type.__subclasscheck__.__get__(kind), map(type, objects))))
