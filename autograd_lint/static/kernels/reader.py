"""From a kernel's definition to its summary."""

import ast
from collections.abc import Hashable
from weakref import WeakKeyDictionary

from autograd_lint.static.kernels import decorators, expressions, statements
from autograd_lint.static.kernels.calls import constant_defaults
from autograd_lint.static.kernels.flags import TRUE, Given
from autograd_lint.static.kernels.indices import Index
from autograd_lint.static.kernels.summary import Kernel, Sources, parameters_in
from autograd_lint.static.kernels.values import ARGUMENTS, UNKNOWN, Value
from autograd_lint.static.kernels.walk import Frame, Walk
from autograd_lint.static.source.scopes import Scope, name_of
from autograd_lint.static.source.symbols import Resolver

# Summaries that rest on their own file alone, and so hold for whichever file is under check.
_SELF_CONTAINED = WeakKeyDictionary[Scope, Kernel]()


class _Reader(Walk):
    evaluate = expressions.evaluate
    execute = statements.execute


def summarise(resolver: Resolver, scope: Scope) -> Kernel:
    if scope in _SELF_CONTAINED:
        return _SELF_CONTAINED[scope]
    function = scope.node
    assert isinstance(function, ast.FunctionDef)
    parameters = [*function.args.posonlyargs, *function.args.args, *function.args.kwonlyargs]
    walk = _Reader(resolver, Frame(scope, {parameter.arg: _argument(parameter) for parameter in parameters}))
    derived = {}
    for name, rule in decorators.heuristics(scope):
        value = _heuristic(walk, rule)
        derived[name] = value.sources
        walk.frame.variables[name] = Value(frozenset([name]), exact=value.exact)
    walk.obscured.clear()
    walk.execute(function.body)
    kernel = _summary(walk, function, derived)
    if not walk.reads_other_files:
        _SELF_CONTAINED[scope] = kernel
    return kernel


def _summary(walk: Walk, function: ast.FunctionDef, derived: dict[str, Sources]) -> Kernel:
    scope = walk.frame.scope
    pointers = {access.pointer for access in walk.accesses}
    for access in walk.accesses:
        access.offset = _with_earlier_turns(walk, access.offset) - {access.pointer}
        access.stored = _with_earlier_turns(walk, access.stored)
        # What looks like a number in an address or a value may be a pointer that was lost from sight.
        walk.obscured |= (access.offset | access.stored) - pointers
    return Kernel(
        scope.name,
        scope.parameters,
        {} if decorators.tuners(scope) else constant_defaults(function),
        walk.accesses,
        walk.unbound,
        frozenset(parameters_in(_with_earlier_turns(walk, frozenset(walk.obscured)))),
        frozenset(parameters_in(frozenset(walk.tile_sizes))),
        derived,
        decorators.may_have_hook(scope),
        decorators.restored_after_benchmarks(scope),
    )


def _argument(parameter: ast.arg) -> Value:
    value = Value(frozenset([parameter.arg]), exact=Given(parameter.arg))
    is_wide = parameter.annotation is not None and name_of(parameter.annotation).endswith("int64")
    value.known_index = Index.variable(parameter.arg, bits=64 if is_wide else 0)
    match parameter.annotation:
        case ast.Attribute(attr="constexpr") | ast.Name(id="constexpr" | "int" | "float" | "bool"):
            pass
        case _:
            value.pointers = ((TRUE, parameter.arg),)
    return value


def _heuristic(walk: Walk, rule: ast.expr) -> Value:
    if not isinstance(rule, ast.Lambda) or len(rule.args.args) != 1:
        return UNKNOWN
    walk.callers.append(walk.frame)
    walk.frame = Frame(walk.frame.scope, {rule.args.args[0].arg: ARGUMENTS})
    value = walk.evaluate(rule.body)
    walk.frame = walk.callers.pop()
    return value


def _with_earlier_turns(walk: Walk, sources: Sources) -> Sources:
    if walk.carried.keys().isdisjoint(sources):
        return sources
    found: set[Hashable] = set(sources)
    done: set[Hashable] = set()
    while waiting := (walk.carried.keys() & found) - done:
        done |= waiting
        found.update(*(walk.carried[marker] for marker in waiting))
    return frozenset(found - done)
