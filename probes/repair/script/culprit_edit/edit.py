"""Splices of the user's files, which leave the rest of each file as it is."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from .bindings import bound_in, scopes_around
from .operation import Operation
from .source import Source, Span, Unfit, grouped_span, imported_by, parent, source_of, span, text
from .syntax import PRIMARIES, block_of, calls_in, comes_before, earlier, later, need, qualified

IMPORTS = (ast.Import, ast.ImportFrom)
IDEMPOTENT = (".clamp", ".clone(", ".detach(", ".float(")  # A second call of these would cure nothing.
LEVEL = "\0"  # One level of indentation, in code that is yet to be placed. No source can hold this character.


class Edit:
    def __init__(self, description: str, code: str = "") -> None:
        """`code` takes the place of {} in the description."""
        self.description = description.replace("{}", code, 1) if code else description
        self.splices: dict[Source, list[tuple[int, int, str]]] = {}
        self.neighbours: set[ast.stmt] = set()  # Those beside which something is inserted.

    def splice(self, near: ast.AST, where: Span, code: str) -> Edit:
        source = source_of(near)
        splice = (*where, re.sub(r"\r\n?|\n", source.newline, code))
        # Two ways may lead to one change, such as an import, but each parenthesis has its partner.
        if splice not in self.splices.setdefault(source, []) or code in ("(", ")"):
            self.splices[source].append(splice)
        return self

    def results(self) -> dict[Source, bytes]:
        """The files that change. Raises Unfit unless each of them still compiles."""
        results = {}
        for source, splices in self.splices.items():
            edited, done = "", 0
            for start, end, code in sorted(splices, key=lambda splice: splice[:2]):
                if start < done:
                    raise Unfit
                edited, done = edited + source.text[done:start] + code, end
            try:
                results[source] = (edited + source.text[done:]).removesuffix(source.missing_end).encode(source.encoding)
                compile(results[source], source.path, "exec", dont_inherit=True)
            except (SyntaxError, ValueError) as error:
                raise Unfit from error
        return {source: data for source, data in results.items() if data != source.data}

    # Expressions

    def replace(self, node: ast.AST, code: str) -> Edit:
        is_bare = isinstance(node, ast.expr) and grouped_span(node) == span(node)
        return self.splice(node, span(node), f"({code})" if is_bare and needs_parentheses(code, node) else code)

    def surround(self, node: ast.AST, before: str, after: str) -> Edit:
        start, end = span(node)
        return self.splice(node, (start, start), before).splice(node, (end, end), after)

    def append(self, node: ast.expr, method: str) -> Edit:
        """`method` is such as ".detach()" or " + 1"."""
        if method.startswith(IDEMPOTENT) and isinstance(node, ast.Call) and text(node).endswith(method):
            return self
        is_whole = isinstance(node, PRIMARIES) or (isinstance(node, ast.Constant) and method.startswith(" "))
        if not is_whole and grouped_span(node) == span(node):
            return self.surround(node, "(", ")" + method)
        end = span(node)[1] if is_whole else grouped_span(node)[1]
        return self.splice(node, (end, end), method)

    def replace_method(self, call: ast.Call, method: str) -> Edit:
        """Keeps what it is called on. With no `method`, only that."""
        assert isinstance(call.func, ast.Attribute)
        return self.splice(call, (grouped_span(call.func.value)[1], span(call)[1]), method)

    def rename(self, call: ast.Call, name: str) -> Edit:
        """Calls another method, or another function of the same module."""
        end = span(call.func)[1]
        if isinstance(call.func, ast.Attribute):
            return self.splice(call, (end - len(call.func.attr), end), name)
        return self.replace(
            call.func, self.spell(f"{need(qualified(call.func) or None).rpartition('.')[0]}.{name}", call)
        )

    def set_argument(self, operation: Operation, name: str, value: str, place: int | None = None) -> Edit:
        given = operation.argument(name, place)
        return self.replace(given, value) if given else self.add_argument(need(operation.call), f"{name}={value}")

    def add_argument(self, call: ast.Call, code: str) -> Edit:
        given = arguments_of(call)
        if not given:
            return self.splice(call, (span(call)[1] - 1,) * 2, code)
        last, source = given[-1], source_of(call)
        end = grouped_span(last)[1]
        if end == span(call)[1]:
            raise Unfit  # A generator that shares the call's parentheses.
        rest = source.text[end : source.starts[need(last.end_lineno)]]
        if starts_line(last) and re.fullmatch(r"\s*,\s*(#.*\s*)?", rest):
            return self.splice(call, (end + len(rest),) * 2, f"{indent_of(last)}{code},\n")
        return self.splice(call, (end, end), ", " + code)

    def remove_argument(self, value: ast.expr) -> Edit:
        outer = parent(value)
        argument = outer if isinstance(outer, ast.keyword) else value
        call = parent(argument)
        assert isinstance(call, ast.Call)
        given = arguments_of(call)
        place, (start, end) = given.index(argument), grouped_span(argument)
        line = lines_span(argument)
        if starts_line(argument) and source_of(call).text[end : line[1]].strip() == ",":
            return self.splice(call, line, "")
        if len(given) == 1:
            return self.splice(call, (start, span(call)[1] - 1), "")
        gap = (grouped_span(given[place - 1])[1], end) if place else (start, grouped_span(given[1])[0])
        if "#" in source_of(call).text[slice(*gap)]:
            raise Unfit
        return self.splice(call, gap, "")

    # Statements. Their code comes without indentation; nested() makes a block.

    def insert_before(self, statement: ast.stmt, code: str) -> Edit:
        self.neighbours.add(statement)
        if not starts_line(statement):
            return self.splice(statement, (span(statement)[0],) * 2, one_line(code) + "; ")
        return self.splice(statement, (start_with_comments(statement),) * 2, indented(code, statement))

    def insert_after(self, statement: ast.stmt, code: str) -> Edit:
        self.neighbours.add(statement)
        if not has_own_lines(statement):
            return self.splice(statement, (span(statement)[1],) * 2, "; " + one_line(code))
        return self.splice(statement, (lines_span(statement)[1],) * 2, indented(code, statement))

    def remove(self, *statements: ast.stmt, with_comments: bool = False) -> Edit:
        for statement in statements:
            block, outer = block_of(statement), parent(statement)
            is_last_left = (
                statement is block[-1] and set(block) <= set(statements) and self.neighbours.isdisjoint(block)
            )
            if (
                is_last_left
                and len(block) == 1
                and isinstance(outer, ast.If)
                and is_plain_guard(outer)
                and not calls_in(outer.test)
            ):
                self.remove(outer)
            elif is_last_left:
                self.splice(statement, span(statement), "pass")
            elif not has_own_lines(statement):
                self.splice(statement, span_with_semicolon(statement), "")
            else:
                start, end = lines_span(statement)
                self.splice(statement, (start_with_own_comments(statement) if with_comments else start, end), "")
        return self

    def move_before(self, statements: Sequence[ast.stmt], place: ast.stmt) -> Edit:
        return self.insert_before(place, code_of(*statements)).remove(*statements, with_comments=True)

    def move_after(self, statements: Sequence[ast.stmt], place: ast.stmt) -> Edit:
        return self.insert_after(place, code_of(*statements)).remove(*statements, with_comments=True)

    def wrap(self, statement: ast.stmt, header: str) -> Edit:
        if not has_own_lines(statement):
            raise Unfit
        return self.splice(statement, lines_span(statement), indented(nested(header, own_code(statement)), statement))

    def unwrap(self, statement: ast.With) -> Edit:
        first, last = statement.body[0], statement.body[-1]
        if not starts_line(first):
            return self.splice(statement, (span(statement)[0], span(first)[0]), "")
        body = dedented((start_with_comments(first), lines_span(last)[1]), statement.body)
        return self.splice(statement, lines_span(statement), indented(body, statement))

    # Names

    def spell(self, code: str, at: ast.AST) -> str:
        """Our own code, with each `torch...` in it as this file's imports give it."""
        return re.sub(r"(?<![\w.])torch(\.\w+)+", lambda match: self.spell_path(match.group(), at), code)

    def spell_path(self, path: str, at: ast.AST) -> str:
        scopes = scopes_around(at)
        statements = [
            each for scope in scopes if not isinstance(scope, ast.Lambda) for each in getattr(scope, "body", [])
        ]
        imports = [each for each in statements if parent(each) is not scopes[0] or comes_before(each, at)]
        spellings = [
            name + path[len(target) :]
            for statement in imports
            for name, target in imported_by(statement)
            if (path + ".").startswith(target + ".") and not any(name in bound_in(scope) for scope in scopes)
        ]
        if not spellings:
            self.insert_after_imports(at, "import torch")
        return min(spellings, key=len, default=path)

    def insert_after_imports(self, near: ast.AST, code: str) -> Edit:
        first = first_after_imports(near)
        return self.insert_after(earlier(first)[-1], code) if earlier(first) else self.insert_before(first, code)


