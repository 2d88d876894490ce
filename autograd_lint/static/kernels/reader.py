"""This module builds the summary of a kernel from its definition."""

import ast
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from autograd_lint.static.kernels import decorators, expressions, statements
from autograd_lint.static.kernels.calls import constant_defaults
from autograd_lint.static.kernels.conditions import TRUE, LaunchArgument
from autograd_lint.static.kernels.indices import Index
from autograd_lint.static.kernels.state import KernelFrame, KernelState
from autograd_lint.static.kernels.summary import KernelSummary, Sources, parameters_in
from autograd_lint.static.kernels.values import ARGUMENTS, UNKNOWN, KernelValue
from autograd_lint.static.source.scopes import Scope, name_of
from autograd_lint.static.source.symbols import Resolver

# Summaries that rest on their own file alone, and so hold for whichever file is under check.
_SELF_CONTAINED = WeakKeyDictionary[Scope, KernelSummary]()


class _Reader(KernelState):
    evaluate = expressions.evaluate
    execute = statements.execute


def summarise(resolver: Resolver, scope: Scope) -> KernelSummary:
    if scope in _SELF_CONTAINED:
        return _SELF_CONTAINED[scope]
    function = scope.node
    assert isinstance(function, ast.FunctionDef)
    parameters = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
    state = _Reader(resolver, KernelFrame(scope, {parameter.arg: _argument(parameter) for parameter in parameters}))
    derived = {}
    for name, rule in decorators.heuristics(scope):
        value = _heuristic(state, rule)
        derived[name] = value.sources
        state.frame.variables[name] = KernelValue(frozenset([name]), exact=value.exact)
    state.escaped.clear()
    state.execute(function.body)
    kernel = _summary(state, function, derived)
    if not state.reads_other_files:
        _SELF_CONTAINED[scope] = kernel
    return kernel


def _summary(state: KernelState, function: ast.FunctionDef, derived: dict[str, Sources]) -> KernelSummary:
    scope = state.frame.scope
    pointers = {access.pointer for access in state.accesses}
    for access in state.accesses:
        access.offset = _with_earlier_iterations(state, access.offset) - {access.pointer}
        access.stored = _with_earlier_iterations(state, access.stored)
        # What looks like a number in an address or a value may be a pointer that was lost from sight.
        state.escaped |= (access.offset | access.stored) - pointers
    return KernelSummary(
        scope.name,
        scope.parameters,
        {} if decorators.tuners(scope) else constant_defaults(function),
        state.accesses,
        state.unbound,
        frozenset(parameters_in(_with_earlier_iterations(state, frozenset(state.escaped)))),
        frozenset(parameters_in(frozenset(state.tile_sizes))),
        derived,
        decorators.may_have_hook(scope),
        decorators.restored_after_benchmarks(scope),
    )


def _argument(parameter: ast.arg) -> KernelValue:
    value = KernelValue(frozenset([parameter.arg]), exact=LaunchArgument(parameter.arg))
    is_wide = parameter.annotation is not None and name_of(parameter.annotation).endswith("int64")
    value.known_index = Index.variable(parameter.arg, bits=64 if is_wide else 0)
    match parameter.annotation:
        case ast.Attribute(attr="constexpr") | ast.Name(id="constexpr" | "int" | "float" | "bool"):
            pass
        case _:
            value.pointers = ((TRUE, parameter.arg),)
    return value


def _heuristic(state: KernelState, rule: ast.expr) -> KernelValue:
    if not isinstance(rule, ast.Lambda) or len(rule.args.args) != 1:
        return UNKNOWN
    state.callers.append(state.frame)
    state.frame = KernelFrame(state.frame.scope, {rule.args.args[0].arg: ARGUMENTS})
    value = state.evaluate(rule.body)
    state.frame = state.callers.pop()
    return value


def _with_earlier_iterations(state: KernelState, sources: Sources) -> Sources:
    if state.carried.keys().isdisjoint(sources):
        return sources
    found: set[Hashable] = set(sources)
    done: set[Hashable] = set()
    while waiting := (state.carried.keys() & found) - done:
        done |= waiting
        found.update(*(state.carried[marker] for marker in waiting))
    return frozenset(found - done)
