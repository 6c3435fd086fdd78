"""From a traced graph to lines of the config language."""

import contextlib
import inspect
import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from .spelling import NAMESPACES, is_name, numbered, spell_function, spell_path, spell_value
from .tracer import AUGMENTED, check, set_member, unpack

ATOM, SIGN, COMPARISON = 10, 7, 1
BINARY = {
    "pow": ("**", 8), "mul": ("*", 6), "truediv": ("/", 6), "floordiv": ("//", 6), "mod": ("%", 6),
    "matmul": ("@", 6), "add": ("+", 5), "sub": ("-", 5), "and": ("&", 4), "xor": ("^", 3), "or": ("|", 2),
    "eq": ("==", 1), "ne": ("!=", 1), "lt": ("<", 1), "le": ("<=", 1), "gt": (">", 1), "ge": (">=", 1),
}  # fmt: skip
UNARY = {"neg": ("-", SIGN), "pos": ("+", SIGN), "invert": ("~", SIGN), "not": ("not ", 0)}
RESERVED = {"self", "device", "nn", "len", "int", "float", "min", "max", "abs", "getattr", *NAMESPACES}
LONGEST_INLINED = 70


@dataclass(frozen=True)
class Code:
    text: str
    precedence: int = ATOM

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def operator_name(node: fx.Node) -> str:
    """Such as "add" for `operator.add`, and nothing for a function that is no operator."""
    target: Any = node.target
    return str(target.__name__).rstrip("_") if getattr(target, "__module__", "") == "_operator" else ""


def operands_of(node: fx.Node) -> list[fx.Node]:
    """With repeats, in the order in which Python evaluates the line."""
    found: list[fx.Node] = []
    args = (node.args[2], *node.args[:2]) if node.target in (operator.setitem, set_member) else node.args
    fx.node.map_arg((args, node.kwargs), found.append)
    return found


def is_unpacked(node: fx.Node) -> bool:
    return bool(node.args) and getattr(node.args[0], "target", None) is unpack


def drop_unused_reads(graph: fx.Graph) -> None:
    for node in list(graph.nodes)[::-1]:
        is_size = node.op == "call_method" and node.target in ("size", "dim")
        if (is_size or node.target in (getattr, operator.getitem)) and not node.users and not is_unpacked(node):
            graph.erase_node(node)


def keywords_that_matter(node: fx.Node) -> dict[str, Any]:
    """PyTorch's Python functions pass every default on. `training` stays, to tell the two modes apart."""
    target: Any = node.target
    defaults = dict.fromkeys(("dtype", "device"))
    with contextlib.suppress(TypeError, ValueError):
        defaults |= {name: p.default for name, p in inspect.signature(target).parameters.items()}
    return {
        name: value
        for name, value in node.kwargs.items()
        if name == "training" or name not in defaults or repr(value) != repr(defaults[name])
    }


