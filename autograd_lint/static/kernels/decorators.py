"""This module works out what makes a function a kernel, and what the decorators around `triton.jit` do to its
arguments.
"""

import ast
import builtins
from collections.abc import Iterator

from autograd_lint.static.source.scopes import Import, Scope, name_of
from autograd_lint.static.source.symbols import Symbol

# Projects that can run without Triton bind these names in several ways.
_CUSTOMARY = {"triton": "triton", "tl": "triton.language"}
_JIT = {"triton.jit", "triton.runtime.jit", "triton.runtime.jit.jit"}


def dotted_name(scope: Scope, node: ast.expr) -> str:
    """Return a name as the file's imports spell it out, or nothing for what the file itself defines."""
    if isinstance(node, ast.Attribute):
        owner = dotted_name(scope, node.value)
        return f"{owner}.{node.attr}" if owner else ""
    if not isinstance(node, ast.Name):
        return ""
    if node.id in _CUSTOMARY:
        return _CUSTOMARY[node.id]
    match definition_of(scope, node.id):
        case Import(module, level, name):
            return "." * level + (f"{module}.{name}" if name else module)
        case None if hasattr(builtins, node.id):
            return f"builtins.{node.id}"
    return ""


def definition_of(scope: Scope, name: str) -> Scope | Import | ast.expr | None:
    """Return the first binding of a name in the file, outside the function `scope`."""
    holders = (outer for outer in scope.enclosing() if outer is not scope or not scope.is_function)
    return next((holder.bindings[name][0].value for holder in holders if name in holder.bindings), None)


def is_kernel(symbol: Symbol | None) -> bool:
    if not isinstance(symbol, Scope) or not isinstance(symbol.node, ast.FunctionDef) or not symbol.decorators:
        return False
    return dotted_name(symbol, _callee(symbol.decorators[-1])) in _JIT


def heuristics(kernel: Scope) -> Iterator[tuple[str, ast.expr]]:
    """Yield the parameters that are computed at launch, each with its function, in the order in which they run."""
    for decorator in filter(_is_heuristics, kernel.decorators):
        if table := _table(decorator):
            for key, function in zip(table.keys, table.values, strict=True):
                if isinstance(key, ast.Constant):
                    yield str(key.value), function


def tuners(kernel: Scope) -> list[ast.expr]:
    """Return `triton.autotune`, and any other decorator that may pass arguments of its own choice."""
    others = (node for node in kernel.decorators[:-1] if dotted_name(kernel, node) != "builtins.staticmethod")
    return [node for node in others if not (_is_heuristics(node) and _table(node))]


def may_have_hook(kernel: Scope) -> bool:
    """Return whether a hook may run before a launch. A tuner has none only if its configurations can be read."""
    for tuner in tuners(kernel):
        if not isinstance(tuner, ast.Call):
            return True
        options = {keyword.arg: keyword.value for keyword in tuner.keywords}
        configs = tuner.args[0] if tuner.args else options.get("configs")
        if configs is None or options.keys() & {"pre_hook", "reset_to_zero", None}:
            return True
        if not _are_plain(kernel, configs):
            return True
    return False


def restored_after_benchmarks(kernel: Scope) -> frozenset[str] | None:
    """Return the arguments that the autotuner resets between its runs, or None if it may not benchmark or has hooks."""
    match tuners(kernel):
        case [ast.Call(args=given) as tuner] if dotted_name(kernel, tuner.func) == "triton.autotune" and not given[2:]:
            options = {keyword.arg: keyword.value for keyword in tuner.keywords}
        case _:
            return None
    configs = given[0] if given else options.get("configs")
    if configs is None or options.keys() & {"pre_hook", "post_hook", None} or not _are_plain(kernel, configs):
        return None
    lists = [options[name] for name in ("reset_to_zero", "restore_value") if name in options]
    if _is_single(kernel, configs) or not all(isinstance(names, ast.List | ast.Tuple) for names in lists):
        return None
    return frozenset(name_of(name) for names in lists for name in ast.iter_child_nodes(names))


def _is_single(scope: Scope, items: object) -> bool:
    """Return whether a list may have just one item. The autotuner does not benchmark a lone configuration."""
    match items:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id=name)) if defined := definition_of(scope, name):
            return defined is not items and _is_single(scope, defined)
        case Scope():
            return any(_is_single(items, result.value) for result in items.returns)
        case ast.IfExp():
            return _is_single(scope, items.body) and _is_single(scope, items.orelse)
        case ast.ListComp():
            return all(_is_single(scope, clause.iter) for clause in items.generators)
        case ast.List(elts=[only]) | ast.Tuple(elts=[only]):
            return not isinstance(only, ast.Starred)
    return False


def _are_plain(scope: Scope, configs: ast.AST) -> bool:
    match configs:
        case ast.Name(id=name) | ast.Call(func=ast.Name(id=name)) if defined := definition_of(scope, name):
            if isinstance(defined, Import):
                return False
            configs = defined.node if isinstance(defined, Scope) else defined
    calls = [node for node in ast.walk(configs) if isinstance(node, ast.Call)]
    made = [call for call in calls if dotted_name(scope, call.func).endswith(".Config")]
    return bool(made) and not any(keyword.arg in ("pre_hook", None) for call in made for keyword in call.keywords)


def _callee(decorator: ast.expr) -> ast.expr:
    return decorator.func if isinstance(decorator, ast.Call) else decorator


def _is_heuristics(decorator: ast.expr) -> bool:
    match _callee(decorator):
        case ast.Attribute(attr="heuristics") | ast.Name(id="heuristics"):
            return True
    return False


def _table(decorator: ast.expr) -> ast.Dict | None:
    match decorator:
        case ast.Call(args=[ast.Dict() as table]) | ast.Call(keywords=[ast.keyword(value=ast.Dict() as table)]):
            return table
    return None