def first_after_imports(near: ast.AST) -> ast.stmt:
    """The statement that follows the docstring and the imports with which the file begins."""
    tree = source_of(near).tree
    body = tree.body[1:] if ast.get_docstring(tree) is not None else tree.body
    return next(each for each in body if not isinstance(each, IMPORTS))


def arguments_of(call: ast.Call) -> list[ast.expr | ast.keyword]:
    arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
    return sorted(arguments, key=span)


def needs_parentheses(code: str, node: ast.AST) -> bool:
    outer = parent(node)
    try:
        new = ast.parse(code, mode="eval").body
    except SyntaxError:
        return True  # It is spread over lines.
    is_operand = isinstance(
        outer, (ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.Attribute, ast.IfExp, ast.Starred)
    )
    is_operand |= isinstance(outer, ast.Subscript) and outer.value is node
    is_whole = isinstance(new, (*PRIMARIES, ast.Constant)) or new.col_offset > 0
    return is_operand and not is_whole


def is_elif(branch: ast.If) -> bool:
    return text(branch).startswith("elif")


def is_plain_guard(node: ast.AST | None) -> bool:
    """An `if` with no other arm."""
    return isinstance(node, ast.If) and not node.orelse and not is_elif(node)


def lines_span(node: ast.stmt | ast.expr | ast.keyword) -> Span:
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    return source_of(node).starts[first - 1], source_of(node).starts[need(node.end_lineno)]


