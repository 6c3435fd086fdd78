"""What a node is, and what stands around it in its own function."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from typing import TypeVar

from .source import Unfit, grouped_span, parent, source_of, span, text

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
SCOPES = (*FUNCTIONS, ast.Lambda, ast.ClassDef, ast.Module)
LOOPS = (ast.For, ast.While)
COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
PRIMARIES = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.List, ast.Dict, *COMPREHENSIONS)
FILLING_METHODS = ("append", "appendleft", "extend", "insert", "update", "add_module")

T = TypeVar("T")


def need(value: T | None) -> T:
    if value is None:
        raise Unfit
    return value


def only(values: Iterable[T]) -> T:
    distinct = list(dict.fromkeys(values))
    if len(distinct) != 1:
        raise Unfit
    return distinct[0]


def first_of(values: Iterable[T]) -> T:
    return need(next(iter(values), None))


def last_of(values: list[T]) -> T:
    return first_of(reversed(values))


def ancestors(node: ast.AST | None) -> Iterator[ast.AST]:
    """From the node itself outwards."""
    while node is not None:
        yield node
        node = parent(node)


def holds(outer: ast.AST, node: ast.AST) -> bool:
    return outer in ancestors(node)


def scope_of(node: ast.AST) -> ast.AST:
    return next((outer for outer in ancestors(parent(node)) if isinstance(outer, SCOPES)), node)


def class_of(node: ast.AST) -> ast.ClassDef | None:
    return next((outer for outer in ancestors(node) if isinstance(outer, ast.ClassDef)), None)


def statements_around(node: ast.AST) -> list[ast.stmt]:
    """In its own function, innermost first."""
    scope, found = scope_of(node), []
    for outer in ancestors(node):
        if outer is scope:
            break
        if isinstance(outer, ast.stmt):
            found.append(outer)
    return found


def statement_of(node: ast.AST) -> ast.stmt:
    return first_of(statements_around(node))


def loop_around(node: ast.AST) -> ast.For | ast.While | None:
    return next((outer for outer in statements_around(node) if isinstance(outer, LOOPS) and outer is not node), None)


def block_of(statement: ast.stmt) -> list[ast.stmt]:
    blocks = (getattr(parent(statement), field, []) for field in ("body", "orelse", "finalbody"))
    return next(block for block in blocks if statement in block)


def earlier(statement: ast.stmt) -> list[ast.stmt]:
    block = block_of(statement)
    return block[: block.index(statement)]


def later(statement: ast.stmt) -> list[ast.stmt]:
    block = block_of(statement)
    return block[block.index(statement) + 1 :]


def between(first: ast.stmt, last: ast.stmt) -> list[ast.stmt]:
    return [statement for statement in later(first) if statement in earlier(last)]


def line_in(block: list[ast.stmt], node: ast.AST) -> ast.stmt | None:
    """The statement of the block that holds the node."""
    return next((statement for statement in block if holds(statement, node)), None)


def comes_before(first: ast.AST, second: ast.AST) -> bool:
    return span(first)[0] < span(second)[0]


def qualified(node: ast.AST) -> str:
    """The dotted path of something imported, such as "torch.nn.functional.relu" for `F.relu`. Otherwise empty."""
    if isinstance(node, ast.Attribute):
        owner = qualified(node.value)
        return owner and f"{owner}.{node.attr}"
    return source_of(node).imports.get(node.id, "") if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST | None) -> str:
    """Of a variable, an attribute, or what a call calls. An import's is its original name."""
    if isinstance(node, ast.Call):
        return "" if isinstance(node.func, ast.Call) else last_name(node.func)
    if isinstance(node, ast.Name):
        return qualified(node).rpartition(".")[2] or node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def receiver(node: ast.AST | None) -> ast.expr | None:
    """`x` in `x.method()`, unless it is a module of a numerical library."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    return (
        None if qualified(node.func).partition(".")[0] in ("torch", "torchvision", "numpy", "math") else node.func.value
    )


def is_call(node: ast.AST | None, *names: str) -> bool:
    return isinstance(node, ast.Call) and last_name(node) in names


def calls_in(node: ast.AST, *names: str) -> list[ast.Call]:
    """In the order of the text. With no names, all of them."""
    calls = (part for part in ast.walk(node) if isinstance(part, ast.Call))
    return sorted((call for call in calls if not names or last_name(call) in names), key=span)


def base_of(node: ast.expr) -> ast.expr:
    """`x` in `x[0].data`."""
    while isinstance(node, ast.Subscript) or (isinstance(node, ast.Attribute) and node.attr in ("data", "T", "mT")):
        node = node.value
    return node


def key_of(node: ast.AST | None) -> str:
    """The one spelling of `x`, `self.x` or `x["a"]`. Empty for what is computed."""
    if isinstance(node, ast.Attribute):
        return key_of(node.value) and f"{key_of(node.value)}.{node.attr}"
    if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
        return key_of(node.value) and f"{key_of(node.value)}[{node.slice.value!r}]"
    return node.id if isinstance(node, ast.Name) else ""


def is_stored(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def uses_in(node: ast.AST, key: str) -> list[ast.expr]:
    """Where the variable is read, in the order of the text."""
    parts = (part for part in ast.walk(node) if isinstance(part, ast.expr))
    return sorted((part for part in parts if key_of(part) == key and not is_stored(part)), key=span)


def reads(*nodes: ast.AST) -> set[str]:
    parts = (part for node in nodes for part in ast.walk(node))
    return {key_of(part) for part in parts if not is_stored(part) or isinstance(parent(part), ast.AugAssign)} - {""}


def writes(*nodes: ast.AST) -> set[str]:
    """The variables that they bind, fill or change in place."""
    changed: list[ast.expr] = []
    for part in (part for node in nodes for part in ast.walk(node)):
        owner, method = receiver(part), last_name(part)
        if isinstance(part, ast.expr) and is_stored(part) and not isinstance(parent(part), ast.comprehension):
            changed.append(part)
        elif owner is not None and (method in FILLING_METHODS or method.endswith("_")):
            changed.append(owner)
    return {key_of(base_of(part)) for part in changed} - {""}


def rebinds(statement: ast.stmt) -> set[str]:
    """The variables whose earlier values it drops on every path."""
    if isinstance(statement, ast.If):
        then, otherwise = ({key for each in arm for key in rebinds(each)} for arm in (statement.body, statement.orelse))
        return then & otherwise
    if isinstance(statement, ast.With):
        return {key for each in statement.body for key in rebinds(each)}
    if isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
        return {key_of(part) for part in ast.walk(statement) if is_stored(part) and not holds(statement.value, part)}
    return set()


def feeders(statements: list[ast.stmt], keys: set[str]) -> list[ast.stmt]:
    """Those on which the variables' values after them depend."""
    found: list[ast.stmt] = []
    for statement in reversed(statements):
        if writes(statement) & keys:
            found.insert(0, statement)
            keys = (keys - rebinds(statement)) | reads(statement)
    return found


