"""Formulas that overflow as written, and the functions that compute the same without doing so."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from .bindings import bindings, fresh_name, local_value
from .calls import leave_operand
from .edit import Edit
from .fault import Fault
from .flow import values
from .operation import Operation
from .source import quote, text
from .syntax import (
    PRIMARIES,
    enclosed_text,
    holds,
    is_call,
    key_of,
    last_name,
    need,
    number_in,
    only,
    operand_text,
    reads,
    scope_of,
    statement_of,
    uses_in,
)

F = "torch.nn.functional"


class Term(Operation):
    """An op of a formula, which may be spread over several lines."""

    def __init__(self, node: ast.expr | None) -> None:
        node = local_value(node) if node else None
        made = values(node.func) if isinstance(node, ast.Call) else []
        self.layer = made[0] if len(made) == 1 and is_call(made[0], "Softmax", "Sigmoid") else None
        super().__init__(node, is_layer=self.layer is not None)
        self.name = last_name(self.layer).lower() or self.name

    def __getitem__(self, place: int) -> Term:
        return Term(self.operand(place))

    def besides_one(self) -> Term:
        """For `1 + x` or `x + 1`, that `x`."""
        ones = [number_in(each) == 1 for each in self.operands]
        return self[ones.index(False)] if self.name == "add" and sorted(ones) == [False, True] else Term(None)

    def is_diagonal(self) -> bool:
        """The main one, which takes no further argument."""
        return self.name in ("diag", "diagonal") and len(self.operands) == 1 and not getattr(self.node, "keywords", ())

    def axes(self) -> str:
        """Its arguments for them, to be passed on."""
        operation = Operation(self.layer) if self.layer else self
        dim, keep = operation.argument("dim") or operation.argument("axis"), operation.argument("keepdim")
        return f"dim={text(dim)}" + (f", keepdim={text(keep)}" if keep else "") if dim else ""


class Form(NamedTuple):
    """`code` has {0}, {1} for the inputs of `terms`."""

    code: str
    terms: list[Term]


def logsumexp(total: Term, place: int) -> str:
    return (
        f"torch.logsumexp({{{place}}}, {total.axes()})"
        if total.axes()
        else f"torch.logsumexp({{{place}}}.flatten(), 0)"
    )


def form_of_log(inner: Term) -> Form | None:
    if inner.name == "softmax":
        return Form(f"{F}.log_softmax({{0}}, {inner.axes() or 'dim=-1'})", [inner])
    if inner.name == "sigmoid":
        return Form(f"{F}.logsigmoid({{0}})", [inner])
    if inner.name == "sub" and number_in(inner.operand(0)) == 1 and inner[1].name == "sigmoid":
        return Form(f"{F}.logsigmoid(-{{0}})", [inner[1]])
    if inner.besides_one().name == "exp":
        return Form(f"{F}.softplus({{0}})", [inner.besides_one()])
    if inner.name == "sum" and inner[0].name == "exp":
        return Form(logsumexp(inner, 0), [inner[0]])
    if inner.name == "div" and inner[1].name == "sum" and inner[1][0].name == "exp":
        top, picking = (inner[0][0], f".{inner[0].name}()") if inner[0].is_diagonal() else (inner[0], "")
        if top.name == "exp":
            return Form(f"{{0}}{picking} - {logsumexp(inner[1], 1)}", [top, inner[1][0]])
    if inner.name == "div" and (sigmoid := form_of_quotient(inner[0], inner[1])) and "sigmoid" in sigmoid.code:
        return Form(sigmoid.code.replace("torch.sigmoid", f"{F}.logsigmoid"), sigmoid.terms)
    return None


def form_of_quotient(top: Term, bottom: Term) -> Form | None:
    def is_top(other: Term) -> bool:
        return top.name == other.name == "exp" and ast.dump(need(top.node)) == ast.dump(need(other.node))

    if bottom.name == "sum" and bottom.axes() and is_top(bottom[0]):
        return Form(f"torch.softmax({{0}}, {bottom.axes().partition(', keepdim')[0]})", [top])
    if is_top(bottom.besides_one()):
        return Form("torch.sigmoid({0})", [top])
    if number_in(top.node) == 1 and bottom.besides_one().name == "exp":
        return Form("torch.sigmoid(-{0})", [bottom.besides_one()])
    return None


def form_of(node: ast.expr) -> Form | None:
    outer = Term(node)
    if outer.name == "log":
        return form_of_log(outer[0])
    if outer.name == "log1p" and outer[0].name == "exp":
        return Form(f"{F}.softplus({{0}})", [outer[0]])
    if (
        outer.name == "log1p"
        and isinstance(minus := outer[0].node, ast.UnaryOp)
        and Term(minus.operand).name == "sigmoid"
    ):
        return Form(f"{F}.logsigmoid(-{{0}})", [Term(minus.operand)])
    return form_of_quotient(outer[0], outer[1]) if outer.name == "div" else None


class Rewriter:
    def __init__(self, formulas: dict[ast.expr, Form]) -> None:
        first = next(iter(formulas))
        self.edit = Edit(f"compute {quote(first)} with a function that stays within the range of floats")
        self.formulas, self.named = formulas, dict[ast.expr, str]()
        for formula, (code, terms) in formulas.items():
            inputs = [self.input_of(term, formula) for term in terms]
            self.edit.replace(formula, self.edit.spell(code, formula).format(*inputs).replace("(--", "("))
        for statement in {statement_of(need(term.node)) for form in formulas.values() for term in form.terms}:
            if self.is_left_unused(statement):
                self.edit.remove(statement)

    def input_of(self, term: Term, formula: ast.expr) -> str:
        """One that is computed in an earlier line, or overwritten since, gets a name there."""
        given = need(term.operand(0))
        is_call_free = not any(isinstance(part, ast.Call) for part in ast.walk(given))
        is_unchanged = all(bindings(key, given) == bindings(key, formula) for key in reads(given))
        if holds(formula, given) or (is_call_free and is_unchanged):
            is_negated = (
                isinstance(given, ast.UnaryOp)
                and isinstance(given.op, ast.USub)
                and isinstance(given.operand, PRIMARIES)
            )
            return text(given) if is_negated else operand_text(given)
        if given not in self.named:
            self.named[given] = name = fresh_name("scores" + "_" * len(self.named), given)
            self.edit.insert_before(statement_of(given), f"{name} = {enclosed_text(given)}")
            if not self.is_left_unused(statement_of(given)):
                self.edit.replace(given, name)
        return self.named[given]

    def is_left_unused(self, statement: ast.stmt) -> bool:
        if not isinstance(statement, ast.Assign) or [type(each) for each in statement.targets] != [ast.Name]:
            return False
        target = statement.targets[0]
        uses = [use for use in uses_in(scope_of(statement), key_of(target)) if target in bindings(key_of(target), use)]
        is_rewritten = any(holds(statement, formula) for formula in self.formulas)
        return not is_rewritten and all(any(holds(formula, use) for formula in self.formulas) for use in uses)


def softmaxes_behind(node: ast.AST) -> Iterator[ast.Call | None]:
    """For each way to the value, the call or the layer that makes it if that is a softmax."""
    for value in values(node):
        made = values(value.func)[0] if isinstance(value, ast.Call) else None
        last = made.args[-1] if isinstance(made, ast.Call) and is_call(made, "Sequential") and made.args else made
        softmax = last if is_call(last, "Softmax") else value if is_call(value, "softmax") else None
        yield softmax if isinstance(softmax, ast.Call) else None


def move_log_to_softmax(fault: Fault) -> Iterator[Edit]:
    """The model ends in the softmax, and its caller takes the logarithm."""
    log = fault.cause.operation
    given = need(log.operand(0) if log.name == "log" else None)
    softmax = need(only(softmaxes_behind(given)))
    edit = Edit("have the model give log_softmax; whatever else calls it then gets logarithms too")
    edit.rename(softmax, "LogSoftmax" if is_call(softmax, "Softmax") else "log_softmax")
    for use in uses_in(scope_of(given), key_of(given)) if key_of(given) else ():
        if use is not given and bindings(key_of(use), use) == bindings(key_of(given), given):
            edit.append(use, ".exp()")
    yield leave_operand(edit, fault.cause.node, given)


def use_stable_form(fault: Fault) -> Iterator[Edit]:
    cause = fault.cause.node
    candidates = (part for part in ast.walk(scope_of(cause)) if isinstance(part, (ast.Call, ast.BinOp)))
    forms: dict[ast.expr, Form] = {
        part: form for part in candidates if scope_of(part) is scope_of(cause) and (form := form_of(part))
    }
    own = [
        form
        for part, form in forms.items()
        if holds(part, cause) or cause in (term.node for term in form.terms) or Term(part)[0].node is cause
    ]
    # Its twin, such as log(1 - p) beside log(p), would be the next finding.
    terms = {ast.dump(need(term.node)) for form in own for term in form.terms}
    chosen = {part: form for part, form in forms.items() if terms & {ast.dump(need(term.node)) for term in form.terms}}
    outermost = {
        part: form
        for part, form in chosen.items()
        if not any(holds(other, part) for other in chosen if other is not part)
    }
    if outermost:
        yield Rewriter(outermost).edit
    else:
        yield from move_log_to_softmax(fault)
