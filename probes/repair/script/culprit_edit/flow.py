"""Follows values and calls through the whole program. Its answers are what may happen; a rerun shows what does."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Union

from .bindings import assigned_value, bindings, bound_in, scopes_around
from .operation import Operation
from .source import parent, source_of
from .syntax import (
    FUNCTIONS,
    class_of,
    is_call,
    is_literal,
    is_stored,
    key_of,
    last_name,
    qualified,
    receiver,
    scope_of,
    statements_around,
)

Function = Union[ast.FunctionDef, ast.AsyncFunctionDef]
Trail = list[ast.stmt]

# These give back what they are given, or something that stands for it.
KEEPING_METHODS = ("to", "cuda", "cpu", "eval", "train", "half", "float", "bfloat16", "requires_grad_", "apply")
WRAPPERS = ("DistributedDataParallel", "DataParallel", "FullyShardedDataParallel", "compile", "prepare", "tqdm")
MOST_IMPORTS, MOST_TRAILS = 8, 16


VALUES: dict[ast.AST, list[ast.AST]] = {}


def values(node: ast.AST) -> list[ast.AST]:
    """The expressions and definitions that it may stand for. Where the way is lost, that is the last node on it."""
    if node not in VALUES:
        VALUES[node] = []  # A way that comes back here adds nothing.
        VALUES[node] = values_of_all(sources_of(node)) or [node]
    return [*VALUES[node]]


def values_of_all(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    return list(dict.fromkeys(value for node in nodes for value in values(node)))


def sources_of(node: ast.AST) -> list[ast.AST]:
    """One step back."""
    if isinstance(node, ast.arg):
        return [*arguments_for(node)]
    if is_stored(node):
        value = assigned_value(node)
        return [value] if value else unpacked(node)
    if isinstance(node, ast.IfExp):
        return [node.body, node.orelse]
    if isinstance(node, ast.Call):
        return results_of(node)
    found = [*bindings(key_of(node), node)] if key_of(node) else []
    if qualified(node) and not found:
        found = imported(node)
    if isinstance(node, ast.Attribute) and not found:
        found = [each for owner in values(node.value) for each in members(owner, node.attr)]
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant) and not found:
        found = [each for owner in values(node.value) for each in members(owner, str(node.slice.value))]
    return found


def imported(node: ast.AST) -> list[ast.AST]:
    source = source_of(node)
    module, dot, name = qualified(node).rpartition(".")
    for _ in range(MOST_IMPORTS):  # A package may hand on what it has imported itself.
        home = source.program.module(module if module.strip(".") else module + dot, source) if dot else None
        if home is None or name not in home.imports:
            return bound_in(home.tree).get(name, []) if home else []
        source, (module, dot, name) = home, home.imports[name].rpartition(".")
    return []


def unpacked(target: ast.AST) -> list[ast.AST]:
    targets = parent(target)
    whole = assigned_value(targets) if isinstance(targets, ast.Tuple) else None
    if not isinstance(targets, ast.Tuple) or whole is None:
        return []
    rows = [whole.args] if isinstance(whole, ast.Call) and is_call(whole, "prepare") else []
    rows = rows or [value.elts for value in values(whole) if isinstance(value, (ast.Tuple, ast.List))]
    return [
        item for row in rows if len(row) == len(targets.elts) for item, to in zip(row, targets.elts) if to is target
    ]


def results_of(call: ast.Call) -> list[ast.AST]:
    owner = receiver(call)
    if owner is not None and last_name(call) in KEEPING_METHODS:
        return [owner]
    if last_name(call) in WRAPPERS and call.args:
        return [call.args[0]]
    return [result for function in callees(call) for result in returned_by(function)]


def returned_by(function: ast.AST) -> list[ast.expr]:
    returns = (part for part in ast.walk(function) if isinstance(part, ast.Return))
    return [each.value for each in returns if each.value and scope_of(each) is function]


def callees(call: ast.Call) -> list[Function]:
    """The user's functions that it may run for its result. For a module, that is its `forward`."""
    found = values(call.func)
    found += [method for made in found for name in ("forward", "__call__") for method in class_members(made, name)]
    return [each for each in found if isinstance(each, FUNCTIONS)]


@cache
def classes_of(made: ast.AST) -> list[ast.ClassDef]:
    """The user's class of which that is an instance, and then its bases."""
    if isinstance(made, ast.arg):
        own = class_of(made) if made.arg == "self" else None
        found = [own] if own else []
    else:
        found = classes_named(made.func) if isinstance(made, ast.Call) else []
    for each in found:
        found += [base for name in each.bases for base in classes_named(name) if base not in found]
    return found


