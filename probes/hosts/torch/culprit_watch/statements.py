"""Finds statements that leave no op behind, in the source of the user's files."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import re
import sys
from collections.abc import Iterable, Iterator

from . import containers, names, places
from .places import Place

SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
ADDING_METHODS = {"append", "appendleft", "add", "extend", "insert", "setdefault", "update", "put"}
COLLECTORS = {"list", "tuple", "dict", "sum"}
ESCAPE = re.compile(r"\\(?!N\{)[^\n'\"]")  # Not a character's name, whose braces an f-string would take for a field.
NOT_USERS = (*places.FRAMEWORK, *places.LIBRARIES)

Condition = tuple[str, tuple[int, int], tuple[int, int]]


def tree_of(file: str) -> ast.Module:
    """Empty for a file that is gone, or that is no longer Python."""
    with contextlib.suppress(Exception):
        # Python would warn of an invalid escape once more.
        source = ESCAPE.sub(lambda escape: escape[0].replace("\\", "_"), "".join(linecache.getlines(file)))
        return ast.parse(source)
    return ast.parse("")


def nodes_in(file: str) -> list[ast.AST]:
    """The outer ones first."""
    return list(ast.walk(tree_of(file)))


def code_in(files: Iterable[str]) -> Iterator[tuple[str, ast.expr | ast.stmt]]:
    for file in dict.fromkeys(files):
        yield from ((file, node) for node in nodes_in(file) if isinstance(node, (ast.expr, ast.stmt)))


def running_files() -> list[str]:
    return [frame.f_code.co_filename for frame in names.frames() if places.is_users(frame.f_code)]


def spans(node: ast.expr | ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or node.lineno)


def place_of(file: str, node: ast.expr | ast.stmt) -> Place:
    end = node.end_col_offset if node.end_lineno == node.lineno else None
    return Place(file.encode(errors="replace").decode(), node.lineno, node.col_offset, end or -1)


@functools.lru_cache(maxsize=16)
def argument_made_at(call: Place, argument: int | str) -> Place:
    """The last assignment to the argument's variable, if it is sure to have run, and otherwise the call."""
    nodes = nodes_in(call.file)
    with contextlib.suppress(LookupError, StopIteration):
        node = next(each for each in nodes if isinstance(each, ast.Call) and is_at(each, call))
        given = node.args[argument] if isinstance(argument, int) else {k.arg: k.value for k in node.keywords}[argument]
        while isinstance(given, ast.Subscript):
            given = given.value
        scope = [each for each in nodes if isinstance(each, SCOPES) and node in ast.walk(each)][-1]
        if isinstance(given, ast.Name):
            last = [each for each in scope.body if each.lineno < call.line and assigns(each, given.id)][-1]
            if isinstance(last, (ast.Assign, ast.AnnAssign)):
                return Place(call.file, last.lineno, -1, -1)
    return call


def is_at(node: ast.Call, place: Place) -> bool:
    return (node.lineno, node.col_offset) == (place.line, place.begin) and place.end in (-1, node.end_col_offset)


def assigns(statement: ast.stmt, name: str) -> bool:
    used = (each for each in ast.walk(statement) if isinstance(each, ast.Name))
    return any(each.id == name and isinstance(each.ctx, ast.Store) for each in used)


def base_of(node: ast.AST) -> str:
    """The last name of `self.history["loss"]` or `table.setdefault(key, [])`."""
    if isinstance(node, ast.Subscript):
        return base_of(node.value)
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return base_of(node.func.value)
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def filled_by(node: ast.AST) -> str:
    if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ADDING_METHODS:
        return base_of(node)
    if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
        return base_of(node.targets[0])
    return base_of(node.target) if isinstance(node, ast.AugAssign) else ""


def filled_at(container: str, made_at: tuple[str, int, int, int] | None) -> Place | None:
    """It is looked for by name: in the file of `made_at`, and in those that are running."""
    name = re.sub(r"\[.*?\]", "", container).rpartition(".")[2]
    keys = re.findall(r"\[('.*?')\]", container)
    near_file, near_line = made_at[:2] if made_at else ("", 0)
    candidates = []
    for file, node in code_in([near_file, *running_files()]):
        if filled_by(node) == name:
            has_keys = all(key in ast.dump(node) for key in keys)
            keeps_no_tensor = bool(re.search(r"attr='(item|tolist)'", ast.dump(node)))
            order = (keeps_no_tensor, not has_keys, file != near_file, node.lineno < near_line, node.lineno)
            candidates.append((order, place_of(file, node)))
    return min(candidates)[1] if candidates else None


def seeded_at(draw: tuple[str, int, int, int] | None) -> Place | None:
    """The last statement before it, in its own loop or function, that seeds or assigns its `generator` argument."""
    if draw is None:
        return None
    file, line = draw[:2]
    repeated = (each for each in nodes_in(file) if isinstance(each, (ast.For, ast.While, ast.FunctionDef)))
    around = [each for each in repeated if spans(each, line)]
    nodes = [node for scope in around[-1:] for node in ast.walk(scope)]
    given = {
        base_of(keyword.value)
        for call in nodes
        if isinstance(call, ast.Call) and spans(call, line)
        for keyword in call.keywords
        if keyword.arg == "generator"
    }
    found = [
        place_of(file, node)
        for node in nodes
        if isinstance(node, (ast.Call, ast.Assign)) and node.lineno <= line and rewound_by(node) in given - {""}
    ]
    return max(found, default=None)


