"""This module formats words and tables for messages, and makes users' text harmless for terminals and CI logs."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

# CI runners obey a line that starts with `::`, and `##[` or `##vso[` anywhere in a line.
_RUNNER_COMMAND = re.compile(r"(?:(?<=##)|(?<=##vso))\[|^(\s*):(?=:)")
_PATCH_CONTROL = re.compile(r"[\0-\x08\x0b\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")
_PAGE_WIDTH = 120
_MOST_NAMES = 6


def plural(count: int, noun: str) -> str:
    """Return a count with its noun: `1 entry`, `2 entries`."""
    if count == 1:
        return f"1 {noun}"
    if re.search("[^aeiou]y$", noun):
        return f"{count} {noun[:-1]}ies"
    if noun.endswith(("s", "x", "ch", "sh")):
        return f"{count} {noun}es"
    return f"{count} {noun}s"


def joined(words: Sequence[str]) -> str:
    """Join words as `a, b and c`."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def listing(names: Sequence[str]) -> str:
    """Return the names in backquotes, joined. A long list is cut."""
    words = [f"`{name}`" for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        words.append(f"{len(names) - _MOST_NAMES} more")
    return joined(words)


def with_article(noun: str) -> str:
    """Return a noun with its article: `a list`, `an int`, `an ndarray`."""
    return f"an {noun}" if noun.lower().startswith((*"aeio", "nd")) else f"a {noun}"


def table(rows: Sequence[Sequence[str]], indent: str = "") -> list[str]:
    """Return aligned columns of inert text. A wide table goes on below, with its first column repeated."""
    columns = [_padded(column) for column in zip_longest(*rows, fillvalue="")]
    if not columns:
        return []
    heads = [indent + cell for cell in columns[0]]
    blocks = [heads]
    for column in columns[1:]:
        if blocks[-1] is not heads and width(blocks[-1][0] + column[0]) > _PAGE_WIDTH:
            blocks.append(heads)
        blocks[-1] = [row + cell for row, cell in zip(blocks[-1], column, strict=True)]
    return [row.rstrip() for block in blocks for row in block]


def _padded(column: Sequence[str]) -> list[str]:
    cells = [inert(cell) for cell in column]
    widest = max(map(width, cells))
    return [cell + " " * (widest + 2 - width(cell)) for cell in cells]


def width(text: str) -> int:
    """Return the width of a text on screen, with two columns for an ideograph and none for an accent."""
    if text.isascii():
        return len(text)
    spacing = [character for character in text if not unicodedata.combining(character)]
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)


def inert(text: str) -> str:
    """Return one line that neither a terminal nor a CI runner acts on. What they would act on is spelt as an escape."""
    if not text.isprintable():
        text = "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
    return _without_commands(text)


def inert_json(text: str) -> str:
    """Return the same JSON value in a form that no CI runner acts on. Its control characters are escaped already."""
    return re.sub(r"(?:(?<=##)|(?<=##vso))\[", r"\\u005b", text)


def inert_patch_line(line: bytes) -> bytes:
    """Escape a line of a patch as `inert` does, but keep all that is harmless byte for byte, so that the
    patch applies.
    """
    text = _PATCH_CONTROL.sub(lambda control: ascii(control[0])[1:-1], line.decode("utf-8", "surrogateescape"))
    return _without_commands(text).encode("utf-8", "surrogateescape")


def _without_commands(text: str) -> str:
    return _RUNNER_COMMAND.sub(lambda command: f"{command[0][:-1]}\\x{ord(command[0][-1]):02x}", text)
