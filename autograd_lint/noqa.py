"""This module reads suppression comments as flake8 does, so that the same ones silence every front end."""

import io
import re
import tokenize
from functools import cached_property

from flake8.defaults import NOQA_INLINE_REGEXP

from autograd_lint.findings import Edit

# flake8 itself skips the whole file whatever codes follow. We keep to the codes, as ruff does.
_FLAKE8 = re.compile(r"8(?<=(?i:flake8))")
_FILE_COMMENT = re.compile(r"\s*# flake8[:=]\s*noqa(?:\s*:\s*(?P<codes>(?:[A-Z]+[0-9]+\b[,\s]*|AGL\b[,\s]*)+))?", re.I)


class Noqa:
    """Noqa holds the suppression comments of one file, whatever its line ends."""

    def __init__(self, source: str) -> None:
        self._text = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def silences(self, code: str, line: int) -> bool:
        return self.silences_file(code) or self._comment_for(code, line) is not None

    def names(self, code: str, line: int) -> bool:
        """Return whether the line's comment lists the code. A bare `noqa` does not."""
        comment = self._comment_for(code, line)
        return comment is not None and comment["codes"] is not None

    def silences_file(self, code: str) -> bool:
        return any(_covers(comment, code) for comment in self._file_comments)

    def edit_to_silence(self, code: str, line: int) -> Edit | None:
        """Add the code to the line's comment, or add a comment. None where no comment would do it."""
        last = self._spans.get(line, slice(line - 1, line)).stop
        text = "".join(self._lines[last - 1 : last]).rstrip("\n")
        column, addition = len(text), f"  # noqa: {code}"
        comments = [token for token in self._tokens if token.type == tokenize.COMMENT and token.start[0] == last]
        if comments and (old := NOQA_INLINE_REGEXP.search(text, comments[0].start[1])) and old["codes"]:
            column, addition = old.start("codes"), f"{code}, "
        # Something like a comment, in a string on the line, would be read first.
        lines = [*self._lines[: last - 1], f"{text[:column]}{addition}{text[column:]}\n", *self._lines[last:]]
        if not Noqa("".join(lines)).silences(code, line):
            return None
        return Edit(last, column + 1, last, column + 1, addition)

    def _comment_for(self, code: str, line: int) -> re.Match[str] | None:
        # Tokenizing is slow, and most files have no comment that could apply.
        if not any(_covers(comment, code) for comment in self._comments):
            return None
        span = self._spans.get(line, slice(line - 1, line))
        first: re.Match[str] | None = NOQA_INLINE_REGEXP.search("".join(self._lines[span]))
        return first if first and _covers(first, code) else None

    @cached_property
    def _file_comments(self) -> list[re.Match[str]]:
        if not _FLAKE8.search(self._text):
            return []
        return list(filter(None, map(_FILE_COMMENT.match, self._lines)))

    @cached_property
    def _comments(self) -> list[re.Match[str]]:
        return [*NOQA_INLINE_REGEXP.finditer(self._text), *filter(None, map(NOQA_INLINE_REGEXP.search, self._lines))]

    @cached_property
    def _lines(self) -> list[str]:
        return io.StringIO(self._text).readlines()

    @cached_property
    def _spans(self) -> dict[int, slice]:
        # Lines that a backslash or a multi-line string joins share a comment. Lines in brackets do not. flake8 keeps
        # this inside its processor, which needs a run's private options. A test holds the two together.
        spans: dict[int, slice] = {}
        first = 0
        for token in self._tokens:
            if token.type == tokenize.DEDENT:
                continue
            first = first or token.start[0]
            if token.type in (tokenize.NL, tokenize.NEWLINE):
                last = token.end[0]
                if last > first:
                    spans.update(dict.fromkeys(range(first, last + 1), slice(first - 1, last)))
                first = 0
        return spans

    @cached_property
    def _tokens(self) -> list[tokenize.TokenInfo]:
        try:
            return list(tokenize.generate_tokens(io.StringIO(self._text).readline))
        except (tokenize.TokenError, SyntaxError, ValueError):
            return []


def _covers(comment: re.Match[str], code: str) -> bool:
    codes = comment["codes"]
    return codes is None or code.startswith(tuple(codes.replace(",", " ").split()))
