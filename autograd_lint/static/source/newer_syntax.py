"""This module lets `ast` index a file whose syntax is newer than the running Python.

libcst parses the file, and each newer form is overwritten with an older one of the same extent, so that every other
node keeps its position. Only the index sees the result: the abstract interpreter parses the original text.
"""

import re
from collections.abc import Sequence
from itertools import accumulate

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

# libcst's parser recurses on the native stack, and crashes the process on chains many times longer than these.
_MOST_NESTING, _MOST_ELIFS = 500, 2_000
_TOKEN = re.compile(r"""#[^\n]*|\\\n|[-+*/%@&|^~.<>()\[\]{},\n]|\b(?:not|and|or|if|for|lambda|await)\b""")
_DEFINITION = re.compile(r"^(?:@.*\n)*(?:class|def) ", re.MULTILINE)
# By name, since older releases of libcst lack some of these classes.
_INTERPOLATED = ("FormattedString", "TemplatedString")
_FIELDS = ("FormattedStringExpression", "TemplatedStringExpression")


def with_older_syntax(text: str) -> str | None:
    """Return the text with its newer forms overwritten, or None if libcst cannot parse it either.

    In a text with a real error, only the top-level statements above it are overwritten, so that `ast` blames the error.
    """
    if not _is_shallow(text):
        return None
    try:
        try:
            return _Masker(text).masked()
        except cst.ParserSyntaxError as error:
            # libcst may place an error on the line after it.
            above = "\n".join(text.split("\n")[: error.raw_line - 1])
            end = max((found.start() for found in _DEFINITION.finditer(above)), default=0)
            return _Masker(text[:end]).masked() + text[end:]
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError, KeyError, UnicodeError):
        # In a long chain of `elif`, libcst's visitors turn a RecursionError into a KeyError.
        return None


def _is_shallow(text: str) -> bool:
    """Bound the depth of any expression by counting the operators since the last comma, in each open bracket."""
    chains = [0]
    for token in _TOKEN.findall(text):
        if token in "([{":
            chains[-1] += 1
            chains.append(0)
        elif token in ")]}":
            chains = chains[:-1] or chains
        elif token == "," or (token == "\n" and len(chains) == 1):
            chains[-1] = 0
        elif token[0] not in "#\\\n":
            chains[-1] += 1
        if sum(chains) > _MOST_NESTING:
            return False
    return text.count("elif") <= _MOST_ELIFS


class _Masker:
    """A masker overwrites the text in UTF-8, since `ast` counts columns in bytes."""

    def __init__(self, text: str) -> None:
        self._tree = cst.parse_module(text)
        self._ranges = MetadataWrapper(self._tree, unsafe_skip_copy=True).resolve(PositionProvider)
        self._lines, self._original = text.split("\n"), text.encode()
        self._starts = [0, *accumulate(len(line.encode()) + 1 for line in self._lines)]
        self._data = bytearray(self._original)

    def masked(self) -> str:
        waiting: list[cst.CSTNode] = [self._tree]
        while waiting:
            waiting += self._mask(waiting.pop())
        return self._data.decode()

    def _mask(self, node: cst.CSTNode) -> Sequence[cst.CSTNode]:
        """Overwrite one node if its form is new, and return the parts of it that are still in the text."""
        kind = type(node).__name__
        match node:
            case cst.BaseString() if fields := _fields_of(node):
                return self._as_parentheses(*self._span(node), fields[1:])
            case cst.TypeAlias():
                return self._as_parentheses(self._span(node)[0], self._span([node.value, *node.value.rpar][-1])[1], [])
            case cst.FunctionDef(type_parameters=cst.TypeParameters() as parameters):
                self._drop_type_parameters(parameters, has_parentheses=True)
                return [child for child in node.children if child is not parameters]
            case cst.ClassDef(type_parameters=cst.TypeParameters() as parameters):
                self._drop_type_parameters(parameters, has_parentheses=isinstance(node.lpar, cst.LeftParen))
                return [child for child in node.children if child is not parameters]
            case cst.Index(star="*") | cst.Annotation(annotation=cst.StarredElement()) | cst.ExceptStarHandler():
                self._drop_star(node)
            case cst.ListComp(elt=cst.StarredElement() as item) | cst.SetComp(elt=cst.StarredElement() as item):
                self._drop_star(item)
            case cst.GeneratorExp(elt=cst.StarredElement() as item):
                self._drop_star(item)
            case _ if kind == "StarredDictComp":
                self._drop_star(node)
                self._drop_star(node)
            case _ if kind.startswith("LazyImport"):
                start, end = self._span(node)
                self._data[start:end] = re.sub(rb"^lazy(\s+)(\w+)", rb"\2    \1", self._original[start:end])
        if isinstance(node, cst.ExceptHandler | cst.ExceptStarHandler) and isinstance(node.type, cst.Tuple):
            for comma in (element.comma for element in node.type.elements if not node.type.lpar):
                if isinstance(comma, cst.Comma):
                    self._data[self._original.index(b",", self._span(comma)[0])] = ord("|")
        return node.children

    def _span(self, node: cst.CSTNode) -> tuple[int, int]:
        start, end = (
            self._starts[at.line - 1] + len(self._lines[at.line - 1][: at.column].encode())
            for at in (self._ranges[node].start, self._ranges[node].end)
        )
        return start, end

    def _blank(self, start: int, end: int, opening: bytes, closing: bytes) -> None:
        self._data[start:end] = opening + re.sub(rb"[^\n]", b" ", self._original[start + 1 : end - 1]) + closing

    def _as_parentheses(self, start: int, end: int, kept: list[cst.CSTNode]) -> list[cst.CSTNode]:
        # The fields of an f-string stay, as a chain of calls, so that the index still sees the names in them.
        self._blank(start, end, b"(", b")")
        for expression in kept:
            start, end = self._span(expression)
            self._data[start:end] = self._original[start:end]
            self._data[self._original.rindex(b"{", 0, start)] = ord("(")
            self._data[self._original.index(b"}", end)] = ord(")")
        return kept

    def _drop_type_parameters(self, parameters: cst.TypeParameters, *, has_parentheses: bool) -> None:
        # The opening parenthesis moves to the place of `[`, so that line breaks stay inside brackets.
        start, end = self._span(parameters)
        self._blank(start, end, b"(", b" " if has_parentheses else b")")
        if has_parentheses:
            self._data[self._original.index(b"(", end)] = ord(" ")

    def _drop_star(self, node: cst.CSTNode) -> None:
        self._data[self._data.index(b"*", self._span(node)[0])] = ord(" ")


def _fields_of(node: cst.CSTNode) -> list[cst.CSTNode]:
    """Return an interpolated string itself, followed by the expressions of its fields; or nothing for other nodes."""
    if isinstance(node, cst.ConcatenatedString):
        parts = [_fields_of(node.left), _fields_of(node.right)]
        return [node, *parts[0][1:], *parts[1][1:]] if any(parts) else []
    if type(node).__name__ not in _INTERPOLATED:
        return []
    return [node, *(part.expression for part in node.parts if type(part).__name__ in _FIELDS)]  # type: ignore[attr-defined]
