"""The effect of each kind of statement in a kernel. All branches are walked, each under its tests."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from autograd_lint.static.kernels.expressions import binary, evaluate
from autograd_lint.static.kernels.flags import FALSE, TRUE, Flag, all_of, any_of, negate, varying_sources
from autograd_lint.static.kernels.summary import Exit, Step
from autograd_lint.static.kernels.values import UNKNOWN, Value, added, as_flag, computed, either
from autograd_lint.static.kernels.walk import Walk

_TURNS = Value(frozenset([Step.TURN]))


def execute(walk: Walk, block: list[ast.stmt]) -> None:
    outer, walk.blocks = walk.block, walk.blocks + 1
    walk.block = walk.blocks
    _statements(walk, block)
    walk.block = outer


def _statements(walk: Walk, block: list[ast.stmt]) -> None:
    for statement in block:
        if walk.guard and walk.guard[-1] is FALSE:
            return
        match statement:
            case ast.Assign():
                value = evaluate(walk, statement.value)
                for target in statement.targets:
                    _assign(walk, target, value)
            case ast.Expr():
                evaluate(walk, statement.value)
            case ast.If():
                _branch(walk, statement)
            case ast.AugAssign():
                left, right = evaluate(walk, statement.target), evaluate(walk, statement.value)
                _assign(walk, statement.target, binary(left, statement.op, right))
            case ast.AnnAssign(value=ast.expr() as given):
                _assign(walk, statement.target, evaluate(walk, given))
            case ast.For() | ast.While():
                _loop(walk, statement)
            case ast.Return():
                _return(walk, statement)
            case ast.With():
                execute(walk, statement.body)


def _assign(walk: Walk, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        walk.frame.variables[target.id] = value
    elif isinstance(target, ast.Tuple | ast.List):
        known = value.items if value.items and len(value.items) == len(target.elts) else None
        for index, part in enumerate(target.elts):
            _assign(walk, part, known[index] if known else Value(value.sources))
    else:
        walk.obscure([value])


def _return(walk: Walk, node: ast.Return) -> None:
    when = all_of(walk.guard)
    if node.value:
        walk.frame.results.append((when, evaluate(walk, node.value)))
    elif not walk.callers and varying_sources(when):
        walk.exits = (*walk.exits, Exit(walk.line(node), when))
    walk.guard = (*walk.guard, FALSE)


def _branch(walk: Walk, node: ast.If, *, chained: bool = False) -> None:
    test, frame = evaluate(walk, node.test), walk.frame
    flag, outer, before = as_flag(test), walk.guard, frame.variables
    walk.guard, frame.variables = (*outer, flag), dict(before)
    execute(walk, node.body)
    first_goes_on, first = walk.guard[len(outer) :], frame.variables
    walk.guard, frame.variables = (*outer, negate(flag)), before
    match node.orelse:
        case [ast.If() as further] if further.col_offset == node.col_offset and flag is not TRUE:
            _branch(walk, further, chained=True)
        case _:
            execute(walk, node.orelse)
    second_goes_on, second = walk.guard[len(outer) :], frame.variables
    unchanged = len(first_goes_on) == len(second_goes_on) == 1
    walk.guard = outer if unchanged else (*outer, any_of((all_of(first_goes_on), all_of(second_goes_on))))
    if first_goes_on[-1] is FALSE or second_goes_on[-1] is FALSE:
        frame.variables = second if first_goes_on[-1] is FALSE else first
        return
    # A chain of tests without `else` usually covers all that can occur.
    may_skip = not varying_sources(flag) and not (chained and not node.orelse)
    for name, value in first.items():
        other = second.get(name)
        if other is None:
            second[name] = _set_only(walk, value, flag, node) if may_skip else value
        elif other is not value:
            second[name] = either(test, value, other)
    if may_skip and node.orelse:
        for name in second.keys() - first.keys():
            second[name] = _set_only(walk, second[name], negate(flag), node)


def _set_only(walk: Walk, value: Value, flag: Flag, node: ast.If) -> Value:
    missing, line = value.unbound or (FALSE, walk.line(node))
    return replace(value, unbound=(any_of((negate(flag), missing)), line))


def _loop(walk: Walk, node: ast.For | ast.While) -> None:
    variables, guard = walk.frame.variables, walk.guard
    markers = {name: object() for name in _assigned_in(node.body) if name in variables}
    for name, marker in markers.items():
        before = variables[name]
        variables[name] = replace(added(before, Value(frozenset([marker]))), unbound=before.unbound)
    bounds = evaluate(walk, node.iter if isinstance(node, ast.For) else node.test)
    turn = computed((bounds, _TURNS))
    if isinstance(node, ast.For):
        _assign(walk, node.target, turn)
    walk.loops += 1
    execute(walk, node.body)
    walk.loops -= 1
    walk.guard = guard
    for name, marker in markers.items():
        walk.carried[marker] = walk.frame.variables.get(name, UNKNOWN).sources | turn.sources


def _assigned_in(block: list[ast.stmt]) -> Iterator[str]:
    for statement in block:
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AugAssign(target=ast.Name(id=name)):
                yield name
            case ast.Assign(targets=[ast.Tuple(elts=parts)]):
                yield from (part.id for part in parts if isinstance(part, ast.Name))
            case ast.If() | ast.For() | ast.While():
                yield from _assigned_in(statement.body + statement.orelse)
