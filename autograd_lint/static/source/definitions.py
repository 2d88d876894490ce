"""This module defines the parts of a Function: a subclass of torch's, or the functions given to `register_autograd`."""

import ast
from dataclasses import dataclass, field

from autograd_lint.static.source.decorators import Decorator, decorators_of
from autograd_lint.static.source.scopes import Scope, name_of
from autograd_lint.static.source.symbols import (
    ConstantSymbol,
    External,
    Member,
    Partial,
    Resolver,
    Symbol,
    external_name,
)
from autograd_lint.static.source.synthetic import function_for_lambda, function_for_schema

FUNCTION_BASES = {
    "torch.autograd.Function",
    "torch.autograd.function.Function",
    "torch.autograd.function.InplaceFunction",
    "torch.autograd.function._SingleLevelFunction",
}
_INERT_BASES = {"builtins.object", "abc.ABC", "typing.Generic"}
_OPERATOR_DECORATORS = {"custom_op", "triton_op"}
METHODS = ("forward", "setup_context", "backward", "vjp", "jvp", "apply")


@dataclass(frozen=True, eq=False)
class MethodDefinition:
    """A MethodDefinition is the source of one method of a Function, with the class that holds it and its decorators."""

    name: str
    # None where it exists but cannot be read, or a decorator changes what goes in or out.
    scope: Scope | None
    # The class that holds it.
    owner: Scope | None = None
    decorators: list[Decorator] = field(default_factory=list)

    def decorator(self, name: str) -> Decorator | None:
        return next((decorator for decorator in self.decorators if decorator.name == name), None)


@dataclass(frozen=True, eq=False)
class Definition:
    """A Definition says where the methods of a Function, or the autograd functions of an operator, are written."""

    name: str
    # The class, or the scope that calls register_autograd.
    scope: Scope
    node: ast.stmt | ast.expr
    methods: dict[str, MethodDefinition]
    # Whether every base is known, so that a method that was not found does not exist.
    complete: bool = True
    library: bool = False
    # Class attributes that torch reads: True, False, or None for unknown.
    boxed: bool | None = False
    clears_saved: bool | None = False
    nested: bool = False

    @property
    def backward(self) -> MethodDefinition | None:
        return self.methods.get("backward") or self.methods.get("vjp")

    @property
    def unread(self) -> str:
        """Return why the Function cannot be checked in full, or nothing if it can."""
        for name, method in self.methods.items():
            if method.scope is None and name != "apply" and not (self.library and name == "forward"):
                return f"its {name} cannot be read"
        return ""

    @property
    def unknown_decorators(self) -> list[Decorator]:
        return [d for method in self.methods.values() for d in method.decorators if d.passes_through is None]

    @property
    def decorators_may_add_to_ctx(self) -> bool:
        """Return whether a decorator may set or save what the methods do not. Then nothing is proven to be missing."""
        return any(decorator.may_add_to_ctx for method in self.methods.values() for decorator in method.decorators)

    def result_may_be_changed(self) -> bool:
        """Return whether backward has a decorator that cannot be read.

        One that forward has too cannot be for gradients.
        """
        forward = self.methods.get("forward")
        shared = {decorator.name for decorator in forward.decorators} if forward else set()
        unknown = [d.name for d in self.backward.decorators if d.passes_through is None] if self.backward else []
        # Projects choose torch's `custom_bwd` by version, under a name such as `autocast_custom_bwd`.
        return any(name not in shared and not name.endswith("custom_bwd") for name in unknown)

    @property
    def is_legacy(self) -> bool:
        """Return whether it is written for old torch, where the instance was the ctx. The fault is then at the call."""
        forward = self.methods.get("forward")
        return "__init__" in self.scope.bindings and forward is not None and not forward.decorators

    @property
    def is_abstract(self) -> bool:
        bases = self.node.bases if isinstance(self.node, ast.ClassDef) else []
        return "ABC" in map(name_of, bases) or (self.scope.is_class and self.scope.mentions("abstractmethod"))


def derives_from(resolver: Resolver, cls: Symbol | None, bases: set[str]) -> bool:
    return isinstance(cls, Scope) and cls.is_class and any(external_name(b) in bases for b in resolver.mro(cls))


def is_function_class(resolver: Resolver, symbol: Symbol | None) -> bool:
    return derives_from(resolver, symbol, FUNCTION_BASES)


def follow_member(resolver: Resolver, symbol: Symbol | None) -> Symbol | None:
    """See through a class attribute that is an alias, such as `op = Fn.apply` in the body of a Module."""
    if isinstance(symbol, Member) and (found := resolver.member(symbol.owner, symbol.name)):
        return found[1] if isinstance(found[1], Member | Partial) or is_function_class(resolver, found[1]) else symbol
    return symbol


def class_definition(resolver: Resolver, cls: Scope) -> Definition:
    assert isinstance(cls.node, ast.ClassDef)
    mro = resolver.mro(cls)
    decorators = [d for owner in mro if isinstance(owner, Scope) for d in decorators_of(resolver, owner)]
    generated = any(isinstance(base, Scope) and "__init_subclass__" in base.bindings for base in mro)
    rewritten = generated or any(decorator.may_rewrite_class for decorator in decorators)
    methods = {}
    for name in METHODS:
        if found := resolver.member(cls, name):
            methods[name] = _method(resolver, name, None if rewritten else found[1], found[0])
    known = all(isinstance(base, Scope) or external_name(base) in FUNCTION_BASES | _INERT_BASES for base in mro)
    return Definition(
        cls.name,
        cls,
        cls.node,
        methods,
        complete=known and not rewritten and not cls.node.keywords,
        boxed=_flag(resolver, cls, "boxed_grads_call"),
        clears_saved=_flag(resolver, cls, "clear_saved_tensors_on_access"),
        nested=any(decorator.name == "nested" and decorator.external for decorator in decorators),
    )


