"""Find what a file holds that is worth analysing, without libcst."""

import ast
import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

from autograd_lint.static.gate import may_read_non_leaf_grad
from autograd_lint.static.source.definitions import (
    Definition,
    class_definition,
    decorated_definition,
    derives_from,
    follow_member,
    is_function_class,
    library_definition,
)
from autograd_lint.static.source.scopes import Import, Scope
from autograd_lint.static.source.symbols import Instance, Member, Package, Resolver, Symbol

MODULE_BASES = {"torch.nn.Module", "torch.nn.modules.Module", "torch.nn.modules.module.Module"}
TENSOR_BASES = {"torch.Tensor", "torch._tensor.Tensor"}
_SUBCLASS_MAKER = re.compile(r"_make_(?:wrapper_)?subclass")
_MAY_BIND_ONE = re.compile(r"import |class |self\.\w+(?::.*)? = [\w.]+(?:\(\))?(?:\.apply)? *(?:#.*)?$", re.MULTILINE)
_TRAINABLE = re.compile(r"requires_grad(?: *= *True|_\()|Parameter\(|self\.\w+\(")


@dataclass
class Located:
    definitions: list[Definition] = field(default_factory=list)
    # Functions, and the module itself, that use a Function, build a tensor subclass or read `.grad`.
    callers: dict[Scope, list[ast.stmt]] = field(default_factory=dict)
    modules_with_backward: list[Scope] = field(default_factory=list)
    wrapper_subclasses: list[Scope] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())


def locate(resolver: Resolver) -> Located:
    located = Located()
    scopes = list(resolver.root.descendants())
    words = {"apply", "forward(None", "forward(ctx"}
    for scope in scopes:
        if is_function_class(resolver, scope):
            located.definitions.append(class_definition(resolver, scope))
        elif scope.is_class and "backward" in scope.bindings and derives_from(resolver, scope, MODULE_BASES):
            located.modules_with_backward.append(scope)
        elif scope.is_class and "__torch_dispatch__" in scope.bindings and subclass_constructor(resolver, scope):
            located.wrapper_subclasses.append(scope)
        words |= _telling_names(resolver, scope)
    mentions = resolver.root.module.lines_with(words)
    reads_grad = may_read_non_leaf_grad(resolver.root.module.text.encode(errors="replace"))
    for scope in scopes:
        if "register_autograd" in scope.text:
            calls = (node for node in scope.expressions() if isinstance(node, ast.Call))
            located.definitions += filter(None, (library_definition(resolver, scope, call) for call in calls))
        if decorated := decorated_definition(resolver, scope):
            located.definitions.append(decorated)
        if reads_grad and not scope.is_class and may_read_non_leaf_grad(scope.own_text.encode(errors="replace")):
            located.callers[scope] = scope.node.body
        elif not scope.is_class and (excerpt := _excerpt(resolver, scope, mentions)):
            located.callers[scope] = excerpt
    return located


def subclass_constructor(resolver: Resolver, symbol: Symbol | None) -> Scope | None:
    """The `__new__` of a tensor subclass, if it makes a tensor without history."""
    if isinstance(symbol, Scope) and derives_from(resolver, symbol, TENSOR_BASES):
        _, constructor = resolver.member(symbol, "__new__") or (None, None)
        if isinstance(constructor, Scope) and _SUBCLASS_MAKER.search(constructor.text):
            return constructor
    return None


def self_symbol(resolver: Resolver, method: Scope) -> Symbol | None:
    """What the first parameter of a method stands for."""
    cls = method.parent
    if not cls or not cls.is_class or not method.parameters:
        return None
    decorators = {node.id for node in method.decorators if isinstance(node, ast.Name)}
    if "classmethod" in decorators or method.name == "__new__":
        return cls
    return None if "staticmethod" in decorators or is_function_class(resolver, cls) else Instance(cls)


def _is_function_part(resolver: Resolver, symbol: Symbol | None) -> bool:
    match follow_member(resolver, symbol):
        case Member(owner, "apply" | "forward") | Instance(of=Scope() as owner):
            return is_function_class(resolver, owner)
    return False


def _telling_names(resolver: Resolver, scope: Scope) -> set[str]:
    """Names bound here whose mention may be a use of a Function or of a tensor subclass."""
    names: set[str] = set()
    if scope.is_function and not _MAY_BIND_ONE.search(scope.text):
        return names
    for name, bindings in scope.bindings.items():
        for binding in bindings:
            value = binding.value
            if isinstance(value, Import) and name == "*":
                names.add("(")
            elif isinstance(value, Import | Scope):
                symbol = value if isinstance(value, Scope) else resolver.name(scope, name, binding.line + 1)
                if isinstance(symbol, Package):
                    names.add(f"{name}.")
                elif _is_telling(resolver, symbol):
                    names.add(name)
            elif (
                value
                and ("." in name or not scope.is_function)
                and _is_telling(resolver, resolver.expression(scope, value))
            ):
                names.add(name.rpartition(".")[2])
    return names


def _is_telling(resolver: Resolver, symbol: Symbol | None) -> bool:
    is_class = is_function_class(resolver, symbol) or subclass_constructor(resolver, symbol) is not None
    return is_class or _is_function_part(resolver, symbol)


def _excerpt(resolver: Resolver, scope: Scope, mentions: list[int]) -> list[ast.stmt]:
    """The statements up to its last use of a Function or a tensor subclass."""
    lines = mentions[bisect_left(mentions, scope.line) : bisect_right(mentions, scope.last_line)]
    if not lines:
        return []
    this, calls = self_symbol(resolver, scope), list[ast.Call]()
    delayed = False
    for node in scope.expressions(lines):
        match node:
            case ast.Call():
                symbol = resolve_in_method(resolver, scope, node.func, this)
                if is_function_class(resolver, symbol):
                    return scope.node.body
                if _is_function_part(resolver, symbol) or (
                    subclass_constructor(resolver, symbol) and _may_have_history(scope)
                ):
                    calls.append(node)
            case ast.Lambda():
                delayed = True
            case ast.Attribute(attr="apply") if all(node is not call.func for call in calls):
                if _is_function_part(resolver, resolve_in_method(resolver, scope, node, this)):
                    return scope.node.body
            case ast.Assign(value=ast.Name() as chosen) | ast.IfExp(body=ast.Name() as chosen):
                if _is_telling(resolver, resolver.expression(scope, chosen)):
                    return scope.node.body
    if not calls:
        return []
    # A lambda runs later than it is written, and a Function's own methods are parsed whole anyway.
    if delayed or is_function_class(resolver, scope.parent):
        return scope.node.body
    return [statement for statement in scope.node.body if statement.lineno <= max(call.lineno for call in calls)]


def _may_have_history(scope: Scope) -> bool:
    """Whether anything in the function can be known to be trainable."""
    own_parameters = scope.parent is not None and scope.parent.is_class and "Parameter(" in scope.parent.text
    return own_parameters or _TRAINABLE.search(scope.text) is not None


def resolve_in_method(resolver: Resolver, scope: Scope, node: ast.AST, this: Symbol | None) -> Symbol | None:
    if this and isinstance(node, ast.Name) and node.id == scope.parameters[0]:
        return this
    if isinstance(node, ast.Attribute):
        owner = follow_member(resolver, resolve_in_method(resolver, scope, node.value, this))
        return resolver.attribute(owner, node.attr)
    return resolver.expression(scope, node)
