"""How much of a calling function has to be read. libcst and the evaluator cost far more than this choice."""

import ast
import re
from dataclasses import dataclass

from autograd_lint.static.source.scopes import Scope

_BUILDER = re.compile(r"list|tuple|dict|copy|parameters|[A-Z]\w*")
_NUMBER = re.compile(r"\b(?:len|int|float)\(|\.(?:shape|size|ndim|dim|numel|item)\b")


@dataclass(frozen=True)
class Excerpt:
    """Statements of a function's own body."""

    # All that can have an effect on its uses of Functions.
    complete: list[ast.stmt]
    # Enough to miss nothing. What is left out could only rule a finding out, so a finding takes a second reading.
    quick: list[ast.stmt]


def whole(scope: Scope) -> Excerpt:
    return Excerpt(scope.node.body, scope.node.body)


def around(scope: Scope, calls: list[ast.Call], *, of_apply: bool) -> Excerpt:
    complete = [s for s in scope.node.body if s.lineno <= max(call.lineno for call in calls)]
    arguments = [argument for call in calls for argument in (*call.args, *(k.value for k in call.keywords))]
    if not of_apply or any(_depends_on_earlier_code(scope, argument) for argument in arguments):
        return Excerpt(complete, complete)
    return Excerpt(complete, [s for s in complete if any(s.lineno <= c.lineno <= (s.end_lineno or 0) for c in calls)])


def _depends_on_earlier_code(scope: Scope, argument: ast.expr) -> bool:
    """Whether an earlier statement can make it None or a number, or decide what it holds."""
    if not isinstance(argument, ast.Name):
        return not isinstance(argument, ast.Constant) and _may_be_known(argument)
    bindings = [binding for binding in scope.bindings.get(argument.id, ()) if binding.line != scope.line]
    if argument.id not in scope.parameters and any(_NUMBER.search(scope.module.lines[b.line - 1]) for b in bindings):
        return True
    return any(isinstance(binding.value, ast.expr) and _may_be_known(binding.value) for binding in bindings)


def _may_be_known(value: ast.expr) -> bool:
    match value:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            return _BUILDER.fullmatch(name) is not None
        case ast.IfExp():
            return _may_be_known(value.body) or _may_be_known(value.orelse)
        case ast.BinOp(op=ast.Add() | ast.Mult()):
            return any(isinstance(part, ast.Tuple | ast.List | ast.ListComp) for part in (value.left, value.right))
    return not isinstance(value, ast.Attribute | ast.Subscript | ast.BinOp | ast.UnaryOp | ast.Compare)
