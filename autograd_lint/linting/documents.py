"""This module decodes a file for the engine, and turns edits of that text back into the file's bytes."""

import io
import os
import tokenize
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from autograd_lint.findings import Edit, Finding
from autograd_lint.static.source.modules import MOST_CHARACTERS, UnreadableError, parse_any_version, parse_quietly

# Far above the engine's limit for source, because a notebook also holds its outputs.
MOST_BYTES = 200_000_000
Span = tuple[tuple[int, int], tuple[int, int]]


class Splice(NamedTuple):
    """A Splice replaces the characters between two offsets of a text."""

    start: int
    end: int
    text: str


class Document:
    """A Document is a decoded Python file. Editing it changes no byte outside the edits. A notebook is a subclass."""

    is_python = True
    # Cells that may hold autograd code, and are not in `text`.
    unread_cells = 0

    def __init__(self, text: str, data: bytes | None = None, encoding: str = "utf-8") -> None:
        # What the engine checks. Findings count their lines in it.
        self.text = text
        self.data = text.encode(errors="replace") if data is None else data
        # Code left out of `text` because it does not parse, each part with its first line.
        self.set_aside: list[tuple[int, str]] = []
        self._encoding = encoding

    @cached_property
    def lines(self) -> list[str]:
        """Return the lines of `text` as the user wrote them."""
        return split_lines(self.text)

    def locate(self, line: int) -> tuple[int | None, int]:
        """Return the cell, if there are cells, and the line that the user sees."""
        return None, line

    def placed(self, finding: Finding) -> Finding:
        """Return a finding of `text`, with its columns as in `lines`."""
        return finding

    def edited(self, edits: Sequence[Edit]) -> bytes:
        """Return the file with these edits, which do not overlap. Raises ValueError if any other byte would change."""
        if self.text.encode(self._encoding) != self.data:
            raise ValueError(f"{self._encoding} would spell other characters in it differently")
        return spliced(self.text, splices(self.lines, edits)).encode(self._encoding)


def decode(data: bytes) -> Document:
    try:
        encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        byte, line = error.object[error.start], error.object.count(b"\n", 0, error.start) + 1
        reason = f"byte {byte:#x} is not {error.encoding}; save the file as UTF-8, or give it a coding line"
        raise UnreadableError(reason, line) from error
    except (SyntaxError, LookupError, UnicodeError) as error:
        raise UnreadableError(f"{error}; save the file as UTF-8") from error
    refuse_if_too_long(len(text))
    return Document(text, data, encoding)


def refuse_if_too_long(characters: int) -> None:
    """Raise UnreadableError for an oversized text, before splitting it into lines takes many times its size
    in memory.
    """
    if characters > MOST_CHARACTERS:
        raise UnreadableError(f"its code is longer than the limit of {MOST_CHARACTERS:,} characters")


def split_lines(text: str) -> list[str]:
    """Return lines as Python counts them, each with its own ending. `str.splitlines` also breaks at a form feed."""
    return io.StringIO(text, newline="").readlines()


def splices(lines: list[str], edits: Iterable[Edit], first_line: int = 1) -> list[Splice]:
    """Return the edits by offset in the text, in order. A new line ends as the line where its edit starts does."""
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


def span(edit: Edit) -> Span:
    return (edit.line, edit.column), (edit.end_line, edit.end_column)


def parse_error(text: str, *, any_version: bool = True) -> Exception | None:
    """Return the reason why the text is not Python, or not that of the running version, if there is one."""
    try:
        (parse_any_version if any_version else parse_quietly)(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        return error
    return None


def read_source(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MOST_BYTES:
                raise UnreadableError(f"it is larger than the limit of {MOST_BYTES // 1_000_000} MB")
            return file.readall()
    except OSError as error:
        raise UnreadableError(error.strerror or str(error)) from error
