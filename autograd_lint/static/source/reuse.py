"""This module finds code other than torch that runs a Function's backward, and so counts on the form of what it
returns.
"""

import ast
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from autograd_lint.static.source.decorators import decorators_of
from autograd_lint.static.source.definitions import METHODS, Definition, is_function_class
from autograd_lint.static.source.loader import NEVER_READ
from autograd_lint.static.source.scopes import Import, Scope, name_of
from autograd_lint.static.source.symbols import External, Member, Resolver, Symbol

_DERIVATIVES = ("backward", "vjp", "jvp")
# The attributes of a Function through which its backward can be had.
_EXPOSING = (*_DERIVATIVES, "__dict__", "_backward_cls")
# This only spares the parsing of files whose every `backward` is a tensor's, with at most one plain argument.
_MAY_RUN_DERIVATIVE = re.compile(rf"\b(?:{'|'.join(_DERIVATIVES)})\b(?!\([\w.=]*\))")
_IMPORT_PATH = re.compile(r"\w+(?:[.:]\w+)+")


class _References(NamedTuple):
    """This is an index of the names that one file reads."""

    reads: dict[str, list[ast.expr]]
    # The reads that only stand before a harmless attribute, as `Fn` does in `Fn.apply`.
    only_qualify: set[ast.AST]
    # The strings that are given to getattr or used as keys, and the parts of import paths such as "ops:Fn".
    looked_up: set[str]


# A file is indexed once, for as long as the loader keeps its tree.
_REFERENCES = WeakKeyDictionary[Scope, _References]()


def is_backward_reused(resolver: Resolver, definition: Definition) -> bool:
    """Return whether anything in the project but torch may call or inherit the Function's backward. In doubt it may."""
    holders = [] if definition.library else [definition.scope]
    for name, method in definition.methods.items():
        if name not in _DERIVATIVES or not method.scope or method.scope.parent is method.owner is definition.scope:
            continue
        if method.owner not in (None, definition.scope) or method.scope.module is not resolver.root.module:
            return True
        if len(resolver.root.reads_of(method.scope.name)) > 1:
            return True
        holders.append(method.scope)
    if _runs_backward(resolver, resolver.root, definition.scope):
        return True
    if not definition.library:
        # A decorator of the project's may keep the class in a registry.
        is_registered = any(not decorator.external for decorator in decorators_of(resolver, definition.scope))
        if is_registered or _escapes(resolver, resolver.root, definition.scope, definition.scope.name):
            return True
    if not resolver.can_search_project or any(_escapes_elsewhere(resolver, holder) for holder in holders):
        return True
    return _is_reached_without_name(resolver, definition.scope) or _runs_graph_nodes(resolver)


def _is_reached_without_name(resolver: Resolver, target: Scope) -> bool:
    """Return whether a file that names the Function, or a module that has it, runs the backward of an unknown owner.

    The owner may be `getattr(module, name)`, or come from a loop over the module's classes.
    """
    importers = (root for root in resolver.files_naming(target.name) or () if _imported_as(root, target.name))
    paths = (root.module.path for root in (resolver.root, *importers))
    modules = {path.absolute().parent.name if path.stem == "__init__" else path.stem for path in paths}
    for name in sorted({target.name, *modules}):
        roots = resolver.files_naming(name, having=_MAY_RUN_DERIVATIVE)
        if roots is None or any(_runs_backward(resolver, r, target) for r in roots if not _has_own_class(r, name)):
            return True
    return False


def _has_own_class(root: Scope, name: str) -> bool:
    return any(scope.is_class and scope.name == name for scope in root.children) and not _imported_as(root, name)


def _runs_graph_nodes(resolver: Resolver) -> bool:
    """Return whether the project has `y.grad_fn.apply(...)`, which runs the backward of whichever Function made `y`."""
    roots = resolver.files_naming("grad_fn", having=re.compile(r"grad_fn\s*\.\s*apply\b"))
    return roots is None or any(
        isinstance(node, ast.Attribute) and name_of(node.value) == "grad_fn"
        for root in (resolver.root, *roots)
        for node in root.attributes("apply")
    )


