"""This module works out the input that each entry of backward's result, and each argument of apply, stands for by its
position.

A hint follows from where code is written, and never from its value, so this needs no evaluation.
"""

import ast
from collections.abc import Iterator
from itertools import count, islice, takewhile

from autograd_lint.static.results import Hint
from autograd_lint.static.source.definitions import Definition, class_definition, follow_member, is_function_class
from autograd_lint.static.source.locate import locate, resolve_in_method, self_symbol
from autograd_lint.static.source.scopes import Scope
from autograd_lint.static.source.symbols import Member, Resolver


def hints(resolver: Resolver) -> list[Hint]:
    targets, module = locate(resolver), resolver.root.module
    rows = [(definition, row) for definition in targets.definitions for row in _results(definition, resolver)]
    for scope in targets.callers:
        rows += _apply_calls(scope, resolver)
    # Subclasses can share a backward. The class that comes first, which is the base, names its entries.
    found: dict[ast.expr, Hint] = {}
    for definition, row in rows:
        placed = takewhile(lambda node: not isinstance(node, ast.Starred), row)
        for node, name in zip(placed, _input_names(definition), strict=False):
            found.setdefault(node, Hint(node.lineno, module.column(node), name))
    return sorted(found.values())


def _input_names(definition: Definition) -> Iterator[str]:
    forward = definition.methods.get("forward")
    if not (forward and forward.scope and isinstance(forward.scope.node, ast.FunctionDef)):
        return
    takes_ctx = not definition.library and "setup_context" not in definition.methods
    yield from forward.scope.parameters[takes_ctx + bool(forward.decorator("classmethod")) :]
    if rest := forward.scope.node.args.vararg:
        yield from (f"{rest.arg}[{index}]" for index in count())


def _results(definition: Definition, resolver: Resolver) -> Iterator[list[ast.expr]]:
    backward = definition.backward and definition.backward.scope
    if not backward or backward.module is not resolver.root.module or definition.result_may_be_changed():
        return
    has_one_input = len(list(islice(_input_names(definition), 2))) == 1
    for statement in backward.returns:
        value = statement.value
        # `gradients = dx, None`, and then `return gradients`.
        if isinstance(value, ast.Name) and len(bindings := backward.bindings.get(value.id, [])) == 1:
            value = bindings[0].value if isinstance(bindings[0].value, ast.Tuple) else value
        yield from _written_entries(value, has_one_input)


def _written_entries(value: ast.expr | None, has_one_input: bool) -> Iterator[list[ast.expr]]:
    """Yield the entries that a returned expression spells out.

    With several inputs, what may be a whole tuple has none.
    """
    match value:
        case ast.Tuple():
            yield value.elts
        case ast.IfExp():
            yield from _written_entries(value.body, has_one_input)
            yield from _written_entries(value.orelse, has_one_input)
        case ast.expr() if has_one_input:
            yield [value]
        case ast.BinOp(op=ast.Add()):
            yield from _written_entries(value.left, has_one_input)
        case ast.BinOp(op=ast.Mult(), left=ast.Tuple() | ast.List()) | ast.BinOp(right=ast.Tuple() | ast.List()):
            pass
        case ast.BinOp() | ast.UnaryOp() | ast.Constant():
            yield [value]


def _apply_calls(scope: Scope, resolver: Resolver) -> Iterator[tuple[Definition, list[ast.expr]]]:
    this = self_symbol(resolver, scope)
    for node in scope.expressions():
        if not isinstance(node, ast.Call):
            continue
        match follow_member(resolver, resolve_in_method(resolver, scope, node.func, this)):
            case Member(cls, "apply") if is_function_class(resolver, cls):
                definition = class_definition(resolver, cls)
                # An apply of its own may take other arguments than forward does.
                if "apply" not in definition.methods:
                    yield definition, node.args
