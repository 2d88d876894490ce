"""This module decides which helpers to inline for the shape of their result.

Inlining all would take most of a run's time.
"""

from enum import IntEnum

import libcst as cst

from autograd_lint.static.source.queries import ends_by_raising, returns_collection, returns_variable
from autograd_lint.static.source.scopes import Scope

_SHORT = 8


class ResultUse(IntEnum):
    """ResultUse says how much a caller's use of a result depends on that result's shape."""

    NONE = 0
    # The result is kept in one piece, so it matters whether that is a tuple.
    WHOLE = 1
    # The callee gets ctx or the saved tuple, or it decides how many gradients there are.
    FULL = 2


def calls_in_result(node: cst.BaseExpression) -> list[cst.Call]:
    """Return the calls whose results become the expression's value, or items of it."""
    match node:
        case cst.Call(func=cst.Name("tuple" | "list"), args=[only]):
            return calls_in_result(only.value)
        case cst.Call():
            return [node]
        case cst.Tuple() | cst.List():
            parts = [element.value for element in node.elements]
        case cst.IfExp():
            parts = [node.body, node.orelse]
        case cst.BinaryOperation(operator=cst.Add()):
            parts = [node.left, node.right]
        case _:
            return []
    return [call for part in parts for call in calls_in_result(part)]


def use_of_variable(scope: Scope, name: str) -> ResultUse:
    """Return how much the shape of a variable matters, by how the function's `return` statements mention it."""
    if returns_variable(scope, name):
        return ResultUse.FULL
    return ResultUse.WHOLE if name in scope.returned_names else ResultUse.NONE


def should_inline_for_result(helper: Scope, result_use: ResultUse) -> bool:
    """Return whether to inline a helper for the shape of its result. `inlining_policy` decides by its effects."""
    if result_use is ResultUse.FULL:
        return True
    if not helper.returns:
        return ends_by_raising(helper)
    return result_use is ResultUse.WHOLE and (len(helper.statements) <= _SHORT or returns_collection(helper))
