"""This module finds Functions that are handed to torch to be called later: an operator's fake, and hooks."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from autograd_lint.static.source.definitions import function_named, operator_named
from autograd_lint.static.source.scopes import Scope, name_of
from autograd_lint.static.source.symbols import Resolver, external_name


@dataclass(frozen=True)
class FakeRegistration:
    """A FakeRegistration pairs a `register_fake` function with its operator."""

    function: Scope
    operator: Scope


def fakes(resolver: Resolver) -> Iterator[FakeRegistration]:
    """Yield each use of `op.register_fake` or `torch.library.register_fake(op)`, as a decorator or as a call."""
    if not resolver.root.mentions("register_fake"):
        return
    registrations = [(scope, call.func, list(call.args)) for scope, call in resolver.root.calls("register_fake")]
    decorated = {decorator: scope for scope in resolver.root.descendants() for decorator in scope.decorators}
    by_callee = {getattr(decorator, "func", decorator): scope for decorator, scope in decorated.items()}
    registrations += (
        (scope.parent or scope, node, []) for node, scope in decorated.items() if name_of(node) == "register_fake"
    )
    for scope, callee, arguments in registrations:
        if external_name(resolver.expression(scope, callee)) != "torch.library.register_fake":
            arguments = [callee.value, *arguments] if isinstance(callee, ast.Attribute) else []
        function = function_named(resolver, scope, arguments[1]) if arguments[1:] else by_callee.get(callee)
        if (
            arguments
            and _is_plain(function, 1 if callee in by_callee else 0)
            and (operator := operator_named(resolver, scope, arguments[0]))
        ):
            assert isinstance(function, Scope)
            yield FakeRegistration(function, operator)


def pack_hooks(resolver: Resolver) -> Iterator[Scope]:
    for scope, call in resolver.root.calls("saved_tensors_hooks"):
        given = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "pack_hook")]
        # A backward through the saved tensors frees them.
        if (
            given
            and not scope.calls("backward", "grad")
            and external_name(resolver.expression(scope, call.func)).startswith("torch.")
        ):
            hook = function_named(resolver, scope, given[0])
            if isinstance(hook, Scope) and _is_plain(hook, 0) and hook.root is resolver.root:
                yield hook


def hook_registrars(resolver: Resolver) -> set[Scope]:
    """Return the functions that register a hook which is written in them."""
    found = set()
    for scope, call in resolver.root.calls("register_hook", "register_prehook"):
        hooks = {name_of(argument) for argument in call.args} & {child.name for child in scope.children}
        if scope.is_function and (hooks or any(isinstance(argument, ast.Lambda) for argument in call.args)):
            found.add(scope)
    return found


def post_accumulate_hooks(resolver: Resolver) -> Iterator[Scope]:
    """Yield the functions of this file that are given to `register_post_accumulate_grad_hook`."""
    for scope, call in resolver.root.calls("register_post_accumulate_grad_hook"):
        for given in [*call.args, *(keyword.value for keyword in call.keywords)][:1]:
            hook = function_named(resolver, scope, given)
            if isinstance(hook, Scope) and _is_plain(hook, 0) and hook.root is resolver.root and hook.parameters:
                yield hook


def _is_plain(function: object, decorators: int) -> bool:
    return isinstance(function, Scope) and function.is_function and len(function.decorators) == decorators
