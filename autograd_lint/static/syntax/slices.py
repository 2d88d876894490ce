"""This module parses single definitions with libcst, and maps their nodes back to the file."""

import ast
import keyword
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain
from weakref import WeakKeyDictionary

import libcst as cst
from libcst.metadata import CodePosition, CodeRange, MetadataWrapper, PositionProvider

from autograd_lint.static.source.modules import SourceFile
from autograd_lint.static.source.scopes import Excerpt, Scope

MOST_LINES = 5_000
MOST_DEPTH = 120
Position = tuple[int, int]
_KEYWORD_BEFORE_BRACKET = re.compile(rf"\b(?:{'|'.join(keyword.kwlist)})(?=\()")
_LONG_TEXT, _LARGEST_DISPLAY = 20_000, 2_000


class TooComplexError(Exception):
    """The code is past a limit of the analysis."""


class _Positions(MetadataWrapper):
    def visit_batched(self, *_: object, **__: object) -> cst.CSTNode:
        """Skip the walk that libcst would make for no visitor at all, which doubles the cost of positions."""
        return self.module


class ParsedSlice:
    """A ParsedSlice is the libcst tree of some whole lines of a file.

    libcst is ten times slower than `ast`, so it gets no more.
    """

    def __init__(self, module: SourceFile, statements: list[ast.stmt], header: range = range(0)) -> None:
        """Parse the statements. `header` holds the lines of a `def` that goes before the statements."""
        spans = (range(_first_line(statement), (statement.end_lineno or 0) + 1) for statement in statements)
        numbers = sorted({*header, *chain.from_iterable(spans)})
        lines = {number: module.lines[number - 1] for number in numbers}
        for node, code in sorted(_replacements(module, statements, lines), key=lambda pair: -pair[0].col_offset):
            _overwrite(lines, node, code)
        numbers = list(lines)
        if len(numbers) > MOST_LINES:
            raise TooComplexError(f"a definition is longer than the limit of {MOST_LINES:,} lines")
        # libcst's parser can take the process down with it on deep nesting.
        if _is_too_deep(statements):
            raise TooComplexError(f"its code is nested deeper than the limit of {MOST_DEPTH} levels")
        indented = module.lines[numbers[0] - 1].lstrip("\f")[:1].isspace()
        self.module = module
        # The file's number for each line of the slice, which count from 1.
        self._numbers = [0, 0, *numbers] if indented else [0, *numbers]
        text = "".join(f"{line}\n" for line in lines.values())
        self._tree, self._added_spaces = _parse(f"if 1:\n{text}" if indented else text)
        first = self._tree.body[0]
        self.body = first.body.body if indented and isinstance(first, cst.If) else self._tree.body
        self._pinned: dict[cst.CSTNode, tuple[Position, Position]] = {}

    def pin(self, placeholder: cst.CSTNode, outside: ast.expr) -> None:
        """Give a node the place of code that is not part of the slice, such as a decorator."""
        line, column = outside.lineno, self.module.column(outside)
        self._pinned[placeholder] = (
            (line, column),
            (line, len(self.module.lines[line - 1].partition("#")[0].rstrip()) + 1),
        )

    @cached_property
    def _ranges(self) -> Mapping[cst.CSTNode, CodeRange]:
        return _Positions(self._tree, unsafe_skip_copy=True).resolve(PositionProvider)

    def span(self, node: cst.CSTNode) -> tuple[Position, Position]:
        """Return the position of a node's first character and the one just past its last, including its parentheses."""
        if node in self._pinned:
            return self._pinned[node]
        first, last = (
            (node.lpar[0], node.rpar[-1]) if isinstance(node, cst.BaseExpression) and node.lpar else (node, node)
        )
        start, end = self._ranges[first].start, self._ranges[last].end
        return self._in_file(start), self._in_file(end)

    def _in_file(self, at: CodePosition) -> Position:
        shift = sum(column < at.column for column in self._added_spaces.get(at.line, ()))
        return self._numbers[at.line], at.column + 1 - shift


