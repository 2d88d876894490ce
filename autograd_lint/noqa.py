"""Suppression comments, read as flake8 reads them, so that every front end is silenced by the same ones."""

import io
import re
import tokenize
from functools import cached_property

_ON_LINE = re.compile(r"# noqa(?::\s?(?P<codes>(?:[A-Z]+[0-9]+[,\s]*)+))?", re.IGNORECASE)
_ON_FILE = re.compile(r"^[^\S\n]*# flake8[:=][^\S\n]*noqa", re.IGNORECASE | re.MULTILINE)


class Noqa:
    """The suppression comments of one file, whatever its line ends."""

    def __init__(self, source: str) -> None:
        self._text = source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")

    def silences(self, code: str, line: int) -> bool:
        if self._whole_file:
            return True
        # Tokenizing is slow, and most files have no comment that could apply.
        if not any(_covers(comment, code) for comment in self._comments):
            return False
        span = self._spans.get(line, slice(line - 1, line))
        first = _ON_LINE.search("".join(self._lines[span]))
        return first is not None and _covers(first, code)

    @cached_property
    def _whole_file(self) -> bool:
        return _ON_FILE.search(self._text) is not None

    @cached_property
    def _comments(self) -> list[re.Match[str]]:
        return list(_ON_LINE.finditer(self._text)) + list(filter(None, map(_ON_LINE.search, self._lines)))

    @cached_property
    def _lines(self) -> list[str]:
        return io.StringIO(self._text).readlines()

    @cached_property
    def _spans(self) -> dict[int, slice]:
        """Lines that a backslash or a multi-line string joins share a comment. Lines in brackets do not."""
        spans: dict[int, slice] = {}
        first = 0
        try:
            for token in tokenize.generate_tokens(io.StringIO(self._text).readline):
                if token.type == tokenize.DEDENT:
                    continue
                first = first or token.start[0]
                if token.type in (tokenize.NL, tokenize.NEWLINE):
                    last = token.end[0]
                    if last > first:
                        spans.update(dict.fromkeys(range(first, last + 1), slice(first - 1, last)))
                    first = 0
        except (tokenize.TokenError, SyntaxError, ValueError):
            return {}
        return spans


def _covers(comment: re.Match[str], code: str) -> bool:
    codes = comment["codes"]
    return codes is None or code.startswith(tuple(codes.replace(",", " ").split()))
