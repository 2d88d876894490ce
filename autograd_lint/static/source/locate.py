"""This module finds the definitions and callers in a file that are worth analysing."""

import ast
import re
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

from autograd_lint.static.source.callbacks import (
    FakeRegistration,
    fakes,
    hook_registrars,
    pack_hooks,
    post_accumulate_hooks,
)
from autograd_lint.static.source.definitions import (
    Definition,
    class_definition,
    decorated_definition,
    derives_from,
    follow_member,
    is_function_class,
    library_definition,
)
from autograd_lint.static.source.modules import lines_with
from autograd_lint.static.source.queries import tuple_sizes
from autograd_lint.static.source.scopes import Import, Scope, name_of
from autograd_lint.static.source.symbols import Instance, Member, Package, Partial, Resolver, Symbol

MODULE_BASES = {"torch.nn.Module", "torch.nn.modules.Module", "torch.nn.modules.module.Module"}
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Attribute, ast.Subscript, ast.Call)
TENSOR_BASES = {"torch.Tensor", "torch._tensor.Tensor"}
_SETS_ATTRIBUTE = re.compile(
    r"\.\w+(?::.*)? *=[\s(\\]*(?:#|[\w.\s]+(?:\(\)|partial\(.*)?(?:\.apply)? *(?:[#)\\]|$))",
    re.MULTILINE,
)


@dataclass
class AnalysisTargets:
    """AnalysisTargets lists the parts of one file that checks will look at."""

    definitions: list[Definition] = field(default_factory=list)
    # Functions, and the module itself, that use a Function, build a tensor subclass or read `.grad`.
    callers: dict[Scope, list[ast.stmt]] = field(default_factory=dict)
    modules_with_backward: list[Scope] = field(default_factory=list)
    wrapper_subclasses: list[Scope] = field(default_factory=list)
    fakes: list[FakeRegistration] = field(default_factory=list)
    pack_hooks: list[Scope] = field(default_factory=list)
    post_accumulate_hooks: list[Scope] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())


def locate(resolver: Resolver) -> AnalysisTargets:
    targets = AnalysisTargets(fakes=list(fakes(resolver)), pack_hooks=list(pack_hooks(resolver)))
    targets.post_accumulate_hooks = list(post_accumulate_hooks(resolver))
    scopes = list(resolver.root.descendants())
    words = {"apply", "forward"}
    for scope in scopes:
        if is_function_class(resolver, scope):
            targets.definitions.append(class_definition(resolver, scope))
        elif scope.is_class and "backward" in scope.bindings and derives_from(resolver, scope, MODULE_BASES):
            targets.modules_with_backward.append(scope)
        elif scope.is_class and "__torch_dispatch__" in scope.bindings and subclass_constructor(resolver, scope):
            targets.wrapper_subclasses.append(scope)
        words |= _relevant_names(resolver, scope)
    mentions = lines_with(resolver.root.text, words)
    read_whole = _non_leaf_readers(resolver.root) | hook_registrars(resolver)
    for scope, call in sorted(resolver.root.calls("register_autograd"), key=lambda found: found[1].lineno):
        if definition := library_definition(resolver, scope, call):
            targets.definitions.append(definition)
    for scope in scopes:
        if decorated := decorated_definition(resolver, scope):
            targets.definitions.append(decorated)
        if not scope.is_class and (
            excerpt := scope.node.body if scope in read_whole else _excerpt(resolver, scope, mentions)
        ):
            targets.callers[scope] = excerpt
    return targets


def _non_leaf_readers(root: Scope) -> set[Scope]:
    """Return the scopes that read `.grad` and have an expression that computes with a leaf that it has just made."""
    if ".grad" not in root.text:
        return set()
    found, lines = set(), lines_with(root.text, ["requires_grad"])
    for scope in {scope for scope, _ in root.uses("requires_grad", "requires_grad_")}:
        outer = (node for node in scope.expressions(lines) if isinstance(node, _OPERATIONS))
        if any(_makes_leaf(part) for node in outer for part in ast.iter_child_nodes(node)):
            found.add(scope)
    return {scope for scope in found if scope.mentions("grad")}


