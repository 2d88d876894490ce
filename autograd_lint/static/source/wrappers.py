"""This module works out which inner tensors of a wrapper subclass are meant to be differentiated."""

import ast

from autograd_lint.static.source.definitions import is_function_class
from autograd_lint.static.source.scopes import Scope, name_of
from autograd_lint.static.source.symbols import Resolver


def differentiated_attributes(resolver: Resolver, cls: Scope) -> set[str]:
    """Return the attributes of a wrapper subclass that the file shows to be differentiated. In most subclasses none is.

    Either the wrapper is made to require a gradient, or a Function or unwrap hands out the attribute.
    """
    constructors = [child for child in cls.children if child.name in ("__init__", "__new__")]
    own = {name.partition(".")[2] for constructor in constructors for name in constructor.bindings}
    if _is_made_trainable(cls):
        return own
    found = {name_of(call.args[1]) for _, call in cls.root.calls("unwrap") if call.args[1:]}
    for scope in resolver.root.descendants():
        if scope.name == "forward" and is_function_class(resolver, scope.parent):
            found.update(_handed_out(statement.value) for statement in scope.returns)
    return own & found


def _is_made_trainable(cls: Scope) -> bool:
    made = {call for _, call in cls.root.calls(cls.name)}
    if any(
        k.arg == "requires_grad" and getattr(k.value, "value", None) is True for call in made for k in call.keywords
    ):
        return True
    if any(getattr(call.func, "value", None) in made for _, call in cls.root.calls("requires_grad_")):
        return True
    return any(call.args and name_of(call.args[0]) == cls.name for _, call in cls.root.calls("wrap"))


def _handed_out(result: ast.expr | None) -> str:
    """Return the attribute of an argument that forward returns, as it is or as a copy."""
    match result:
        case ast.IfExp(body=inner) | ast.Call(func=ast.Attribute(value=inner, attr="detach" | "clone" | "view_as")):
            return _handed_out(inner)
        case ast.Attribute(value=ast.Name(), attr=name):
            return name
    return ""
