"""Suppression comments, read as flake8 reads them, so that every front end is silenced by the same ones."""

import io
import re
import tokenize
from functools import cached_property

from flake8.defaults import NOQA_FILE, NOQA_INLINE_REGEXP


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
        first = NOQA_INLINE_REGEXP.search("".join(self._lines[span]))
        return first is not None and _covers(first, code)

    @cached_property
    def _whole_file(self) -> bool:
        return any(map(NOQA_FILE.match, self._lines))

    @cached_property
    def _comments(self) -> list[re.Match[str]]:
        return [*NOQA_INLINE_REGEXP.finditer(self._text), *filter(None, map(NOQA_INLINE_REGEXP.search, self._lines))]

    @cached_property
    def _lines(self) -> list[str]:
        return io.StringIO(self._text).readlines()

    @cached_property
    def _spans(self) -> dict[int, slice]:
        """Lines that a backslash or a multi-line string joins share a comment. Lines in brackets do not.

        flake8 keeps this inside its processor, which needs a run's private options. A test holds the two together.
        """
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
