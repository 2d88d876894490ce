"""This module works out the value of each kind of expression in a kernel."""

import ast
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from autograd_lint.static.kernels import calls
from autograd_lint.static.kernels.conditions import (
    FALSE,
    TRUE,
    ArgumentTest,
    KernelCondition,
    KernelConstant,
    LaunchArgument,
    Relation,
    UnknownTest,
    all_of,
    any_of,
    can_hold,
    negate,
    tests_in,
)
from autograd_lint.static.kernels.indices import Bound, Index
from autograd_lint.static.kernels.state import KernelState
from autograd_lint.static.kernels.summary import Marker, UnboundLocal, varies
from autograd_lint.static.kernels.values import ARGUMENTS, UNKNOWN, KernelValue, added, as_condition, computed, either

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
_NONLINEAR = frozenset([Marker.NONLINEAR])


def evaluate(state: KernelState, node: ast.expr) -> KernelValue:
    return _BY_TYPE.get(type(node), _other)(state, node)


def _other(state: KernelState, node: ast.AST) -> KernelValue:
    parts = ast.iter_child_nodes(node)
    return computed([evaluate(state, part) if isinstance(part, ast.expr) else _other(state, part) for part in parts])


def _constant(state: KernelState, node: ast.Constant) -> KernelValue:
    return KernelValue(
        exact=KernelConstant(node.value), known_index=Index.constant(node.value) if type(node.value) is int else None
    )


def _name(state: KernelState, node: ast.Name) -> KernelValue:
    value = state.frame.variables.get(node.id, UNKNOWN)
    if value.unbound is None:
        return value
    missing, bound = value.unbound
    when = all_of((missing, *state.guard))
    # Tests of a size or a mode often cover all that can occur.
    is_about_switches = all(
        isinstance(test, ArgumentTest) and test.right == KernelConstant(None) for test in tests_in(missing)
    )
    if is_about_switches and negate(missing) not in state.guard and can_hold(when):
        state.unbound.append(UnboundLocal(node.id, state.line(node), bound, when))
    return replace(value, unbound=None)


def _attribute(state: KernelState, node: ast.Attribute) -> KernelValue:
    owner = evaluate(state, node.value)
    if owner is UNKNOWN or node.attr in ("dtype", "type", "shape"):
        return UNKNOWN
    # `.value` unwraps a constexpr.
    return owner if node.attr == "value" else KernelValue(owner.sources)


def _subscript(state: KernelState, node: ast.Subscript) -> KernelValue:
    owner = evaluate(state, node.value)
    match node.slice:
        case ast.Constant(value=int() as index) if owner.items and index < len(owner.items):
            return owner.items[index]
        case ast.Constant(value=str() as name) if owner is ARGUMENTS:
            return state.callers[0].variables.get(name, UNKNOWN)
        case ast.Tuple() | ast.Slice() | ast.Constant(value=None):
            return owner
    return computed((owner, evaluate(state, node.slice)))


def binary(left: KernelValue, sign: ast.operator, right: KernelValue) -> KernelValue:
    kind = type(sign)
    if kind is ast.Add or kind is ast.Sub:
        return added(left, right, 1 if kind is ast.Add else -1)
    if kind is ast.Mult:
        return KernelValue(left.sources | right.sources, known_index=left.index.times(right.index))
    result = KernelValue(left.sources.union(right.sources, _NONLINEAR))
    result.known_index = result.index._replace(bits=max(left.index.bits, right.index.bits))
    if kind is ast.BitAnd:
        result.bounds = left.bounds + right.bounds
    if (kind is ast.BitAnd or kind is ast.BitOr) and (left.exact or right.exact):
        combine = all_of if kind is ast.BitAnd else any_of
        # Between numbers these are no tests.
        if not isinstance(left.exact, KernelConstant) and not isinstance(right.exact, KernelConstant):
            result.exact = combine((as_condition(left), as_condition(right)))
    return result


def _unary(state: KernelState, node: ast.UnaryOp) -> KernelValue:
    operand = evaluate(state, node.operand)
    if isinstance(node.op, ast.Not):
        return KernelValue(operand.sources, exact=negate(as_condition(operand)))
    return KernelValue(operand.sources)


def _under(state: KernelState, flag: KernelCondition, node: ast.expr) -> KernelValue:
    outer, state.guard = state.guard, (*state.guard, flag)
    value = UNKNOWN if flag is FALSE else evaluate(state, node)
    state.guard = outer
    return value


def _boolean(state: KernelState, node: ast.BoolOp) -> KernelValue:
    is_and = isinstance(node.op, ast.And)
    operands: list[KernelValue] = []
    goes_on: list[KernelCondition] = []
    for part in node.values:
        operands.append(_under(state, all_of(goes_on), part))
        flag = as_condition(operands[-1])
        goes_on.append(flag if is_and else negate(flag))
    return KernelValue(computed(operands).sources, exact=all_of(goes_on) if is_and else negate(all_of(goes_on)))


def _conditional(state: KernelState, node: ast.IfExp) -> KernelValue:
    test = evaluate(state, node.test)
    flag = as_condition(test)
    return either(test, _under(state, flag, node.body), _under(state, negate(flag), node.orelse))


def _comparison(state: KernelState, node: ast.Compare) -> KernelValue:
    operands = [evaluate(state, part) for part in (node.left, *node.comparators)]
    form = _COMPARISONS.get(type(node.ops[0])) if len(operands) == 2 else None
    if form is None:
        return computed(operands)
    relation, swapped, holds = form
    left, right = operands[::-1] if swapped else operands
    if (
        relation == "equal"
        and right.exact == KernelConstant(None)
        and len(left.pointers) == 1
        and left.pointers[0][0] is TRUE
    ):
        # A pointer that has been moved is None just if the parameter is.
        name = left.pointers[0][1]
        return KernelValue(frozenset([name]), exact=ArgumentTest(relation, LaunchArgument(name), holds=holds))
    result = computed(operands)
    if relation == "less" and holds and Marker.LANE in left.sources and isinstance(right.exact, LaunchArgument):
        result.bounds = (Bound(left.index, right.exact.name),)
    if isinstance(left.exact, KernelConstant) and isinstance(right.exact, KernelConstant) and relation == "equal":
        result.exact = KernelConstant((left.exact == right.exact) == holds)
    elif isinstance(left.exact, LaunchArgument | KernelConstant) and isinstance(
        right.exact, LaunchArgument | KernelConstant
    ):
        result.exact = ArgumentTest(relation, left.exact, right.exact, holds)
    elif not varies(result.sources):
        result.exact = UnknownTest((left, relation, right), holds)
    return result


def _sequence(state: KernelState, node: ast.Tuple | ast.List) -> KernelValue:
    items = tuple([evaluate(state, item) for item in node.elts])
    result = computed(items)
    if not any(isinstance(item, ast.Starred) for item in node.elts):
        result.items = items
    return result


_BY_TYPE: dict[type, Callable[[KernelState, Any], KernelValue]] = {
    ast.Name: _name,
    ast.Constant: _constant,
    ast.Attribute: _attribute,
    ast.Subscript: _subscript,
    ast.BinOp: lambda state, node: binary(evaluate(state, node.left), node.op, evaluate(state, node.right)),
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.IfExp: _conditional,
    ast.Compare: _comparison,
    ast.Call: calls.call,
    ast.Tuple: _sequence,
    ast.List: _sequence,
}
