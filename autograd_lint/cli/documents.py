"""A file's bytes as text for the engine, and edits to that text as the file's new bytes."""

import ast
import io
import tokenize
import warnings
from collections.abc import Iterable
from enum import Enum
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Protocol

from autograd_lint.findings import Edit, Finding
from autograd_lint.static.source.modules import MOST_CHARACTERS


class Gap(Enum):
    """What was not checked, and why. The summary counts each."""

    NOT_ANALYSED = "Function", "that could not be analysed in full"
    TOO_HARD = "file", "that could not be analysed"
    UNREADABLE = "file", "that could not be read"
    SILENCED = "file", "with every rule silenced"
    FOREIGN_NOTEBOOK = "notebook", "in another language"
    CELL = "cell", "that could not be read as Python"
    EXCLUDED = "path", "that the settings exclude"
    IGNORED = "path", "that git ignores"


class UnreadableError(Exception):
    """The bytes are not a Python file or a notebook. The message says why."""

    def __init__(self, reason: str, line: int = 1) -> None:
        super().__init__(reason)
        self.line = line


class Splice(NamedTuple):
    start: int
    end: int
    text: str


class Document(Protocol):
    data: bytes
    # What the engine checks. Findings count their lines in it.
    text: str
    # Parts that may hold autograd code, and are not in `text`.
    gaps: list[Gap]

    @property
    def lines(self) -> list[str]:
        """The lines of `text` as the user wrote them."""

    @property
    def set_aside(self) -> list[tuple[int, str]]:
        """Code left out of `text` because it does not parse, each part with its first line."""

    def locate(self, line: int) -> tuple[int | None, int]:
        """The cell, if there are cells, and the line that the user sees."""

    def placed(self, finding: Finding) -> Finding:
        """A finding of `text`, with its columns as in `lines`."""

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The file with these edits, which do not overlap. Raises ValueError if any other byte would change."""


class Script:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.gaps: list[Gap] = []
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

    def placed(self, finding: Finding) -> Finding:
        return finding

    def edited(self, edits: Iterable[Edit]) -> bytes:
        if self.text.encode(self._encoding) != self.data:
            raise ValueError(f"{self._encoding} would spell other characters in it differently")
        return spliced(self.text, splices(self.lines, edits)).encode(self._encoding)


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def open_document(path: str, data: bytes) -> Document:
    if is_notebook(path):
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


def splices(lines: list[str], edits: Iterable[Edit], first_line: int = 1) -> list[Splice]:
    """The edits by offset in the text, in order. A new line ends as the line where its edit starts does."""
    starts = [0, *accumulate(map(len, lines))]
    found = []
    for edit in sorted(edits, key=span):
        first, last = edit.line - first_line, edit.end_line - first_line
        if not 0 <= first <= last <= len(lines):
            raise ValueError("the repair reaches outside its cell or file")
        # The last line may have no ending of its own.
        endings = [line[len(line.rstrip("\r\n")) :] for line in lines[max(first - 1, 0) : first + 1]]
        ending = next(filter(None, reversed(endings)), "\n")
        start, end = starts[first] + edit.column - 1, starts[last] + edit.end_column - 1
        found.append(Splice(start, end, edit.text.replace("\n", ending)))
    return found


def spliced(text: str, changes: Iterable[Splice]) -> str:
    pieces, done = [], 0
    for start, end, new in changes:
        pieces += [text[done:start], new]
        done = end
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
