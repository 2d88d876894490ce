"""This module works out the effect of each kind of statement in a kernel.

All branches are walked, each under its tests.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace

from autograd_lint.static.kernels.conditions import (
    FALSE,
    TRUE,
    KernelCondition,
    all_of,
    any_of,
    negate,
    varying_sources,
)
from autograd_lint.static.kernels.expressions import binary, evaluate
from autograd_lint.static.kernels.state import KernelState
from autograd_lint.static.kernels.summary import EarlyReturn, Marker
from autograd_lint.static.kernels.values import UNKNOWN, KernelValue, added, as_condition, computed, either

_ITERATIONS = KernelValue(frozenset([Marker.ITERATION]))


def execute(state: KernelState, block: list[ast.stmt]) -> None:
    outer, state.blocks = state.block, state.blocks + 1
    state.block = state.blocks
    _statements(state, block)
    state.block = outer


def _statements(state: KernelState, block: list[ast.stmt]) -> None:
    for statement in block:
        if state.guard and state.guard[-1] is FALSE:
            return
        match statement:
            case ast.Assign():
                value = evaluate(state, statement.value)
                for target in statement.targets:
                    _assign(state, target, value)
            case ast.Expr():
                evaluate(state, statement.value)
            case ast.If():
                _branch(state, statement)
            case ast.AugAssign():
                left, right = evaluate(state, statement.target), evaluate(state, statement.value)
                _assign(state, statement.target, binary(left, statement.op, right))
            case ast.AnnAssign(value=ast.expr() as given):
                _assign(state, statement.target, evaluate(state, given))
            case ast.For() | ast.While():
                _loop(state, statement)
            case ast.Return():
                _return(state, statement)
            case ast.With():
                execute(state, statement.body)


def _assign(state: KernelState, target: ast.expr, value: KernelValue) -> None:
    if isinstance(target, ast.Name):
        state.frame.variables[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        known = value.items if value.items and len(value.items) == len(target.elts) else None
        for index, part in enumerate(target.elts):
            _assign(state, part, known[index] if known else KernelValue(value.sources))
    else:
        state.escape([value])


def _return(state: KernelState, node: ast.Return) -> None:
    when = all_of(state.guard)
    if node.value:
        state.frame.results.append((when, evaluate(state, node.value)))
    elif not state.callers and varying_sources(when):
        state.exits = (*state.exits, EarlyReturn(state.line(node), when))
    state.guard = (*state.guard, FALSE)


def _branch(state: KernelState, node: ast.If, *, chained: bool = False) -> None:
    test, frame = evaluate(state, node.test), state.frame
    flag, outer, before = as_condition(test), state.guard, frame.variables
    state.guard, frame.variables = (*outer, flag), dict(before)
    execute(state, node.body)
    first_goes_on, first = state.guard[len(outer) :], frame.variables
    state.guard, frame.variables = (*outer, negate(flag)), before
    match node.orelse:
        case [ast.If() as further] if further.col_offset == node.col_offset and flag is not TRUE:
            _branch(state, further, chained=True)
        case _:
            execute(state, node.orelse)
    second_goes_on, second = state.guard[len(outer) :], frame.variables
    unchanged = len(first_goes_on) == len(second_goes_on) == 1
    state.guard = outer if unchanged else (*outer, any_of((all_of(first_goes_on), all_of(second_goes_on))))
    if first_goes_on[-1] is FALSE or second_goes_on[-1] is FALSE:
        frame.variables = second if first_goes_on[-1] is FALSE else first
        return
    # A chain of tests without `else` usually covers all that can occur.
    may_skip = not varying_sources(flag) and not (chained and not node.orelse)
    for name, value in first.items():
        other = second.get(name)
        if other is None:
            second[name] = _set_only(state, value, flag, node) if may_skip else value
        elif other is not value:
            second[name] = either(test, value, other)
    if may_skip and node.orelse:
        for name in second.keys() - first.keys():
            second[name] = _set_only(state, second[name], negate(flag), node)


def _set_only(state: KernelState, value: KernelValue, flag: KernelCondition, node: ast.If) -> KernelValue:
    missing, line = value.unbound or (FALSE, state.line(node))
    return replace(value, unbound=(any_of((negate(flag), missing)), line))


def _loop(state: KernelState, node: ast.For | ast.While) -> None:
    variables, guard = state.frame.variables, state.guard
    markers = {name: object() for name in _assigned_in(node.body) if name in variables}
    for name, marker in markers.items():
        before = variables[name]
        variables[name] = replace(added(before, KernelValue(frozenset([marker]))), unbound=before.unbound)
    bounds = evaluate(state, node.iter if isinstance(node, ast.For) else node.test)
    iteration = computed((bounds, _ITERATIONS))
    if isinstance(node, ast.For):
        _assign(state, node.target, iteration)
    state.loops += 1
    execute(state, node.body)
    state.loops -= 1
    state.guard = guard
    for name, marker in markers.items():
        state.carried[marker] = state.frame.variables.get(name, UNKNOWN).sources | iteration.sources


def _assigned_in(block: list[ast.stmt]) -> Iterator[str]:
    for statement in block:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)):
                yield name
            case ast.Assign(targets=[ast.Tuple(elts=parts)]):
                yield from (part.id for part in parts if isinstance(part, ast.Name))
            case ast.If() | ast.For() | ast.While():
                yield from _assigned_in(statement.body + statement.orelse)
