"""Code other than torch that runs a Function's backward, and so counts on the form of what it returns."""

import ast
from collections.abc import Iterator

from autograd_lint.static.source.definitions import METHODS, Definition, is_function_class
from autograd_lint.static.source.scopes import Scope
from autograd_lint.static.source.symbols import External, Member, Resolver, Symbol

_DERIVATIVES = ("backward", "vjp", "jvp")


def is_borrowed(resolver: Resolver, definition: Definition) -> bool:
    """Whether anything in its file, or in one beside it, may share one of its methods."""
    for name, method in definition.methods.items():
        if name not in _DERIVATIVES or not method.scope or method.scope.parent is method.owner is definition.scope:
            continue
        if method.owner not in (None, definition.scope) or method.scope.module is not resolver.root.module:
            return True
        if len(resolver.root.reads_of(method.scope.name)) > 1:
            return True
    if any(owner is None or definition.scope in resolver.lineage(owner) for owner in _lenders(resolver, resolver.root)):
        return True
    roots = [] if definition.library else resolver.neighbours_with(definition.scope)
    return any(definition.scope in _lenders(resolver, root) for root in roots) or is_overridden(resolver, definition)


def is_overridden(resolver: Resolver, definition: Definition) -> bool:
    """Whether a subclass in a file beside its own replaces one of its methods."""
    roots = [] if definition.library else resolver.neighbours_with(definition.scope)
    classes = (scope for root in roots for scope in root.descendants() if scope.is_class)
    return any(definition.scope in resolver.lineage(cls) and cls.bindings.keys() & METHODS for cls in classes)


def borrowed_files(resolver: Resolver, definitions: list[Definition]) -> frozenset[str]:
    classes = [definition.scope for definition in definitions if not definition.library]
    classes += filter(None, _lenders(resolver, resolver.root))
    modules = {base.module for cls in classes for base in resolver.lineage(cls) if isinstance(base, Scope)}
    return frozenset(str(module.path) for module in modules if module is not resolver.root.module)


def _lenders(resolver: Resolver, root: Scope) -> Iterator[Scope | None]:
    """The Function of each `Fn.backward` in the file; None where it cannot be told."""
    # `loss.backward()` and `output.backward(gradient)` pass no ctx.
    of_tensors = {call.func for _, call in root.calls(*_DERIVATIVES) if _passes_at_most_one(call)}
    for scope, node in root.uses(*_DERIVATIVES):
        if isinstance(node, ast.Attribute) and node not in of_tensors:
            yield from _owner(resolver, resolver.expression(scope, node))


def _passes_at_most_one(call: ast.Call) -> bool:
    return len(call.args) < 2 and not any(isinstance(argument, ast.Starred) for argument in call.args)


def _owner(resolver: Resolver, symbol: Symbol | None) -> Iterator[Scope | None]:
    if isinstance(symbol, Member):
        if is_function_class(resolver, symbol.owner):
            yield symbol.owner
    elif not isinstance(symbol, External):
        yield None