class LineWriter:
    """A value that the user did not name, and that the next line uses once, is written inside that line."""

    def __init__(self, graph: fx.Graph, module: nn.Module, inputs: list[str]) -> None:
        self.module, self.lines = module, list[str]()
        drop_unused_reads(graph)
        self._nodes = list(graph.nodes)
        self._last_use = {used: index for index, node in enumerate(self._nodes) for used in operands_of(node)}
        self._written = {node.args[0] for node in self._nodes if node.target is setattr}
        self._code: dict[fx.Node, Code] = {}
        self._waiting: list[fx.Node] = []
        self._busy_until = dict.fromkeys(RESERVED - set(inputs), len(self._nodes))
        for index, node in enumerate(self._nodes):
            self._index = index
            self._visit(node)

    def _spell(self, value: Any) -> Code:
        if isinstance(value, fx.Node):
            return self._code[value]
        text = spell_value(value, self._spell_inner)
        return Code(text, SIGN if text.startswith("-") else ATOM)

    def _spell_inner(self, value: Any) -> str:
        return self._code[value].text if isinstance(value, fx.Node) else spell_value(value)

    def _spell_index(self, index: Any) -> str:
        if isinstance(index, tuple) and len(index) > 1:
            return ", ".join(map(self._spell_index, index))
        if isinstance(index, slice):
            parts = (index.start, index.stop, index.step)[: 2 if index.step is None else 3]
            return ":".join("" if part is None else self._spell(part).text for part in parts)
        return self._spell_index(index[0]) + "," if isinstance(index, tuple) and index else self._spell(index).text

    def _spell_call(self, callee: str, args: Any, kwargs: dict[str, Any]) -> Code:
        keywords = [f"{name}={self._spell(value).text}" for name, value in kwargs.items()]
        return Code(f"{callee}({', '.join([self._spell(value).text for value in args] + keywords)})")

    def _expression(self, node: fx.Node) -> Code:
        name, args, target = operator_name(node), node.args, str(node.target)
        if node.op == "get_attr":
            return Code(spell_path(self.module, target))
        if node.op == "call_module":
            return self._spell_call(spell_path(self.module, target), args, node.kwargs)
        if node.op == "call_method":
            return self._spell_call(f"{self._spell(args[0]).at_least(ATOM)}.{target}", args[1:], node.kwargs)
        if node.target is getattr:
            return Code(f"{self._spell(args[0]).at_least(ATOM)}.{args[1]}")
        if name in ("getitem", "setitem"):
            return Code(f"{self._spell(args[0]).at_least(ATOM)}[{self._spell_index(args[1])}]")
        if name in UNARY:
            sign, precedence = UNARY[name]
            return Code(sign + self._spell(args[0]).at_least(precedence), precedence)
        if name in BINARY:
            sign, precedence = BINARY[name]
            left = self._spell(args[0]).at_least(precedence + (name == "pow" or precedence == COMPARISON))
            return Code(f"{left} {sign} {self._spell(args[1]).at_least(precedence + 1)}", precedence)
        return self._spell_call(spell_function(node.target), args, keywords_that_matter(node))

    def _variable_for(self, node: fx.Node, name: str, free_by: int | None = None) -> str:
        """The name if its last value is no longer needed, and otherwise the name with a number."""
        candidates = numbered(name if is_name(name) else "value", "")
        free = next(
            n for n in candidates if self._busy_until.get(n, -1) <= (self._index if free_by is None else free_by)
        )
        self._hold(node, free)
        return free

    def _hold(self, node: fx.Node, variable: str) -> None:
        self._busy_until[variable] = self._last_use.get(node, self._index)
        self._code[node] = Code(variable)

    def _add(self, node: fx.Node, line: str) -> None:
        self.lines.append(line if node.meta["grad"] else f"with torch.no_grad(): {line}")

    def _flush(self) -> None:
        """Gives lines of their own to the values that are waiting."""
        for node in self._waiting:
            text = self._code[node].text
            # A name that is free just now may still be read by a later one of them.
            self._add(node, f"{self._variable_for(node, 'value', free_by=self._nodes.index(node))} = {text}")
        self._waiting.clear()

    def _statement(self, node: fx.Node) -> str:
        name, args = operator_name(node), node.args
        if node.op == "output":
            text = self._spell(args[0]).text
            return f"return {text[1:-1] if isinstance(args[0], tuple) and args[0] else text}"
        if node.target is check:
            return f"assert {self._spell(args[0]).text}" + (f", {args[1]!r}" if args[1] else "")
        if node.target is unpack:
            value = self._spell(args[0]).text
            names = [
                self._variable_for(item, item.meta.get("name", "item")) if item.users else "_" for item in node.users
            ]
            return f"{', '.join(names)}{',' if len(names) == 1 else ''} = {value}"
        if node.target is setattr:
            return f"{spell_path(self.module, str(args[0]))} = {self._spell(args[1]).text}"
        if node.target is set_member:
            return f"{self._spell(args[0]).at_least(ATOM)}.{args[1]} = {self._spell(args[2]).text}"
        if name == "setitem":
            return f"{self._expression(node).text} = {self._spell(args[2]).text}"
        if name in AUGMENTED:
            return self._augmented(node, f"{BINARY[name[1:]][0]}=")
        text = self._expression(node).text
        return f"{self._variable_for(node, node.meta.get('name', 'out'))} = {text}" if node.users else text

    def _augmented(self, node: fx.Node, sign: str) -> str:
        target, operand = (self._spell(value).text for value in node.args)
        if is_name(target) and self._busy_until[target] <= self._index:
            self._hold(node, target)
            return f"{target} {sign} {operand}"
        # The old value is needed later. If it is a number and no tensor, it must stay as it is.
        variable = self._variable_for(node, "updated", free_by=self._index - 1)
        self._add(node, f"{variable} = {target}")
        return f"{variable} {sign} {operand}"

    def _can_wait(self, node: fx.Node) -> bool:
        is_statement = node.op == "output" or node.target in (check, unpack, setattr, set_member, operator.setitem)
        if is_statement or operator_name(node) in AUGMENTED or "name" in node.meta:
            return False
        is_used_once = len(node.users) == 1 and operands_of(next(iter(node.users))).count(node) == 1
        return is_used_once and len(self._expression(node).text) <= LONGEST_INLINED

    def _take_waiting(self, node: fx.Node) -> None:
        """Only the last to wait can go into this node's line, or the order of evaluation would change."""
        wanted = [operand for operand in operands_of(node) if operand in self._waiting]
        first = len(self._waiting) - len(wanted)
        if self._waiting[first:] == wanted and all(other.meta["grad"] == node.meta["grad"] for other in wanted):
            del self._waiting[first:]
        else:
            self._flush()

    def _visit(self, node: fx.Node) -> None:
        if node.op == "placeholder":
            self._hold(node, str(node.target))
        elif node.op == "get_attr" and node.target not in self._written:
            self._code[node] = self._expression(node)
        elif not is_unpacked(node):
            self._take_waiting(node)
            if self._can_wait(node):
                self._code[node] = self._expression(node)
                self._waiting.append(node)
            else:
                self._flush()
                self._add(node, self._statement(node))


def tensor_members(graph: fx.Graph) -> set[str]:
    names = {str(node.target) for node in graph.nodes if node.op == "call_method"}
    names |= {str(node.args[1]) for node in graph.nodes if node.target is getattr}
    return {name for name in names if hasattr(torch.Tensor, name)}