def feeders_of(statement: ast.stmt) -> list[ast.stmt]:
    """Those of its own block on which it depends."""
    return feeders(earlier(statement), reads(statement))


def dependents(statements: list[ast.stmt], keys: set[str]) -> list[ast.stmt]:
    """Those that depend on the variables' values before them."""
    found = []
    for statement in statements:
        if reads(statement) & keys:
            found.append(statement)
            keys = keys | writes(statement)
        else:
            keys = keys - rebinds(statement)
    return found


def number_in(node: ast.AST | None) -> float | None:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        inner = number_in(node.operand)
        return None if inner is None else -inner
    is_number = isinstance(node, ast.Constant) and type(node.value) in (int, float)
    return float(ast.literal_eval(node)) if node is not None and is_number else None


def is_literal(node: ast.AST | None, value: object) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is type(value) and node.value == value


def operand_text(node: ast.expr) -> str:
    """Its text, such that a method can be called on it."""
    if isinstance(node, PRIMARIES) and "\n" not in text(node):
        return text(node)
    grouped = source_of(node).text[slice(*grouped_span(node))]
    return grouped if grouped != text(node) else f"({grouped})"


def enclosed_text(node: ast.expr) -> str:
    """Its text, such that it can be assigned."""
    return operand_text(node) if "\n" in text(node) and not isinstance(node, ast.Call) else text(node)


def code_for(path: str) -> str:
    """`model[1].state` for "model.1.state"."""
    root, *parts = path.split(".")
    return root + "".join(
        f".{part}" if part.isidentifier() else f"[{part if part.isdecimal() else repr(part)}]" for part in parts
    )


def turns_gradients_off(node: ast.AST) -> bool:
    """For a context manager or a decorator."""
    if isinstance(node, ast.Call) and last_name(node) == "set_grad_enabled":
        return any(is_literal(flag, False) for flag in node.args)
    return last_name(node) in ("no_grad", "inference_mode")


def managers_of(statement: ast.AST) -> list[ast.expr]:
    """What a `with` enters, or what decorates a function."""
    if isinstance(statement, ast.With):
        return [item.context_expr for item in statement.items]
    return statement.decorator_list if isinstance(statement, FUNCTIONS) else []


def is_without_gradients(statement: ast.AST) -> bool:
    return any(map(turns_gradients_off, managers_of(statement)))
