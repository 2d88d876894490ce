"""This module synthesises a `def` for a lambda or for an operator's schema, on the lines of the original."""

import ast
import re

from autograd_lint.static.source.modules import SourceFile, UnreadableError
from autograd_lint.static.source.scopes import Scope

_SCHEMA = re.compile(r"[^(]*\((.*)\)\s*->\s*(.*)", re.DOTALL)
_COMMA = re.compile(r",(?![^\[(]*[\])])")
_TYPES = {"SymInt": "int", "Scalar": "float", "ScalarType": "dtype", "Device": "device"}


def function_for_lambda(scope: Scope, node: ast.Lambda) -> Scope | None:
    """Return a function for a lambda. The body keeps its columns, and `return` takes the place of `lambda`."""
    lines = [line.encode() for line in scope.module.lines[node.lineno - 1 : node.end_lineno]]
    lines[-1] = lines[-1][: node.end_col_offset]
    start = sum(len(line) + 1 for line in lines[: node.body.lineno - node.lineno]) + node.body.col_offset
    text = b"\n".join(lines)
    head, body = text[node.col_offset : start].decode(), text[start:].decode()
    # The parentheses around a body are not part of its node.
    opening = "return(" + "(" * re.sub(r"#.*", "", head).rpartition(":")[2].count("(")
    first, newline, others = re.sub(r"[^\n]", " ", head).partition("\n")
    indent = " " * max(scope.module.column(node) - 1, 1)
    code = f"{indent}{opening.ljust(len(first))}{newline}{others}{body})"
    return _function(scope, node.lineno - 1, f"def _({ast.unparse(node.args)}):\n{code}")


def function_for_schema(scope: Scope, line: int, name: str, schema: str) -> Scope | None:
    """Return a function for a schema such as `scale(Tensor x, float factor=2.0) -> Tensor`."""
    found = _SCHEMA.fullmatch(re.sub(r"(?<=Tensor)\([^)]*\)", "", schema))
    if not found:
        return None
    parameters = [_parameter(text) for text in _parts(found[1])]
    results = [_annotation(text.split()[0]) for text in _parts(found[2].strip().removeprefix("(").removesuffix(")"))]
    result = results[0] if len(results) == 1 else f"tuple[{', '.join(results) or '()'}]"
    return _function(scope, line, f"def {name}({', '.join(parameters)}) -> {result}: ...")


def _parts(text: str) -> list[str]:
    return [" ".join(part.split()) for part in _COMMA.split(text) if part.strip()]


def _parameter(text: str) -> str:
    declared, _, default = text.partition("=")
    kind, _, name = declared.strip().rpartition(" ")
    if not kind:
        return name
    return f"{name}: {_annotation(kind)} = {default}" if default else f"{name}: {_annotation(kind)}"


def _annotation(kind: str) -> str:
    if kind.endswith("?"):
        return f"{_annotation(kind[:-1])} | None"
    if kind.endswith("]"):
        return f"list[{_annotation(kind.rpartition('[')[0])}]"
    return _TYPES.get(kind, kind)


def _function(scope: Scope, line: int, text: str) -> Scope | None:
    module = SourceFile(scope.module.path, "\n" * (line - 1) + text)
    module.original = scope.module
    try:
        (node,) = module.parse().body
    except (UnreadableError, ValueError):
        return None
    return Scope(node, module, scope) if isinstance(node, ast.FunctionDef) else None
