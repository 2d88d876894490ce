"""This module finds the Functions that a file defines, and where the backward of each one is."""

import os
from dataclasses import dataclass
from pathlib import Path

from autograd_lint.static.source.definitions import Definition
from autograd_lint.static.source.loader import Loader
from autograd_lint.static.source.locate import locate
from autograd_lint.static.source.symbols import Resolver


@dataclass(frozen=True)
class DeclaredFunction:
    """A DeclaredFunction is a Function that a file defines, with the lines that hold its backward."""

    name: str
    path: str
    line: int
    # False where it certainly has none, as for one that serves inference.
    has_backward: bool
    # The file and lines that hold its backward or, where that cannot be read, its whole definition.
    backward_path: str
    backward_lines: range
    # Whether a base class gives it that backward.
    inherits: bool


def declared_in(loader: Loader, path: str, source: str) -> list[DeclaredFunction]:
    """Return the Functions that a file defines. Raises UnreadableError if it cannot be parsed."""
    resolver = Resolver(loader, loader.under_check(Path(os.path.abspath(path)), source))
    return [_declared(path, definition) for definition in locate(resolver).definitions]


def _declared(path: str, definition: Definition) -> DeclaredFunction:
    node, backward = definition.node, definition.backward
    where, lines = path, range(node.lineno, (node.end_lineno or node.lineno) + 1)
    if backward and (scope := backward.scope):
        first = min([scope.line, *(decorator.lineno for decorator in scope.decorators)])
        where, lines = str(scope.module.path), range(first, scope.last_line + 1)
    has_backward = backward is not None or not definition.complete
    inherits = backward is not None and backward.owner not in (None, definition.scope)
    return DeclaredFunction(definition.name, path, node.lineno, has_backward, where, lines, inherits)
