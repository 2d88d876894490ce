"""This module finds tests of torch's version that have the same outcome on every version that is supported."""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

_OLDEST = (2, 1)
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_VERSION = re.compile(r"torch\.__version__|\bTORCH_(?:VERSION|MAJOR)\b")


def settled_tests(tree: ast.Module) -> list[tuple[ast.expr, bool]]:
    names: dict[str, ast.expr | None] = {}
    tests = []
    waiting: list[ast.AST] = [tree]
    while waiting:
        node = waiting.pop()
        waiting += (child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr))
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]):
                names[name] = None if name in names else node.value
            case ast.If():
                tests.append(node.test)
    return [(test, outcome) for test in tests if (outcome := _outcome(test, names)) is not None]


def _outcome(test: ast.expr, names: dict[str, ast.expr | None]) -> bool | None:
    match test:
        case ast.Name(id=name) if isinstance(value := names.get(name), ast.Compare | ast.BoolOp | ast.Call):
            return _outcome(value, {**names, name: None})
        case ast.UnaryOp(op=ast.Not()):
            outcome = _outcome(test.operand, names)
            return None if outcome is None else not outcome
        case ast.BoolOp():
            decisive, outcomes = isinstance(test.op, ast.Or), {_outcome(part, names) for part in test.values}
            return decisive if decisive in outcomes else None if None in outcomes else not decisive
        case ast.Compare(ops=[sign], comparators=[right]) if type(sign) in _COMPARISONS and (bound := _numbers(right)):
            return _compared(test.left, _COMPARISONS[type(sign)], bound, names)
        case ast.Call(args=[left, right]) if bound := _numbers(right):
            words = re.split(r"[_.]", ast.unparse(test.func))
            signs = [sign for sign in _COMPARISONS.values() if sign.__name__ in words]
            return _compared(left, signs[0], bound, names) if len(signs) == 1 else None
    return None


def _compared(
    left: ast.expr, compare: Callable[[Any, Any], bool], bound: tuple[int, ...], names: dict[str, ast.expr | None]
) -> bool | None:
    values = [names.get(node.id) for node in ast.walk(left) if isinstance(node, ast.Name)]
    text = " ".join(ast.unparse(node) for node in (left, *values) if node)
    # A lone number may stand for the minor version.
    if not _VERSION.search(text) or (len(bound) == 1 and not re.search(r"\[0\]|(?i:major)", text)):
        return None
    oldest = (*_OLDEST, 0)[: len(bound)]
    outcomes = {compare(version, bound) for version in (oldest, max(oldest, bound), (999,))}
    return outcomes.pop() if len(outcomes) == 1 else None


def _numbers(node: ast.expr) -> tuple[int, ...]:
    """Return the numbers of a version such as `"1.13"`, `(1, 13)` or `parse("1.13")`."""
    match node:
        case ast.Call(args=[only]):
            return _numbers(only)
        case ast.Constant(value=int() as major):
            return (major,)
        case ast.Constant(value=str() as text) if found := re.match(r"\d+(?:\.\d+){1,2}", text):
            return tuple(map(int, found[0].split(".")))
        case ast.Tuple() | ast.List() if all(isinstance(item, ast.Constant) for item in node.elts):
            return tuple(number for item in node.elts for number in _numbers(item))[:3]
    return ()