def indent_of(node: ast.stmt | ast.expr | ast.keyword) -> str:
    line = source_of(node).lines[node.lineno - 1]
    return line[: len(line) - len(line.lstrip(" \t"))]


def starts_line(node: ast.stmt | ast.expr | ast.keyword) -> bool:
    return node.col_offset == len(indent_of(node))


def has_own_lines(statement: ast.stmt) -> bool:
    return starts_line(statement) and all(each.lineno != statement.end_lineno for each in later(statement)[:1])


def span_with_semicolon(statement: ast.stmt) -> Span:
    start, end = span(statement)
    following = [each for each in later(statement)[:1] if each.lineno == statement.end_lineno]
    return (start, span(following[0])[0]) if following else (span(earlier(statement)[-1])[1], end)


def start_with_comments(statement: ast.stmt) -> int:
    """Where the comments just above it begin. Those that open a file are the file's."""
    source = source_of(statement)
    own = line = source.starts.index(lines_span(statement)[0])
    taken = max((need(each.end_lineno) for each in block_of(statement) if comes_before(each, statement)), default=0)
    while line > taken and source.lines[line - 1].startswith(indent_of(statement) + "#"):
        line -= 1
    return source.starts[line or own]


def start_with_own_comments(statement: ast.stmt) -> int:
    """A comment above a run of statements heads them all."""
    heads_more = any(each.lineno == need(statement.end_lineno) + 1 for each in later(statement)[:1])
    return lines_span(statement)[0] if heads_more else start_with_comments(statement)


def nested(header: str, code: str) -> str:
    return "\n".join([header, *(line and LEVEL + line for line in code.split("\n"))])


def indented(code: str, like: ast.stmt) -> str:
    source = source_of(like)
    first_inner = (
        each for each in source.nodes if isinstance(each, ast.stmt) and each.col_offset and starts_line(each)
    )
    level = next(map(indent_of, first_inner), "    ")
    return "".join((line and indent_of(like) + line.replace(LEVEL, level)) + "\n" for line in code.split("\n"))


def dedented(where: Span, statements: Sequence[ast.stmt]) -> str:
    strings = (
        part for each in statements for part in ast.walk(each) if isinstance(part, (ast.Constant, ast.JoinedStr))
    )
    if any(part.lineno != part.end_lineno and re.search("'''|\"\"\"|\\\\\r?\n", text(part)) for part in strings):
        raise Unfit  # Its value would change with its indentation.
    lines = re.split(r"\r\n?|\n", source_of(statements[0]).text[slice(*where)].rstrip("\r\n"))
    return "\n".join(line.removeprefix(indent_of(statements[0])) for line in lines)


def own_code(statement: ast.stmt) -> str:
    return dedented(lines_span(statement), [statement]) if has_own_lines(statement) else text(statement)


def code_of(*statements: ast.stmt) -> str:
    """With their comments, to be placed elsewhere."""
    return "\n".join(
        dedented((start_with_own_comments(each), lines_span(each)[1]), [each]) if has_own_lines(each) else text(each)
        for each in statements
    )


def one_line(code: str) -> str:
    """Code that cannot be written so will not compile."""
    if "#" in code:
        raise Unfit
    return code.replace("\n", "; ")
