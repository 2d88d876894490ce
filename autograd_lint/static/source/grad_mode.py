"""This module finds code that only ever runs with gradients off, going by the places in its file that name it."""

import ast

from autograd_lint.static.source.definitions import is_function_class
from autograd_lint.static.source.scopes import Scope, name_of
from autograd_lint.static.source.symbols import Resolver

_SWITCHES = ("no_grad", "inference_mode")
_CALLED_BY_TORCH = ("forward", "setup_context", "backward", "vjp", "jvp", "vmap", "symbolic")
_MOST_CALLS_DEEP = 4


def is_below_autograd(resolver: Resolver, scope: Scope) -> bool:
    """Return whether the scope is in a method of a Function or in a subclass's dispatch, where gradients are off."""
    return any(
        outer.name == "__torch_dispatch__" or (is_function_class(resolver, outer) and scope.name in _CALLED_BY_TORCH)
        for outer in scope.enclosing()
    )


def is_only_called_without_grad(resolver: Resolver, scope: Scope, depth: int = _MOST_CALLS_DEEP) -> bool:
    if not depth or not scope.is_function or scope.name == "forward":
        return False
    uses = [(holder, node) for holder, node in scope.root.uses(scope.name) if holder is not scope]
    return bool(uses) and all(_is_off_at(resolver, holder, node, depth - 1) for holder, node in uses)


def _is_off_at(resolver: Resolver, scope: Scope, node: ast.AST, depth: int) -> bool:
    if scope.is_function and scope.mentions("enable_grad", "set_grad_enabled"):
        return False
    line = getattr(node, "lineno", 0)
    blocks = [s for s in scope.statements if isinstance(s, ast.With) and s.lineno <= line <= (s.end_lineno or 0)]
    switches = [*scope.decorators, *(item.context_expr for block in blocks for item in block.items)]
    if any(name_of(getattr(switch, "func", switch)) in _SWITCHES for switch in switches):
        return True
    return is_below_autograd(resolver, scope) or is_only_called_without_grad(resolver, scope, depth)
