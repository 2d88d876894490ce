"""This module works out whether a decorator leaves the arguments and the result of its function as they are."""

import ast
from dataclasses import dataclass
from functools import lru_cache

from autograd_lint.rules import torch_names
from autograd_lint.static.source.scopes import FunctionNode, Scope
from autograd_lint.static.source.symbols import External, Instance, Resolver, Symbol

_HARMLESS = {
    "staticmethod", "classmethod", "override", "final", "wraps", "no_type_check", "once_differentiable", "custom_fwd",
    "custom_bwd", "autocast", "no_grad", "enable_grad", "inference_mode", "compile", "disable", "script", "ignore",
    "allow_in_graph", "record_function", "range", "custom_op", "triton_op",
}  # fmt: skip
_METHODS = ("forward", "backward", "setup_context", "vjp", "jvp", "apply", "setattr")
_OPERATOR_MAKERS = ("custom_op", "triton_op", "impl")
_CTX_WRITERS = ("setattr", "__dict__", *sorted(torch_names.CTX_METHODS))


@dataclass(frozen=True)
class Decorator:
    """A Decorator records what is known of one decorator: its name, and what it does to the arguments and to ctx."""

    node: ast.expr
    # The last part of its resolved name if it comes from outside the project, else of the name as written.
    name: str
    external: bool
    # None where its source cannot be read.
    passes_through: bool | None
    may_fill_ctx: bool
    # Its definition, where that is part of the project.
    scope: Scope | None = None

    @property
    def may_rewrite_class(self) -> bool:
        if self.passes_through is False or self.scope is None:
            return self.passes_through is False
        makes_class = any(inner.is_class and inner is not self.scope for inner in self.scope.descendants())
        return (
            makes_class or self.scope.mentions(*_METHODS) or any(len(c.args) == 3 for _, c in self.scope.calls("type"))
        )

    @property
    def may_add_to_ctx(self) -> bool:
        """Return whether it cannot be read, or hands ctx to other code.

        Projects rename torch's AMP decorators by version.
        """
        if self.scope:
            return any(map(_hands_on_ctx, self.scope.descendants()))
        return self.passes_through is None and not self.name.endswith(("custom_fwd", "custom_bwd"))

    @property
    def written(self) -> str:
        return ast.unparse(self.node)


def decorators_of(resolver: Resolver, scope: Scope) -> list[Decorator]:
    return [_describe(resolver, scope.parent or scope, node) for node in scope.decorators]


def _describe(resolver: Resolver, scope: Scope, node: ast.expr) -> Decorator:
    symbol: Symbol | None = resolver.expression(scope, node, deep=True)
    while isinstance(symbol, Instance):
        symbol = symbol.of
    if isinstance(symbol, External):
        name = symbol.name.rpartition(".")[2]
        return Decorator(node, name, True, name in _HARMLESS or None, False)
    written = node.func if isinstance(node, ast.Call) else node
    name = getattr(written, "attr", "") or getattr(written, "id", "")
    if not isinstance(symbol, Scope):
        return Decorator(node, name, False, None, False)
    return Decorator(node, name, False, *_behaviour(symbol), symbol)


@lru_cache(maxsize=32)
def _behaviour(decorator: Scope) -> tuple[bool, bool]:
    """Return whether it passes everything through, and whether it may fill ctx."""
    inner = list(decorator.descendants())
    bound = (name for scope in inner for name in scope.bindings)
    sets_attribute = any("." in name and not name.startswith("self.") and "__" not in name for name in bound)
    return all(map(_passes_through, inner)), sets_attribute or decorator.mentions(*_CTX_WRITERS)


def _passes_through(scope: Scope) -> bool:
    """Return whether each call of a decorated function in `scope` gets the wrapper's arguments, and is returned as it
    is.
    """
    if not isinstance(scope.node, FunctionNode) or not scope.parent:
        return True
    decorated = {name for outer in scope.parent.enclosing() for name in outer.parameters}
    calls = [
        node
        for node in scope.expressions()
        if isinstance(node, ast.Call) and _root_name(node.func) in decorated - set(scope.parameters)
    ]
    if not calls:
        return not scope.node.args.vararg
    results = [statement.value for statement in scope.returns]
    for result in results:
        values = [b.value for b in scope.bindings.get(result.id, [])] if isinstance(result, ast.Name) else [result]
        if not values or any(value not in calls for value in values):
            return False
    shape = [False] * len(scope.parameters)
    if scope.node.args.vararg:
        shape.append(True)
    same_shape = all([isinstance(argument, ast.Starred) for argument in call.args] == shape for call in calls)
    return bool(results) and same_shape and not _changes_count(scope)


