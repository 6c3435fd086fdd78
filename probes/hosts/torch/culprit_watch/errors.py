"""Hands the adapter each exception that ends the program, one of its threads or one of its children."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import importlib
import mmap
import os
import re
import sys
import threading
import traceback
from multiprocessing.process import BaseProcess
from typing import Any, NamedTuple

import torch

from . import blocks, eager, lifetime, names, observing, places, records, refusals
from .wrapping import Function, around, around_once_imported

RESERVE_BYTES = 64 << 20
NON_FINITE = re.compile(r"\b(nans?|infs?|infinity|(in)?finite|invalid numeric)\b", re.IGNORECASE)

# Address space alone, which is given back so that a program that has none left can still be looked through.
reserve = mmap.mmap(-1, RESERVE_BYTES, flags=mmap.MAP_PRIVATE, prot=0)
caught: dict[int, tuple[int, list[Error]]] = {}  # By process: the last error that was printed or exited on, and when.


def chain_of(error: BaseException | None) -> list[BaseException]:
    """An exception with those that it wraps, the first to be raised first."""
    chain: list[BaseException] = []
    waiting = [error]
    while waiting and len(chain) < 16:
        if (error := waiting.pop()) is not None and not any(error is each for each in chain):
            chain.insert(0, error)
            grouped = error.exceptions[:1] if "ExceptionGroup" in type(error).__name__ else ()  # type: ignore[attr-defined]
            waiting += [error.__cause__ or error.__context__, *grouped]
    return chain


class Error(NamedTuple):
    message: bytes
    traceback: list[tuple[str, int]]
    may_be_pytorchs: bool
    raised_at: tuple[str, int] | None  # If the program or a library has raised it itself.
    speaks_of_nan: bool


def described(host: Any, error: BaseException | None, with_callers: bool = False) -> list[Error]:
    """It notes a refusal that no op showed."""

    def describe(each: BaseException) -> Error:
        if refusal := refusals.refusal_in(each):
            host.note_refusal(refusal)
        frames = list(traceback.walk_tb(each.__traceback__))
        if frames and with_callers:
            frames[:0] = reversed(list(traceback.walk_stack(frames[0][0])))
        lines = [(frame.f_code.co_filename.encode(errors="replace").decode(), line or 0) for frame, line in frames]
        is_own = refusals.was_raised_in_python(each) and not places.is_framework(frames[-1][0].f_code)
        message = message_of(each)
        return Error(
            message.encode(errors="replace"),
            lines,
            refusal is not None or isinstance(each, (RuntimeError, IndexError, ValueError, MemoryError)),
            lines[-1] if is_own else None,
            not isinstance(each, (OSError, LookupError)) and bool(NON_FINITE.search(message.partition("tensor(")[0])),
        )

    return list(map(describe, chain_of(error)))


def message_of(error: BaseException) -> str:
    with contextlib.suppress(Exception):
        return f"MemoryError: {error}" if isinstance(error, MemoryError) else str(error)
    return ""


def key_of(line: str) -> str:
    """Matches an error with its copy in another process, without recording its text."""
    return hashlib.sha256(re.sub(r"^\w+Error: ", "", line).encode(errors="replace")).hexdigest()[:16]


def install(host: Any) -> None:
    def finish(error: BaseException | None) -> None:
        reserve.close()
        host.catch_up()
        if error is not None:
            explain(host, error)
        elif (last := caught.get(os.getpid())) and last[0] == host.writes():
            host.explain(last[1], "caught")
        host.leave_job(error is not None or lifetime.is_failing())
        host.finish(error is not None)

    # An error that a test or a cell survived has been judged with its block.
    atexit.register(
        lambda: finish(lifetime.fatal_error() if blocks.has_begun_any else getattr(sys, "last_value", None))
    )
    watch_handlers(host)
    watch_threads(functools.partial(explain, host))
    watch_children(functools.partial(explain, host), finish)
    watch_tasks(host)


def explain(host: Any, error: BaseException | None) -> None:
    """It has ended a thread, a process or a block."""
    if not blocks.is_failure(error) or observing.holders == 0:
        return
    reserve.close()
    host.explain(described(host, error), "")
    lines = [line for each in chain_of(error) for line in message_of(each).splitlines()[-32:]]
    records.write("fatal", errors=[key_of(line) for line in lines])
    eager.run_again(host, chain_of(error), lambda again: host.explain(described(host, again), ""))


def end_block(host: Any, error: BaseException | None, wants_verdicts: bool) -> None:
    names.block_traceback = None if error is None else error.__traceback__
    try:
        host.catch_up()
        explain(host, error)
        # The rules hold back what they only suspect from a run that has died.
        host.start_afresh(died=error is not None or not wants_verdicts)
    finally:
        names.block_traceback = None
        caught.clear()


def watch_handlers(host: Any) -> None:
    """A framework may print an error and exit."""

    def keep(error: BaseException | None) -> None:
        with contextlib.suppress(Exception):  # The stack may be nearly full.
            errors = described(host, error)
            if any(each.may_be_pytorchs or each.raised_at or each.speaks_of_nan for each in errors):
                caught[os.getpid()] = host.writes(), errors

    @around(sys, "exit")
    def exit_(original: Function, *args: Any) -> None:
        keep(sys.exc_info()[1])
        original(*args)

    @around(traceback.TracebackException, "__init__")
    def format_error(original: Function, *args: Any, **kwargs: Any) -> None:
        original(*args, **kwargs)
        keep(sys.exc_info()[1])


def watch_threads(explain: Function) -> None:
    # Not threading.excepthook, which the program may replace.
    @around(threading, "_make_invoke_excepthook")
    def make_hook(original: Function) -> Function:
        invoke = original()

        def explain_and_invoke(thread: threading.Thread) -> None:
            with contextlib.suppress(Exception):
                explain(sys.exc_info()[1])
            invoke(thread)

        return explain_and_invoke


def watch_children(explain: Function, finish: Function) -> None:
    @around(BaseProcess, "_bootstrap")
    def bootstrap(original: Function, process: Any, *args: Any, **kwargs: Any) -> Any:
        @around(process, "run")
        def run(work: Function) -> None:
            try:
                work()
            except Exception as error:
                explain(error)
                raise

        return original(process, *args, **kwargs)

    # The processes of mp.spawn hand their exception to the parent, and forked ones run no atexit.
    @around(importlib.import_module("torch.multiprocessing.spawn"), "_wrap")
    def run_rank(original: Function, function: Function, *args: Any) -> None:
        def run_and_finish(*arguments: Any) -> None:
            try:
                function(*arguments)
            except Exception as error:
                finish(error)
                raise
            except SystemExit:
                finish(None)
                raise
            finish(None)

        original(run_and_finish, *args)


def watch_tasks(host: Any) -> None:
    """A worker hands its error to whoever gave it the task, who may expect it."""

    def hand_over(original: Function, *args: Any, **kwargs: Any) -> None:
        if (error := sys.exc_info()[1]) is not None:
            with contextlib.suppress(Exception):
                host.explain(described(host, error, with_callers=True), key_of(message_of(error).partition("\n")[0]))
        original(*args, **kwargs)

    around(torch._utils.ExceptionWrapper, "__init__")(hand_over)
    around_once_imported("multiprocessing.pool:ExceptionWithTraceback.__init__", hand_over)
    around_once_imported("concurrent.futures.process:_ExceptionWithTraceback.__init__", hand_over)
