"""An expression as libcst sees it, with its parentheses and commas.

libcst is ten times slower than `ast`, so it gets one statement at a time, and only for a finding or a repair.
"""

import ast
import re
from functools import lru_cache
from typing import NamedTuple

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from autograd_lint.static.source.modules import Module, Span
from autograd_lint.static.source.scopes import Scope


class Concrete(NamedTuple):
    node: cst.BaseExpression
    span: Span

    @property
    def ends_with_comma(self) -> bool:
        elements = self.node.elements if isinstance(self.node, cst.List | cst.Tuple) else ()
        return bool(elements) and isinstance(elements[-1].comma, cst.Comma)


def concrete(scope: Scope, node: ast.expr) -> Concrete | None:
    """None unless both parsers find an expression in the same place."""
    statement = _statement_with(scope.node, node)
    return _expressions_in(scope.module, statement).get(scope.module.bare_span(node)) if statement else None


def _statement_with(root: ast.AST, node: ast.expr) -> ast.stmt | None:
    """The innermost."""
    found, waiting = root if isinstance(root, ast.stmt) else None, [root]
    while waiting:
        for child in ast.iter_child_nodes(waiting.pop()):
            if isinstance(child, ast.match_case | ast.ExceptHandler):
                waiting.append(child)
            elif isinstance(child, ast.stmt) and _holds(child, node):
                found, waiting = child, [child]
                break
    return found


def _holds(statement: ast.stmt, node: ast.expr) -> bool:
    end = (statement.end_lineno or 0, statement.end_col_offset or 0)
    return (statement.lineno, statement.col_offset) <= (node.lineno, node.col_offset) < end


@lru_cache(maxsize=8)
def _expressions_in(module: Module, statement: ast.stmt) -> dict[Span, Concrete]:
    """By the span that `ast` gives each."""
    (first_line, column), _ = whole = module.bare_span(statement)
    before = module.lines[first_line - 1][: column - 1]
    # Everything keeps its column, and is on line 2 or later.
    indent = before if before.isspace() else " " * len(before)
    head = "if 1:" if indent.lstrip("\f") else ""
    code = re.sub(r"^elif\b", "if  ", module.code_in(whole))
    try:
        tree = cst.parse_module(f"{head}\n{indent}{code}\n")
        ranges = MetadataWrapper(tree, unsafe_skip_copy=True).resolve(PositionProvider)
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        return {}

    def span(first: cst.CSTNode, last: cst.CSTNode) -> Span:
        start, end = ranges[first].start, ranges[last].end
        return (start.line + first_line - 2, start.column + 1), (end.line + first_line - 2, end.column + 1)

    found = {}
    for node in ranges:
        if isinstance(node, cst.BaseExpression):
            bare = full = span(node, node)
            if node.lpar:
                full = span(node.lpar[0], node.rpar[-1])
                if isinstance(node, cst.Tuple | cst.GeneratorExp):
                    # For these two, `ast` counts the innermost pair.
                    bare = span(node.lpar[-1], node.rpar[0])
            found[bare] = Concrete(node, full)
    return found
