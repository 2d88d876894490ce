"""A file's bytes as text for the engine, and edits to that text as the file's new bytes."""

import ast
import io
import tokenize
import warnings
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import Protocol

from autograd_lint.findings import Edit
from autograd_lint.static.source.modules import MOST_CHARACTERS


class UnreadableError(Exception):
    """The bytes are not a Python file or a notebook. The message says why."""

    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


class Document(Protocol):
    # What the engine checks. Findings count their lines in it.
    text: str

    @property
    def lines(self) -> list[str]:
        """The lines of `text` as the user wrote them."""

    @property
    def set_aside(self) -> list[tuple[int, str]]:
        """Code left out of `text` because it does not parse, each part with its first line."""

    def locate(self, line: int) -> tuple[int | None, int]:
        """The cell, if there are cells, and the line that the user sees."""

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The file with these edits, which do not overlap. Raises ValueError if any other byte would change."""


class Script:
    def __init__(self, data: bytes) -> None:
        self._data = data
        try:
            self._encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
            self.text = data.decode(self._encoding)
        except UnicodeDecodeError as error:
            byte, line = error.object[error.start], error.object.count(b"\n", 0, error.start) + 1
            reason = f"byte {byte:#x} is not {error.encoding}; save the file as UTF-8, or give it a coding line"
            raise UnreadableError(reason, line) from error
        except (SyntaxError, LookupError, UnicodeError) as error:
            raise UnreadableError(f"{error}; save the file as UTF-8") from error
        refuse_if_too_long(len(self.text))

    @cached_property
    def lines(self) -> list[str]:
        return split_lines(self.text)

    @property
    def set_aside(self) -> list[tuple[int, str]]:
        return []

    def locate(self, line: int) -> tuple[int | None, int]:
        return None, line

    def edited(self, edits: Iterable[Edit]) -> bytes:
        if self.text.encode(self._encoding) != self._data:
            raise ValueError(f"{self._encoding} would spell other characters in it differently")
        return apply_edits(self.lines, edits).encode(self._encoding)


def open_document(path: str, data: bytes) -> Document:
    if path.endswith(".ipynb"):
        from autograd_lint.cli.notebooks import Notebook

        return Notebook(data)
    return Script(data)


def refuse_if_too_long(characters: int) -> None:
    """The engine would refuse it too, but only once we had split it into lines, at many times its size in memory."""
    if characters > MOST_CHARACTERS:
        raise UnreadableError(f"its code is longer than the limit of {MOST_CHARACTERS:,} characters")


def split_lines(text: str) -> list[str]:
    """Lines as Python counts them, each with its own ending. `str.splitlines` also breaks at a form feed."""
    return io.StringIO(text, newline="").readlines()


def apply_edits(lines: list[str], edits: Iterable[Edit], first_line: int = 1) -> str:
    """The text with the edits made. A new line ends as the line where its edit starts does."""
    text, starts = "".join(lines), [0, *accumulate(map(len, lines))]
    pieces, done = [], 0
    for edit in sorted(edits, key=span):
        first, last = edit.line - first_line, edit.end_line - first_line
        if not 0 <= first <= last <= len(lines):
            raise ValueError("the repair reaches outside its cell or file")
        # The last line may have no ending of its own.
        endings = [line[len(line.rstrip("\r\n")) :] for line in lines[max(first - 1, 0) : first + 1]]
        ending = next(filter(None, reversed(endings)), "\n")
        pieces += [text[done : starts[first] + edit.column - 1], edit.text.replace("\n", ending)]
        done = starts[last] + edit.end_column - 1
    return "".join(pieces) + text[done:]


def span(edit: Edit) -> tuple[tuple[int, int], tuple[int, int]]:
    return (edit.line, edit.column), (edit.end_line, edit.end_column)


def parse_error(text: str) -> Exception | None:
    """Why Python would not parse the text, if it would not."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            ast.parse(text)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return error
    return None