def classes_named(node: ast.expr) -> list[ast.ClassDef]:
    found = imported(node) if qualified(node) else bindings(node.id, node) if isinstance(node, ast.Name) else []
    return [each for each in found if isinstance(each, ast.ClassDef)]


@cache
def class_members(made: ast.AST, name: str) -> list[ast.AST]:
    for each in classes_of(made):
        methods = [method for method in each.body if isinstance(method, FUNCTIONS)]
        attributes = [binding for method in methods for binding in bound_in(method).get(f"self.{name}", [])]
        if found := attributes or bound_in(each).get(name, []):
            return found
    return []


def members(owner: ast.AST, name: str) -> list[ast.AST]:
    """An attribute or an item: of an object, a container of layers, a dict of settings or a command line."""
    if isinstance(owner, ast.Dict):
        return [value for key, value in zip(owner.keys, owner.values) if is_literal(key, name)]
    if isinstance(owner, ast.ListComp):
        return [owner.elt]
    if isinstance(owner, (ast.List, ast.Tuple)):
        return item_of(owner.elts, name)
    if isinstance(owner, ast.ClassDef):
        return bound_in(owner).get(name, [])
    if is_call(owner, "parse_args"):
        return [*option_defaults(owner, name)]
    call = Operation(owner)
    if call.name == "Sequential" and name.isdecimal():
        return item_of(call.operands, name)
    if call.name in ("ModuleList", "ModuleDict") and call.operands:
        return [each for inner in values(call.operands[0]) for each in members(inner, name)]
    found = class_members(owner, name)
    is_record = call.name in ("dict", "Namespace", "SimpleNamespace") or any(
        scope_of(each) in classes_of(owner) for each in found
    )
    given = call.argument(name) if is_record else None
    return [given] if given else found


def item_of(items: list[ast.expr], name: str) -> list[ast.AST]:
    is_known = name.isdecimal() and not any(isinstance(item, ast.Starred) for item in items[: int(name) + 1])
    return [*items[int(name) : int(name) + 1]] if is_known else []


def option_defaults(parsing: ast.AST, name: str) -> Iterator[ast.expr]:
    """Unless the command gives the option."""
    program = source_of(parsing).program
    given = [word.partition("=")[0] for word in program.command]
    for call in program.calls("add_argument"):
        flags = [flag.value for flag in call.args if isinstance(flag, ast.Constant) and isinstance(flag.value, str)]
        option = Operation(call)
        is_it = is_literal(option.argument("dest"), name) or name in (
            flag.lstrip("-").replace("-", "_") for flag in flags
        )
        if is_it and not set(flags) & set(given) and (default := option.argument("default")):
            yield default


SEARCHING: set[Function] = set()


@cache
def callers(function: Function) -> list[ast.Call]:
    if function in SEARCHING:
        return []
    SEARCHING.add(function)
    try:
        return [call for call in possible_callers(function) if runs(call, function)]
    finally:
        SEARCHING.remove(function)


def possible_callers(function: Function) -> list[ast.Call]:
    program, owner = source_of(function).program, parent(function)
    if not isinstance(owner, ast.ClassDef):
        return program.calls(function.name)
    if function.name in ("forward", "__call__"):
        return program.calls_of_objects
    return program.calls(owner.name if function.name == "__init__" else function.name)


def runs(call: ast.Call, function: Function) -> bool:
    return parent(function) in classes_of(call) if function.name == "__init__" else function in callees(call)


def appliers(function: Function) -> list[ast.Call]:
    """The calls such as `model.apply(function)`."""
    calls = source_of(function).program.calls("apply")
    return [call for call in calls if function in values_of_all(call.args)]


def argument_for(parameter: ast.arg, call: ast.Call) -> ast.expr | None:
    """What the call gives for it, or else its default."""
    function = scope_of(parameter)
    assert isinstance(function, FUNCTIONS)
    signature = function.args
    ordered = [*signature.posonlyargs, *signature.args]
    defaults = {
        **dict(zip(ordered[::-1], signature.defaults[::-1])),
        **dict(zip(signature.kwonlyargs, signature.kw_defaults)),
    }
    passed = ordered[1:] if ordered and ordered[0].arg in ("self", "cls") else ordered
    place = passed.index(parameter) if parameter in passed else len(call.args)
    return Operation(call, is_layer=True).argument(parameter.arg, place) or defaults.get(parameter)


