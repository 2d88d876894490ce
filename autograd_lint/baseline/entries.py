"""How a baseline names a finding, so that the name still fits after lines have moved."""

import io
import re
import tokenize
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from typing import NamedTuple

_DEFINITION = re.compile(r"(?:async\s+)?(?:def|class)\s+(\w+)")


class Engine(str, Enum):
    """What found an entry. Only the same engine can tell that the entry is gone."""

    LINTER = "linter"
    DEBUG_MODE = "debug mode"
    TRIALS = "trials"


class BaselineEntry(NamedTuple):
    """One known finding. It has no line number and no message, since those change while the fault stays."""

    # From the baseline's folder, with forward slashes.
    path: str
    # The classes and functions around its line, such as `Scale.backward`.
    scope: str
    code: str
    # The text of its line, without a comment.
    source: str
    # For the trials, the Function and the result that is wrong. One line can return several gradients.
    subject: str
    engine: Engine
    # The program or the test that showed it. Another one may never reach the fault.
    seen_in: str = ""

    @property
    def key(self) -> tuple[str, ...]:
        """What a finding must share with this entry to pass. A formatter's spaces and quotes do not count."""
        return self.path, self.scope, self.code, "".join(self.source.split()).replace("'", '"'), self.subject

    def __str__(self) -> str:
        return f"{self.path}: {self.code}{f' in {self.scope}' if self.scope else ''}: {self.source}".rstrip(": ")


def scope_and_source(lines: Sequence[str], number: int) -> tuple[str, str]:
    """Return the dotted name of the definitions around a line, and the line's code.

    It goes by indentation: that needs no parse, and so serves any version of Python and an editor's unfinished text.
    """
    if not 1 <= number <= len(lines):
        return "", ""
    names, depth = [], _indentation(lines[number - 1])
    for above in range(number - 2, -1, -1):
        if not depth:
            break
        text = lines[above].lstrip()
        if text and text[0] not in "#)]}" and (indentation := _indentation(lines[above])) < depth:
            depth = indentation
            if definition := _DEFINITION.match(text):
                names.append(definition[1])
    return ".".join(reversed(names)), " ".join(_without_comment(lines[number - 1].strip()).split())


def _indentation(line: str) -> int:
    return len(line) - len(line.lstrip())


def _without_comment(line: str) -> str:
    if "#" in line:
        with suppress(tokenize.TokenError, SyntaxError, ValueError):  # The statement goes on in other lines.
            for token in tokenize.generate_tokens(io.StringIO(line).readline):
                if token.type == tokenize.COMMENT:
                    return line[: token.start[1]]
    return line