def rewound_by(node: ast.Call | ast.Assign) -> str:
    if isinstance(node, ast.Assign):
        return base_of(node.targets[0])
    return base_of(node) if getattr(node.func, "attr", "") in ("manual_seed", "set_state") else ""


def collecting_at() -> Place | None:
    """The innermost comprehension, or call such as list(), that the error has left before it had a result."""
    for frame in reversed(containers.own_frames()):
        for file, node in code_in([frame.f_code.co_filename]):
            collects = isinstance(node, ast.Call) and getattr(node.func, "id", "") in COLLECTORS
            if spans(node, frame.f_lineno) and (collects or isinstance(node, COMPREHENSIONS)):
                return place_of(file, node)
    return None


@functools.lru_cache(maxsize=64)
def condition_of(raised_at: tuple[str, int]) -> Condition | None:
    """From the start of the `assert` on that line, or of the `if` around its `raise`, to the end of the test."""
    file, line = raised_at
    around = [node for node in nodes_in(file) if isinstance(node, ast.stmt) and spans(node, line)]
    for node in around[-2:]:
        if isinstance(node, ast.Assert) or (isinstance(node, ast.If) and isinstance(around[-1], ast.Raise)):
            end = (node.test.end_lineno or line, node.test.end_col_offset or 0)
            return (file, (node.lineno, node.col_offset), end) if has_one_subject(node.test) else None
    return None


def has_one_subject(test: ast.expr) -> bool:
    """Of clauses about different things, nothing tells which has failed."""
    clauses = test.values if isinstance(test, ast.BoolOp) else [test]
    variables = ({node.id for node in ast.walk(each) if isinstance(node, ast.Name)} for each in clauses)
    return bool(set.intersection(*variables) - {"torch"})


def is_freezing(node: ast.AST) -> bool:
    """As `p.requires_grad = False` and `model.requires_grad_(False)` are."""
    if isinstance(node, ast.Assign) and getattr(node.targets[0], "attr", "") == "requires_grad":
        given = [node.value]
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "requires_grad_":
        given = arguments_of(node)
    else:
        return False
    return may_be_false(given)


def arguments_of(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def may_be_false(values: Iterable[ast.expr]) -> bool:
    return any(not (isinstance(value, ast.Constant) and value.value) for value in values)


def subjects_of(file: str, freeze: ast.expr | ast.stmt) -> set[str]:
    """The names in it, and in what the innermost loop around it goes through."""
    loops = [each.iter for each in nodes_in(file) if isinstance(each, ast.For) and spans(each, freeze.lineno)]
    return {base_of(part) for subject in (freeze, *loops[-1:]) for part in ast.walk(subject)}


def has_been_passed(place: Place) -> bool:
    """Whether it stands in a function that is running, before the line that this has come to."""
    functions = (frame for frame in names.frames() if frame.f_code.co_name != "<module>")
    return any(
        frame.f_code.co_filename == place.file and frame.f_code.co_firstlineno <= place.line <= frame.f_lineno
        for frame in functions
    )


def program_files() -> list[str]:
    """The user's files that are running, or that define a module."""
    sources = (getattr(sys.modules.get(type(each).__module__), "__file__", None) for each in names.live_modules())
    return [*running_files(), *(file for file in sources if file and not file.startswith(NOT_USERS))]


def frozen_at(module: int) -> Place | None:
    """The statement that froze a module, if the names and the stack leave only one that can have."""
    files = program_files()
    own = set(names.path_of(module).split("."))
    others = {path.partition(".")[0] for path in names.current().paths.values()} - own
    subjects = {place_of(file, node): subjects_of(file, node) for file, node in code_in(files) if is_freezing(node)}
    likely = [place for place, named in subjects.items() if named & own]
    likely = likely or [place for place, named in subjects.items() if not named & others]
    likely = list(filter(has_been_passed, likely)) or likely
    return likely[0] if len(likely) == 1 else None


def suspends_gradients(node: ast.AST) -> bool:
    managers = [item.context_expr for item in node.items] if isinstance(node, ast.With) else []
    parts = (part for each in (*managers, *getattr(node, "decorator_list", ())) for part in ast.walk(each))
    return any(base_of(part) in ("no_grad", "inference_mode", "set_grad_enabled") for part in parts)


def last_switch_in(block: list[ast.stmt]) -> ast.Call | None:
    calls = (each.value for each in reversed(block) if isinstance(each, ast.Expr) and isinstance(each.value, ast.Call))
    return next((call for call in calls if base_of(call.func) == "set_grad_enabled"), None)


def gradients_off_at() -> Place | None:
    """The one statement that can have turned gradients off for good, unless a running block has suspended them."""
    for frame in (each for each in names.frames() if places.is_users(each.f_code)):
        if any(
            spans(node, frame.f_lineno) and suspends_gradients(node) for _, node in code_in([frame.f_code.co_filename])
        ):
            return None
    blocks = (
        (file, getattr(node, part, None))
        for file in set(program_files())
        for node in nodes_in(file)
        for part in ("body", "orelse")
    )
    last_switches = ((file, last_switch_in(block)) for file, block in blocks if isinstance(block, list))
    switches = [place_of(file, call) for file, call in last_switches if call and may_be_false(arguments_of(call))]
    switches = list(filter(has_been_passed, switches)) or switches
    return switches[0] if len(switches) == 1 else None
