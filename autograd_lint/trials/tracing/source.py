"""Reading the source of a function that has run: its statements, and the pairs of operands that it compares."""

import ast
import linecache
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_Definition = ast.FunctionDef | ast.AsyncFunctionDef
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# Functions of Python, torch and Triton that compare their arguments, and those that cut a range into blocks.
_BOUNDS = frozenset({"min", "max", "minimum", "maximum", "clamp", "clamp_", "clamp_min", "clamp_max", "clip"})
_BLOCKS = frozenset({"cdiv", "range", "static_range", "arange", "split", "divmod"})


class ComparisonKind(Enum):
    """What the code asks about two values."""

    EQUAL = auto()
    ORDER = auto()
    # The second is the length of a block, by which the first is divided.
    BLOCK = auto()
    # The second is a small number that is added to the first, as a rule to keep it from zero.
    EPSILON = auto()


class SourceComparison(NamedTuple):
    """Two operands whose relation can send a call down another path."""

    relation: ComparisonKind
    subject: ast.expr
    other: ast.expr
    # Whether it only decides if the call is refused.
    is_guard: bool


class Statement(NamedTuple):
    """A statement, without the blocks that are nested in it."""

    lines: range
    comparisons: tuple[SourceComparison, ...]
    # Whether a correct call can run it. A block that ends in `raise` is not there to be checked.
    is_checkable: bool
    # Whether it cuts a value off from the graph, as rounding does too.
    detaches: bool
    is_loop: bool


def statements_of(code: CodeType) -> tuple[Statement, ...]:
    """Return the statements of a function, or none for a lambda, a comprehension or code without source."""
    return (
        _functions_in("".join(linecache.getlines(code.co_filename))).get(code.co_firstlineno, {}).get(code.co_name, ())
    )


def function_around(path: str, line: int) -> ast.AST | None:
    """Return the innermost function that holds a line, or else the module."""
    tree = _parsed("".join(linecache.getlines(path)))
    around = [one for one in ast.walk(tree) if isinstance(one, _Definition) and line in _span(one)]
    return max(around, key=lambda one: one.lineno, default=tree)


def called_name(call: ast.Call) -> str:
    """Return the last part of the name that a call is made through."""
    return call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")


@lru_cache(maxsize=128)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


@lru_cache(maxsize=128)
def _functions_in(source: str) -> dict[int, dict[str, tuple[Statement, ...]]]:
    found: dict[int, dict[str, tuple[Statement, ...]]] = {}
    for node in ast.walk(_parsed(source)):
        if isinstance(node, _Definition):
            statements = tuple(_statements(node.body, is_checkable=True))
            # A kernel is interpreted without its decorators, and so begins at `def`.
            for line in (node.lineno, *(decorator.lineno for decorator in node.decorator_list)):
                found.setdefault(line, {})[node.name] = statements
    return found


def _span(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _refuses(block: list[ast.stmt]) -> bool:
    last = block[-1] if block else None
    is_false = isinstance(last, ast.Assert) and isinstance(last.test, ast.Constant) and not last.test.value
    return is_false or isinstance(last, ast.Raise)


def _statements(block: list[ast.stmt], *, is_checkable: bool) -> Iterator[Statement]:
    for node in block:
        is_declaration = isinstance(node, ast.AnnAssign) and node.value is None
        is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_text or is_declaration or isinstance(node, (*_SCOPES, ast.Pass, ast.Global, ast.Nonlocal)):
            continue
        blocks = [getattr(node, name, []) for name in ("body", "orelse", "finalbody")]
        blocks += [case.body for case in getattr(node, "cases", ())]
        header = [one for one in ast.iter_child_nodes(node) if isinstance(one, ast.expr | ast.withitem)]
        parts = [part for one in header for part in ast.walk(one)]
        is_guard = isinstance(node, ast.Assert) or (isinstance(node, ast.If) and _refuses(node.body))
        pairs = [pair for part in (node, *parts) for pair in _pairs(part)]
        names = {called_name(part) for part in parts if isinstance(part, ast.Call)}
        # Python's own `round` is for sizes.
        rounds = any(isinstance(part, ast.Attribute) and part.attr in ("round", "round_", "rint") for part in parts)
        last = max((getattr(part, "end_lineno", 0) for part in parts), default=0) if any(blocks) else node.end_lineno
        if header or not any(blocks):
            yield Statement(
                range(node.lineno, max(last or 0, node.lineno) + 1),
                tuple(SourceComparison(*pair, is_guard) for pair in pairs),
                is_checkable and not isinstance(node, ast.Raise | ast.Assert),
                rounds or not names.isdisjoint({"detach", "detach_", "no_grad"}),
                isinstance(node, ast.For | ast.While),
            )
        for inner in blocks:
            yield from _statements(inner, is_checkable=is_checkable and not _refuses(inner))
        for handler in getattr(node, "handlers", ()):
            yield from _statements(handler.body, is_checkable=False)


def _pairs(node: ast.AST) -> Iterator[tuple[ComparisonKind, ast.expr, ast.expr]]:
    if isinstance(node, ast.Compare):
        for left, operator, right in zip([node.left, *node.comparators], node.ops, node.comparators, strict=False):
            relation = (
                ComparisonKind.ORDER
                if isinstance(operator, ast.Lt | ast.LtE | ast.Gt | ast.GtE)
                else ComparisonKind.EQUAL
            )
            yield from ((relation, left, right), (relation, right, left))
    elif isinstance(node, ast.Subscript):
        # A table of choices.
        yield ComparisonKind.EQUAL, node.slice, ast.Call(ast.Attribute(node.value, "keys"), [], [])
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod | ast.FloorDiv):
        yield ComparisonKind.BLOCK, node.left, node.right
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        yield from ((ComparisonKind.EPSILON, node.left, node.right), (ComparisonKind.EPSILON, node.right, node.left))
    elif isinstance(node, ast.Match):
        patterns = (part for case in node.cases for part in ast.walk(case.pattern))
        yield from (
            (ComparisonKind.EQUAL, node.subject, one.value) for one in patterns if isinstance(one, ast.MatchValue)
        )
    elif isinstance(node, ast.Call):
        yield from _pairs_of_call(node)


def _pairs_of_call(call: ast.Call) -> Iterator[tuple[ComparisonKind, ast.expr, ast.expr]]:
    name, arguments = called_name(call), [*call.args, *(keyword.value for keyword in call.keywords)]
    receiver = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    if name == "get" and receiver and arguments:
        yield ComparisonKind.EQUAL, arguments[0], ast.Call(ast.Attribute(receiver[0], "keys"), [], [])
    # The argument of `x.max(1)` is a dimension.
    elif name in _BOUNDS and not (receiver and name in ("min", "max")):
        operands = [*receiver, *arguments]
        yield from ((ComparisonKind.ORDER, one, other) for one in operands for other in arguments if one is not other)
    elif name in _BLOCKS and len(arguments) >= (3 if name.endswith("range") and name != "arange" else 2):
        yield ComparisonKind.BLOCK, call.args[-2] if len(call.args) > 1 else arguments[0], (call.args or arguments)[-1]
