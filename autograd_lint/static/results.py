"""This module defines what the check of one file gives."""

from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_lint.findings import Finding
from autograd_lint.rules import RULES


@dataclass(frozen=True)
class UncheckedFunction:
    """An UncheckedFunction is a Function that was not checked in full."""

    name: str
    line: int
    reason: str


@dataclass(frozen=True)
class FileResult:
    """A FileResult holds the findings of one file, how many Functions were checked, and what that rested on in other
    files.
    """

    findings: list[Finding] = field(default_factory=list)
    # How many were checked in full.
    functions: int = 0
    unchecked: tuple[UncheckedFunction, ...] = ()
    # What the check asked of other files, with the answers. See `Project.is_current`.
    lookups: dict[str, str] = field(default_factory=dict)
    # The text shows no autograd code. That rests on other files in ways that `lookups` does not record.
    is_skipped: bool = False


class Hint(NamedTuple):
    """A Hint is the name of an input, to be shown before the code that stands for it."""

    line: int
    column: int
    name: str


def about_file(code: str, path: str, line: int, column: int, message: str) -> Finding:
    return Finding(code, RULES[code].name, RULES[code].severity, path, line, column, message)