def _parse(text: str) -> tuple[cst.Module, dict[int, list[int]]]:
    """Parse the text, and return the columns of added spaces by line.

    libcst needs one in the valid `return(a if b else c)`.
    """
    try:
        return cst.parse_module(text), {}
    except cst.CSTValidationError:
        added = {
            number: [found.end() + earlier for earlier, found in enumerate(_KEYWORD_BEFORE_BRACKET.finditer(line))]
            for number, line in enumerate(text.split("\n"), 1)
        }
        return cst.parse_module(_KEYWORD_BEFORE_BRACKET.sub(r"\g<0> ", text)), added


def _replacements(
    module: SourceFile, statements: list[ast.stmt], lines: dict[int, str]
) -> Iterator[tuple[ast.expr, str]]:
    """Yield code for settled tests, and for tables of numbers, which would take libcst seconds."""
    for test, holds in module.settled.values():
        if test.lineno in lines:
            yield test, "1" if holds else "0"
    waiting: list[ast.AST] = list(statements) if sum(map(len, lines.values())) > _LONG_TEXT else []
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.List | ast.Tuple | ast.Dict) and _is_table(node):
            yield node, "..."
        else:
            waiting += ast.iter_child_nodes(node)


def _is_table(node: ast.expr) -> bool:
    size = 0
    for part in ast.walk(node):
        if not isinstance(part, ast.Constant | ast.List | ast.Tuple | ast.Dict | ast.UnaryOp | ast.USub | ast.Load):
            return False
        size += 1
    return size > _LARGEST_DISPLAY


def _overwrite(lines: dict[int, str], node: ast.expr, code: str) -> None:
    # Whatever is around the node keeps its column.
    first, last = node.lineno, node.end_lineno or 0
    before, ending = lines[first].encode()[: node.col_offset].decode(), lines[last].encode()
    after = ending[node.end_col_offset :].decode()
    width = len(lines[last]) - len(after)
    if first == last:
        lines[first] = (before + code).ljust(width) + after
        return
    lines[first], lines[last] = f"{before}({code}", ")".rjust(width) + after
    for number in range(first + 1, last):
        del lines[number]


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _is_too_deep(statements: list[ast.stmt]) -> bool:
    level: list[ast.AST] = list(statements)
    for room in range(MOST_DEPTH, 0, -1):
        level = [child for node in level if _may_be_deeper(node, room) for child in ast.iter_child_nodes(node)]
        if not level:
            return False
    return True


def _may_be_deeper(node: ast.AST, levels: int) -> bool:
    # Each level takes at least one character.
    if isinstance(node, ast.expr | ast.stmt | ast.keyword | ast.arg) and node.lineno == node.end_lineno:
        return (node.end_col_offset or 0) - node.col_offset >= levels
    return True


# A definition that several files lead to is parsed once, for as long as the loader keeps its file.
_WHOLE_FUNCTIONS = WeakKeyDictionary[Scope, tuple[ParsedSlice, cst.FunctionDef]]()


def parse_function(scope: Scope, excerpt: Excerpt | None = None) -> tuple[ParsedSlice, cst.FunctionDef]:
    """Parse a function with libcst. With an `excerpt`, its body holds only those statements."""
    if excerpt and excerpt != scope.node.body:
        return _parsed(scope, excerpt, _first_line(scope.node.body[0]))
    if scope not in _WHOLE_FUNCTIONS:
        _WHOLE_FUNCTIONS[scope] = _parsed(scope, scope.node.body, scope.last_line + 1)
    return _WHOLE_FUNCTIONS[scope]


def _parsed(scope: Scope, body: Excerpt, header_end: int) -> tuple[ParsedSlice, cst.FunctionDef]:
    parsed = ParsedSlice(scope.module, body, range(scope.line, header_end))
    return parsed, cst.ensure_type(parsed.body[0], cst.FunctionDef)


def parse_module_code(root: Scope) -> Iterator[tuple[int, ParsedSlice]]:
    """Parse each top-level statement that is no definition or import, and yield it with its first line."""
    groups: list[list[ast.stmt]] = []
    for statement in root.node.body:
        if groups and groups[-1][-1].end_lineno == statement.lineno:
            groups[-1].append(statement)
        else:
            groups.append([statement])
    passive = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
    for group in groups:
        if not all(isinstance(statement, passive) for statement in group):
            yield group[0].lineno, ParsedSlice(root.module, group)