def library_definition(resolver: Resolver, scope: Scope, call: ast.Call) -> Definition | None:
    """Return the definition for `op.register_autograd(backward)` or `torch.library.register_autograd(op, backward)`."""
    arguments = list(call.args)
    if external_name(resolver.expression(scope, call.func)) != "torch.library.register_autograd":
        if not isinstance(call.func, ast.Attribute) or call.func.attr != "register_autograd":
            return None
        arguments.insert(0, call.func.value)
    given = dict(zip(("op", "backward"), arguments, strict=False)) | {k.arg: k.value for k in call.keywords if k.arg}
    if "op" not in given or "backward" not in given:
        return None
    methods: dict[str, MethodDefinition] = {
        name: _method(resolver, name, symbol, None)
        for name in ("backward", "setup_context")
        if name in given and (symbol := function_named(resolver, scope, given[name])) != ConstantSymbol(None)
    }
    return _operator_definition(resolver, scope, call, given["op"], methods, all(k.arg for k in call.keywords))


def decorated_definition(resolver: Resolver, backward: Scope) -> Definition | None:
    """Return the definition for a backward that is decorated with `@op.register_autograd`."""
    match backward.decorators:
        case [ast.Attribute(value=operator, attr="register_autograd") as node] if backward.parent:
            methods = {"backward": MethodDefinition("backward", backward)}
            return _operator_definition(resolver, backward.parent, node, operator, methods, True)
    return None


def _operator_definition(
    resolver: Resolver, scope: Scope, node: ast.expr, op: ast.expr, methods: dict[str, MethodDefinition], complete: bool
) -> Definition:
    operator = operator_named(resolver, scope, op)
    name = operator.name if operator else ast.unparse(op).strip("'")
    return Definition(
        name, scope, node, {**methods, "forward": MethodDefinition("forward", operator)}, complete, library=True
    )


def function_named(resolver: Resolver, scope: Scope, node: ast.expr) -> Symbol | None:
    return (
        function_for_lambda(scope, node)
        if isinstance(node, ast.Lambda)
        else resolver.expression(scope, node, deep=True)
    )


def operator_named(resolver: Resolver, scope: Scope, node: ast.expr) -> Scope | None:
    """Return the function under `@custom_op` that `node` names, directly or by its qualified name, or one for its
    schema.
    """
    symbol = resolver.expression(scope, node, deep=True)
    if isinstance(symbol, External) and symbol.name.startswith("torch.ops."):
        namespace, _, name = symbol.name.removeprefix("torch.ops.").removesuffix(".default").partition(".")
        symbol = ConstantSymbol(f"{namespace}::{name}")
    candidates = [symbol] if isinstance(symbol, Scope) else [c for s in scope.enclosing() for c in s.children]
    for candidate in candidates:
        if len(candidate.decorators) == 1 and isinstance(call := candidate.decorators[0], ast.Call) and call.args:
            outer = candidate.parent or scope
            maker = external_name(resolver.expression(outer, call.func)).rpartition(".")[2]
            named = symbol is candidate or (symbol is not None and symbol == resolver.expression(outer, call.args[0]))
            if maker in _OPERATOR_DECORATORS and named:
                schemas = [_text(resolver, outer, k.value) for k in call.keywords if k.arg == "schema"]
                return function_for_schema(outer, candidate.line, candidate.name, schemas[0]) if schemas else candidate
    return _defined_operator(resolver, str(symbol.value)) if isinstance(symbol, ConstantSymbol) else None


def _defined_operator(resolver: Resolver, qualified: str) -> Scope | None:
    """Find an operator that `library.define` or `torch.library.define` declares with a schema."""
    name, found = qualified.rpartition("::")[2], []
    for scope, call in resolver.root.calls("define"):
        text = "".join(_text(resolver, scope, argument) for argument in call.args[:2])
        if text.partition("(")[0].strip() in (name, qualified):
            found.append(function_for_schema(scope, call.lineno, name.replace(".", "_"), text))
    return found[0] if len(found) == 1 else None


def _text(resolver: Resolver, scope: Scope, node: ast.expr) -> str:
    symbol = resolver.expression(scope, node)
    return symbol.value if isinstance(symbol, ConstantSymbol) and isinstance(symbol.value, str) else ""


def _method(resolver: Resolver, name: str, symbol: Symbol | None, owner: Scope | None) -> MethodDefinition:
    if isinstance(symbol, Member) and (found := resolver.member(symbol.owner, symbol.name)):
        symbol = found[1]
    if not isinstance(symbol, Scope) or not isinstance(symbol.node, ast.FunctionDef):
        return MethodDefinition(name, None, owner)
    decorators = decorators_of(resolver, symbol)
    # Decorators from other libraries cannot be read. Those that people put on these methods pass everything through.
    readable = all(decorator.passes_through is not False for decorator in decorators)
    return MethodDefinition(name, symbol if readable else None, owner, decorators)


def _flag(resolver: Resolver, cls: Scope, name: str) -> bool | None:
    found = resolver.member(cls, name)
    if found is None:
        return False
    return bool(found[1].value) if isinstance(found[1], ConstantSymbol) else None