def arguments_for(parameter: ast.arg) -> Iterator[ast.expr]:
    function = scope_of(parameter)
    if isinstance(function, FUNCTIONS) and parameter.arg != "self":
        yield from filter(None, (argument_for(parameter, call) for call in callers(function)))


WAYS: dict[ast.AST, list[Trail]] = {}


def trails(node: ast.AST) -> list[Trail]:
    """For each way to get there, the statements and functions that are then running, outermost first."""
    own, function = statements_around(node)[::-1], scope_of(node)
    if not isinstance(function, FUNCTIONS):
        return [own]
    if function not in WAYS:
        WAYS[function] = []  # Recursion is no further way.
        outer = [trail for call in callers(function) or appliers(function) for trail in trails(call)]
        WAYS[function] = [[*trail, function] for trail in outer[:MOST_TRAILS] or [[]]]
    return [[*way, *own] for way in WAYS[function]]


def parting(first: ast.AST, second: ast.AST) -> tuple[Trail, Trail, Trail]:
    """Of the two trails that share most: what they share, and the rest of each."""

    def split(one: Trail, other: Trail) -> tuple[Trail, Trail, Trail]:
        shared = next(
            (i for i, pair in enumerate(zip(one, other)) if pair[0] is not pair[1]), min(len(one), len(other))
        )
        return one[:shared], one[shared:], other[shared:]

    return max(
        (split(one, other) for one in trails(first) for other in trails(second)), key=lambda parts: len(parts[0])
    )


def outermost_part(trail: Trail) -> Trail:
    """Its statements up to the first call."""
    return list(itertools.takewhile(lambda each: not isinstance(each, FUNCTIONS), trail))


def making_calls(node: ast.AST, seen: frozenset[ast.AST] = frozenset()) -> Iterator[ast.Call]:
    """The nearest that give its value, be they constructors or helpers."""
    if isinstance(node, ast.Call):
        yield node
    elif node not in seen:
        yield from (call for each in sources_of(node) for call in making_calls(each, seen | {node}))


def attributes_of(made: ast.AST) -> Iterator[tuple[str, list[ast.AST]]]:
    """Those that the methods of its class set, as ".name", each with its bindings."""
    for method in (method for each in classes_of(made) for method in each.body):
        yield from ((key[4:], found) for key, found in bound_in(method).items() if key.startswith("self."))


def name_at(made: Iterable[ast.AST], at: ast.AST, like: Iterable[ast.AST] = ()) -> str | None:
    """A variable that holds one of these values there, or else an attribute of one.

    A helper gives the same value for each model that it makes, so one from the same call as `like` comes first.
    """
    wanted, calls = set(made), {call for each in like for call in making_calls(each)}
    keys = dict.fromkeys(key for scope in scopes_around(at) for key in bound_in(scope) if key)
    held = {key: bindings(key, at) for key in keys}
    for key in keys:
        held |= {key + name: found for owner in values_of_all(held[key]) for name, found in attributes_of(owner)}
    names = [key for key, found in held.items() if wanted & set(values_of_all(found))]
    same = (key for key in names if calls & {call for each in held[key] for call in making_calls(each)})
    return next(itertools.chain(same, names), None)


def translate(variable: ast.expr, at: ast.AST) -> str | None:
    """Code for the same object at another place."""
    is_same = key_of(variable) and set(bindings(key_of(variable), variable)) & set(bindings(key_of(variable), at))
    if is_same or (key_of(variable) and scope_of(variable) is scope_of(at) and not isinstance(variable, ast.Name)):
        return key_of(variable)
    return name_at(values(variable), at, like=[variable])


def bindings_named(name: str, near: ast.AST) -> list[ast.AST]:
    """Of whatever is called so, in any function. A model that no variable holds is known by its class."""
    program = source_of(near).program
    scopes = (node for node in program.nodes() if isinstance(node, (*FUNCTIONS, ast.Module)))
    found = (each for scope in scopes for key in (name, f"self.{name}") for each in bound_in(scope).get(key, []))
    return [each for each in found if not isinstance(each, ast.ClassDef)] or [*program.calls(name)]


def local_name(name: str, at: ast.AST) -> str | None:
    """What the object that a finding calls so is called there."""
    found = bindings_named(name, at)
    return name_at(values_of_all(found), at, like=found)


def made_at(path: str, near: ast.AST) -> list[ast.AST]:
    """What may have made the module of a path such as "model.blocks.0.norm"."""
    root, *parts = path.split(".")
    found = values_of_all(bindings_named(root, near))
    for part in parts:
        inner = values_of_all(each for owner in found for each in members(owner, part))
        found = inner or (found if part in ("module", "_orig_mod") else [])
    return found