def _escapes_elsewhere(resolver: Resolver, target: Scope) -> bool:
    """Search the project's other files for the class or function, under every name that an import gives it."""
    names = [target.name]
    for name in names:
        roots = resolver.files_naming(name)
        if roots is None or any(_escapes(resolver, root, target, name) for root in roots):
            return True
        names += {alias for root in roots for alias in _imported_as(root, name)}.difference(names)
    return False


def _imported_as(root: Scope, name: str) -> set[str]:
    return {
        alias
        for scope in root.descendants()
        for alias, bindings in scope.bindings.items()
        if any(isinstance(binding.value, Import) and binding.value.name == name for binding in bindings)
    }


def _escapes(resolver: Resolver, root: Scope, target: Scope, name: str) -> bool:
    """Return whether a file uses the target in any way but `Target.apply` and the like.

    A class that is stored, passed on, subclassed or given to getattr can have its backward called from anywhere.
    """
    if root not in _REFERENCES:
        _REFERENCES[root] = _references_in(root)
    found = _REFERENCES[root]
    if target.is_class and name in found.looked_up:
        return True
    reads = (node for node in found.reads.get(name, []) if not (target.is_class and node in found.only_qualify))
    return any(_may_mean(resolver, root, node, target) for node in reads)


def _references_in(root: Scope) -> _References:
    found = _References(defaultdict(list), set(), set())
    for node in ast.walk(root.node):
        match node:
            case ast.Attribute(attr=attribute) if attribute not in _EXPOSING:
                found.only_qualify.add(node.value)
            case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant() as key, *_]):
                found.looked_up.add(name_of(key))
            case ast.Subscript(slice=ast.Constant() as key):
                found.looked_up.add(name_of(key))
            case ast.Constant(value=str(text)) if _IMPORT_PATH.fullmatch(text) and not text.endswith(".apply"):
                found.looked_up.update(re.split("[.:]", text)[1:])
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            found.reads[name_of(node)].append(node)
    return found


def _may_mean(resolver: Resolver, root: Scope, node: ast.expr, target: Scope) -> bool:
    name = name_of(node)
    if root is resolver.root:
        return True
    if isinstance(node, ast.Name):
        is_imported = any(
            isinstance(binding.value, Import) for s in root.descendants() for binding in s.bindings.get(name, [])
        )
        if not is_imported and (name in root.bindings or "*" not in root.bindings):
            return False
    scope = [scope for scope in root.descendants() if scope.line <= node.lineno <= scope.last_line][-1]
    match resolver.expression(scope, node, deep=True):
        case Scope() as found:
            is_same_file = os.path.realpath(found.module.path) == os.path.realpath(target.module.path)
            return is_same_file and found.name == target.name
        case External(dotted):
            # The import may rest on a `sys.path` that cannot be seen.
            return dotted.partition(".")[0] not in NEVER_READ
    # Every tensor has a `backward` too, so an unknown owner stands for a function's module only if it has its name.
    return target.is_class or not isinstance(node, ast.Attribute) or name_of(node.value) == target.module.path.stem


def is_overridden(resolver: Resolver, definition: Definition) -> bool:
    """Return whether a subclass in a file beside its own replaces one of its methods."""
    roots = [] if definition.library else resolver.neighbours_with(definition.scope)
    classes = (scope for root in roots for scope in root.descendants() if scope.is_class)
    return any(definition.scope in resolver.mro(cls) and cls.bindings.keys() & METHODS for cls in classes)


def _runs_backward(resolver: Resolver, root: Scope, target: Scope) -> bool:
    return any(owner is None or target in resolver.mro(owner) for owner in _reused_in_file(resolver, root))


def _reused_in_file(resolver: Resolver, root: Scope) -> Iterator[Scope | None]:
    """Yield the Function of each `Fn.backward` in a file, or None where it cannot be told."""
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
