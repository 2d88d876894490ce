"""This module answers syntactic questions about a scope, so that the layers above never touch `ast` nodes."""

import ast

from autograd_lint.static.source.scopes import Scope, name_of

_COLLECTIONS = (ast.Tuple, ast.List, ast.ListComp, ast.GeneratorExp, ast.Dict)


def is_dataclass(cls: Scope) -> bool:
    return any(name_of(getattr(decorator, "func", decorator)) == "dataclass" for decorator in cls.decorators)


def count_fields(cls: Scope) -> int:
    """Count the annotated names in a class body."""
    return sum(isinstance(statement, ast.AnnAssign) for statement in cls.node.body)


def returns_variable(function: Scope, name: str) -> bool:
    return any(isinstance(result.value, ast.Name) and result.value.id == name for result in function.returns)


def returns_collection(function: Scope) -> bool:
    """Return whether some `return` holds a tuple, list, dict or generator that is written out."""
    return any(isinstance(result.value, _COLLECTIONS) for result in function.returns)


def returns_only_none(function: Scope) -> bool:
    """Return whether the function has a `return`, and each one holds None or a tuple of None."""
    results = [statement.value for statement in function.returns]
    entries = [entry for result in results for entry in (result.elts if isinstance(result, ast.Tuple) else [result])]
    return bool(results) and all(isinstance(entry, ast.Constant) and entry.value is None for entry in entries)


def tuple_sizes(function: Scope) -> set[int | None]:
    """Return the lengths of the tuples that a function returns, at once or through a name.

    None stands for any other result.
    """
    results: list[object] = []
    for statement in function.returns:
        bindings = function.bindings.get(statement.value.id) if isinstance(statement.value, ast.Name) else None
        results += [binding.value for binding in bindings] if bindings else [statement.value]
    return {len(result.elts) if isinstance(result, ast.Tuple) else None for result in results}


def ends_by_raising(function: Scope) -> bool:
    return isinstance(function.node.body[-1], ast.Raise)


def free_variables(function: Scope) -> set[str]:
    return {node.id for node in function.expressions() if isinstance(node, ast.Name)} - function.bindings.keys()


def identifiers_in(scope: Scope) -> set[str]:
    """Return the names of all variables and attributes in a definition."""
    return {name_of(node) for node in ast.walk(scope.node) if isinstance(node, ast.Name | ast.Attribute)}


def deletes(scope: Scope, name: str) -> bool:
    return any(isinstance(read.ctx, ast.Del) for read in scope.reads_of(name))


def is_read_only_as_returned_item(function: Scope, name: str) -> bool:
    """Return whether every read of a variable is an item of a returned tuple, and nothing updates the variable."""
    results = (statement.value for statement in function.returns)
    items = {item for result in results if isinstance(result, ast.Tuple) for item in result.elts}
    is_updated = any(binding.value is None for binding in function.bindings.get(name, ()))
    return not is_updated and set(function.reads_of(name)) <= items


def is_used_after(scope: Scope, name: str, line: int) -> bool:
    """Return whether a variable is read below a line before it is bound again, not counting apply, print and assert."""
    idle: list[ast.AST] = [call for _, call in scope.calls("apply", "print")]
    idle += (statement for statement in scope.statements if isinstance(statement, ast.Assert))
    ignored = {node for part in idle for node in ast.walk(part)}
    later_bindings = (binding.line for binding in scope.bindings.get(name, []) if binding.line > line)
    rebound = min(later_bindings, default=scope.last_line)
    return any(line < read.lineno <= rebound and read not in ignored for read in scope.reads_of(name))


def calls_own_backward(root: Scope) -> bool:
    """Return whether a file calls a `backward` method as a hand-written backward pass does, and not as autograd's."""
    owners = ((ast.unparse(call.func).rpartition(".")[0], call) for _, call in root.calls("backward"))
    return any(
        owner.partition(".")[0] == "self" or (call.args and not owner.endswith("autograd")) for owner, call in owners
    )


def sets_on_grad_fn(root: Scope, name: str) -> bool:
    """Return whether a file may set an attribute on an output's grad_fn, which is the ctx of that call."""
    for scope, _ in root.uses("grad_fn"):
        stored = (holder for holder, node in scope.uses(name) if isinstance(getattr(node, "ctx", None), ast.Store))
        if scope in stored or any(holder is scope for holder, _ in scope.calls("setattr")):
            return True
    return False
