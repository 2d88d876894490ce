"""The value of each kind of expression in a kernel."""

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from autograd_lint.static.kernels import calls
from autograd_lint.static.kernels.flags import (
    FALSE,
    TRUE,
    Fixed,
    Flag,
    Given,
    Relation,
    Test,
    Unreadable,
    all_of,
    any_of,
    can_hold,
    negate,
    tests_in,
)
from autograd_lint.static.kernels.indices import Bound, Index
from autograd_lint.static.kernels.summary import Step, UnboundLocal, varies
from autograd_lint.static.kernels.values import ARGUMENTS, UNKNOWN, Value, added, as_flag, computed, either
from autograd_lint.static.kernels.walk import Walk

# The relation, whether the sides change places, and whether it is meant to hold.
_COMPARISONS: dict[type, tuple[Relation, bool, bool]] = {
    ast.Is: ("equal", False, True),
    ast.Eq: ("equal", False, True),
    ast.IsNot: ("equal", False, False),
    ast.NotEq: ("equal", False, False),
    ast.Lt: ("less", False, True),
    ast.Gt: ("less", True, True),
    ast.GtE: ("less", False, False),
    ast.LtE: ("less", True, False),
}
_UNEVEN = frozenset([Step.UNEVEN])


def evaluate(walk: Walk, node: ast.expr) -> Value:
    return _BY_TYPE.get(type(node), _other)(walk, node)


def _other(walk: Walk, node: ast.AST) -> Value:
    parts = ast.iter_child_nodes(node)
    return computed([evaluate(walk, part) if isinstance(part, ast.expr) else _other(walk, part) for part in parts])


def _constant(walk: Walk, node: ast.Constant) -> Value:
    return Value(exact=Fixed(node.value), known_index=Index.constant(node.value) if type(node.value) is int else None)


def _name(walk: Walk, node: ast.Name) -> Value:
    value = walk.frame.variables.get(node.id, UNKNOWN)
    if value.unbound is None:
        return value
    missing, bound = value.unbound
    when = all_of((missing, *walk.guard))
    # Tests of a size or a mode often cover all that can occur.
    is_about_switches = all(isinstance(test, Test) and test.right == Fixed(None) for test in tests_in(missing))
    if is_about_switches and negate(missing) not in walk.guard and can_hold(when):
        walk.unbound.append(UnboundLocal(node.id, walk.line(node), bound, when))
    return replace(value, unbound=None)


def _attribute(walk: Walk, node: ast.Attribute) -> Value:
    owner = evaluate(walk, node.value)
    if owner is UNKNOWN or node.attr in ("dtype", "type", "shape"):
        return UNKNOWN
    # `.value` unwraps a constexpr.
    return owner if node.attr == "value" else Value(owner.sources)


def _subscript(walk: Walk, node: ast.Subscript) -> Value:
    owner = evaluate(walk, node.value)
    match node.slice:
        case ast.Constant(value=int() as index) if owner.items and index < len(owner.items):
            return owner.items[index]
        case ast.Constant(value=str() as name) if owner is ARGUMENTS:
            return walk.callers[0].variables.get(name, UNKNOWN)
        case ast.Tuple() | ast.Slice() | ast.Constant(value=None):
            return owner
    return computed((owner, evaluate(walk, node.slice)))


def binary(left: Value, sign: ast.operator, right: Value) -> Value:
    kind = type(sign)
    if kind is ast.Add or kind is ast.Sub:
        return added(left, right, 1 if kind is ast.Add else -1)
    if kind is ast.Mult:
        return Value(left.sources | right.sources, known_index=left.index.times(right.index))
    result = Value(left.sources.union(right.sources, _UNEVEN))
    result.known_index = result.index._replace(bits=max(left.index.bits, right.index.bits))
    if kind is ast.BitAnd:
        result.bounds = left.bounds + right.bounds
    if (kind is ast.BitAnd or kind is ast.BitOr) and (left.exact or right.exact):
        combine = all_of if kind is ast.BitAnd else any_of
        # Between numbers these are no tests.
        if not isinstance(left.exact, Fixed) and not isinstance(right.exact, Fixed):
            result.exact = combine((as_flag(left), as_flag(right)))
    return result


def _unary(walk: Walk, node: ast.UnaryOp) -> Value:
    operand = evaluate(walk, node.operand)
    if isinstance(node.op, ast.Not):
        return Value(operand.sources, exact=negate(as_flag(operand)))
    return Value(operand.sources)


def _under(walk: Walk, flag: Flag, node: ast.expr) -> Value:
    outer, walk.guard = walk.guard, (*walk.guard, flag)
    value = UNKNOWN if flag is FALSE else evaluate(walk, node)
    walk.guard = outer
    return value


def _boolean(walk: Walk, node: ast.BoolOp) -> Value:
    is_and = isinstance(node.op, ast.And)
    operands: list[Value] = []
    goes_on: list[Flag] = []
    for part in node.values:
        operands.append(_under(walk, all_of(goes_on), part))
        flag = as_flag(operands[-1])
        goes_on.append(flag if is_and else negate(flag))
    return Value(computed(operands).sources, exact=all_of(goes_on) if is_and else negate(all_of(goes_on)))


def _conditional(walk: Walk, node: ast.IfExp) -> Value:
    test = evaluate(walk, node.test)
    flag = as_flag(test)
    return either(test, _under(walk, flag, node.body), _under(walk, negate(flag), node.orelse))


def _comparison(walk: Walk, node: ast.Compare) -> Value:
    operands = [evaluate(walk, part) for part in (node.left, *node.comparators)]
    form = _COMPARISONS.get(type(node.ops[0])) if len(operands) == 2 else None
    if form is None:
        return computed(operands)
    relation, swapped, holds = form
    left, right = operands[::-1] if swapped else operands
    if relation == "equal" and right.exact == Fixed(None) and len(left.pointers) == 1 and left.pointers[0][0] is TRUE:
        # A pointer that has been moved is None just if the parameter is.
        name = left.pointers[0][1]
        return Value(frozenset([name]), exact=Test(relation, Given(name), holds=holds))
    result = computed(operands)
    if relation == "less" and holds and Step.LANE in left.sources and isinstance(right.exact, Given):
        result.bounds = (Bound(left.index, right.exact.name),)
    if isinstance(left.exact, Fixed) and isinstance(right.exact, Fixed) and relation == "equal":
        result.exact = Fixed((left.exact == right.exact) == holds)
    elif isinstance(left.exact, Given | Fixed) and isinstance(right.exact, Given | Fixed):
        result.exact = Test(relation, left.exact, right.exact, holds)
    elif not varies(result.sources):
        result.exact = Unreadable((left, relation, right), holds)
    return result


def _sequence(walk: Walk, node: ast.Tuple | ast.List) -> Value:
    items = tuple([evaluate(walk, item) for item in node.elts])
    result = computed(items)
    if not any(isinstance(item, ast.Starred) for item in node.elts):
        result.items = items
    return result


_BY_TYPE: dict[type, Callable[[Walk, Any], Value]] = {
    ast.Name: _name,
    ast.Constant: _constant,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.BinOp: lambda walk, node: binary(evaluate(walk, node.left), node.op, evaluate(walk, node.right)),
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Compare: _comparison,
    ast.Call: calls.call,
    ast.Tuple: _sequence,
    ast.List: _sequence,
}