def _hands_on_ctx(wrapper: Scope) -> bool:
    """Return whether a wrapper gives its first argument to anything but the decorated function."""
    outers = list(wrapper.enclosing())[1:]
    if not wrapper.is_function or not any(outer.is_function for outer in outers):
        return False
    rest = wrapper.arguments.vararg
    first = wrapper.parameters[:1] or ([f"{rest.arg}[0]"] if rest else [])
    first += [n for n, bound in wrapper.bindings.items() for b in bound if _is_written_as(b.value, first)]
    decorated = {name for outer in outers for name in outer.parameters}
    calls = [node for node in wrapper.expressions() if isinstance(node, ast.Call)]
    if not any(_root_name(call.func) in decorated - set(wrapper.parameters) for call in calls):
        return False
    others = (call for call in calls if _root_name(call.func) not in (*decorated, "isinstance", "type"))
    return any(_is_written_as(a, first) for call in others for a in (*call.args, *(k.value for k in call.keywords)))


def _is_written_as(node: object, texts: list[str]) -> bool:
    return isinstance(node, ast.Name | ast.Subscript) and ast.unparse(node) in texts


def _changes_count(wrapper: Scope) -> bool:
    """Return whether the wrapper slices or extends its `*args`."""
    arguments = (
        wrapper.node.args.vararg.arg if isinstance(wrapper.node, FunctionNode) and wrapper.node.args.vararg else ""
    )
    for node in wrapper.expressions():
        match node:
            case ast.Subscript(value=ast.Name(id=name), slice=ast.Slice()) | ast.AugAssign(target=ast.Name(id=name)):
                parts = [name]
            case ast.BinOp():
                parts = [_root_name(node.left), _root_name(node.right)]
            case ast.Tuple() | ast.List():
                parts = [_root_name(item.value) for item in node.elts if isinstance(item, ast.Starred)]
            case _:
                continue
        if arguments and arguments in parts:
            return True
    return False


def _root_name(node: ast.expr) -> str:
    return node.id if isinstance(node, ast.Name) else ""


def declared_mutations(resolver: Resolver, scope: Scope) -> list[str]:
    """Return the parameters that an operator lists in `mutates_args`. torch raises their version counters."""
    for decorator in decorators_of(resolver, scope):
        if decorator.name in _OPERATOR_MAKERS and isinstance(decorator.node, ast.Call):
            listed = (ast.walk(k.value) for k in decorator.node.keywords if k.arg == "mutates_args")
            names = {node.value for nodes in listed for node in nodes if isinstance(node, ast.Constant)}
            return [name for name in scope.parameters if name in names or "unknown" in names]
    return []


def may_copy_arguments(resolver: Resolver, scope: Scope) -> bool:
    """Return whether a decorator may hand the function other tensors than it was given, such as contiguous ones."""
    return not all(map(_leaves_arguments, decorators_of(resolver, scope)))


def _leaves_arguments(decorator: Decorator) -> bool:
    if decorator.scope:
        return _hands_on_arguments(decorator.scope)
    # Projects pick torch's AMP decorators by version and device, in ways that cannot be followed.
    return bool(decorator.passes_through) or decorator.name.endswith(("custom_fwd", "custom_bwd"))


@lru_cache(maxsize=32)
def _hands_on_arguments(decorator: Scope) -> bool:
    """Return whether its wrapper does nothing with `*args` but spread them.

    If it has none, any in its file may be meant.
    """
    if not _wrappers_in(decorator) and decorator.mentions(*_OPERATOR_MAKERS):
        # The dispatcher gives an operator the tensors of the call, with their strides.
        return True
    wrappers = _wrappers_in(decorator) or _wrappers_in(decorator.root)
    for wrapper in wrappers:
        assert wrapper.args.vararg
        nodes = list(ast.walk(wrapper))
        uses = {node for node in nodes if isinstance(node, ast.Name) and node.id == wrapper.args.vararg.arg}
        if not uses or not uses <= {node.value for node in nodes if isinstance(node, ast.Starred)}:
            return False
    return bool(wrappers)


def _wrappers_in(scope: Scope) -> list[ast.FunctionDef]:
    nested = (inner.node for inner in scope.descendants() if inner.parent and inner.parent.is_function)
    return [node for node in nested if isinstance(node, ast.FunctionDef) and node.args.vararg]