def _makes_leaf(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and not {"requires_grad", "requires_grad_"}.isdisjoint(
        map(name_of, (node.func, *node.keywords))
    )


def subclass_constructor(resolver: Resolver, symbol: Symbol | None) -> Scope | None:
    """Return the `__new__` of a tensor subclass, if it makes a tensor without history."""
    if isinstance(symbol, Scope) and derives_from(resolver, symbol, TENSOR_BASES):
        _, constructor = resolver.member(symbol, "__new__") or (None, None)
        if isinstance(constructor, Scope) and constructor.mentions("_make_subclass", "_make_wrapper_subclass"):
            return constructor
    return None


def self_symbol(resolver: Resolver, method: Scope) -> Symbol | None:
    """Return what the first parameter of a method stands for."""
    cls = method.parent
    if not cls or not cls.is_class or not method.parameters:
        return None
    decorators = {node.id for node in method.decorators if isinstance(node, ast.Name)}
    if "classmethod" in decorators or method.name == "__new__":
        return cls
    return None if "staticmethod" in decorators or is_function_class(resolver, cls) else Instance(cls)


def _is_function_part(resolver: Resolver, symbol: Symbol | None) -> bool:
    match follow_member(resolver, symbol):
        case Member(owner, "apply" | "forward") | Partial(of=Member(owner)) | Instance(of=Scope() as owner):
            return is_function_class(resolver, owner)
    return False


def _relevant_names(resolver: Resolver, scope: Scope) -> set[str]:
    """Return names bound here whose mention may be a use of a Function or of a tensor subclass."""
    names: set[str] = set()
    if scope.is_function and not _may_bind_one(scope.text):
        return names
    for name, bindings in scope.bindings.items():
        for binding in bindings:
            value = binding.value
            if isinstance(value, Import) and name == "*":
                names.add("(")
            elif isinstance(value, Import | Scope):
                symbol = value if isinstance(value, Scope) else resolver.name(scope, name, binding.line + 1)
                if isinstance(symbol, Package) or _is_relevant(resolver, symbol):
                    names.add(name)
            elif (
                value
                and ("." in name or not scope.is_function)
                and _is_relevant(resolver, resolver.expression(scope, value))
            ):
                names.add(name.rpartition(".")[2])
    return names


def _may_bind_one(text: str) -> bool:
    return "import " in text or "class " in text or bool(_SETS_ATTRIBUTE.search(text))


def _is_relevant(resolver: Resolver, symbol: Symbol | None) -> bool:
    is_class = is_function_class(resolver, symbol) or subclass_constructor(resolver, symbol) is not None
    return is_class or _is_function_part(resolver, symbol)


def _excerpt(resolver: Resolver, scope: Scope, mentions: list[int]) -> list[ast.stmt]:
    """Return the statements up to its last use of a Function, of a Function's outputs or of a tensor subclass."""
    lines = mentions[bisect_left(mentions, scope.line) : bisect_right(mentions, scope.last_line)]
    if not lines:
        return []
    this, called, last_line = self_symbol(resolver, scope), set[ast.AST](), 0
    delayed = False
    for node in scope.expressions(lines):
        match node:
            case ast.Call():
                symbol = resolve_in_method(resolver, scope, node.func, this)
                if name_of(node.func) in ("checkpoint", "partial") and node.args:
                    if _is_function_part(resolver, resolve_in_method(resolver, scope, node.args[0], this)):
                        return scope.node.body
                elif is_function_class(resolver, symbol):
                    return scope.node.body
                if _is_function_part(resolver, symbol) or (
                    subclass_constructor(resolver, symbol) and _may_have_history(scope)
                ):
                    called.add(node.func)
                    last_line = max(last_line, node.lineno)
            case ast.Lambda():
                delayed = True
            case ast.Attribute(attr="apply") if node not in called:
                if _is_function_part(resolver, resolve_in_method(resolver, scope, node, this)):
                    return scope.node.body
            case ast.Assign(value=ast.Name() as chosen) | ast.IfExp(body=ast.Name() as chosen):
                if _is_relevant(resolver, resolver.expression(scope, chosen)):
                    return scope.node.body
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(func=function)):
                if _may_give_tuple(resolver, resolve_in_method(resolver, scope, function, this)):
                    later = (read.lineno for read in scope.reads_of(name) if read.lineno > node.lineno)
                    last_line = max(last_line, min(later, default=0))
    if not called:
        return []
    # A lambda runs later than it is written, and a Function's own methods are evaluated whole anyway.
    if delayed or is_function_class(resolver, scope.parent):
        return scope.node.body
    return [statement for statement in scope.node.body if statement.lineno <= last_line]


def _may_give_tuple(resolver: Resolver, symbol: Symbol | None) -> bool:
    match follow_member(resolver, symbol):
        case Member(owner, "apply") if (found := resolver.member(owner, "forward")) and isinstance(found[1], Scope):
            return bool(tuple_sizes(found[1]) - {None})
    return False


def _may_have_history(scope: Scope) -> bool:
    """Return whether anything in the function can be known to be trainable."""
    if scope.parent and scope.parent.is_class:
        calls = (node.func for node in scope.expressions() if isinstance(node, ast.Call))
        uses_layer = any(isinstance(func, ast.Attribute) and name_of(func.value) == "self" for func in calls)
        if uses_layer or scope.parent.mentions("Parameter"):
            return True
    switches = (node for _, node in scope.uses("requires_grad") if isinstance(node, ast.keyword))
    return scope.mentions("requires_grad_", "Parameter") or any(
        getattr(k.value, "value", None) is True for k in switches
    )


def resolve_in_method(resolver: Resolver, scope: Scope, node: ast.AST, this: Symbol | None) -> Symbol | None:
    if this and isinstance(node, ast.Name) and node.id == scope.parameters[0]:
        return this
    if isinstance(node, ast.Attribute):
        owner = follow_member(resolver, resolve_in_method(resolver, scope, node.value, this))
        return resolver.attribute(owner, node.attr)
    return resolver.expression(scope, node)
