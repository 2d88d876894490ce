"""This module defines the result of linting one file."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum

from autograd_lint.findings import Finding
from autograd_lint.linting.documents import Document


class Omission(Enum):
    """An Omission is a kind of thing that was not checked, with the reason. The summary counts each kind."""

    NOT_ANALYSED = "Function", "that could not be analysed in full"
    TOO_HARD = "file", "that could not be analysed"
    UNREADABLE = "file", "that could not be read"
    SILENCED = "file", "with every rule silenced"
    FOREIGN_NOTEBOOK = "notebook", "in another language"
    CELL = "cell", "that could not be read as Python"
    EXCLUDED = "path", "that the settings exclude"
    IGNORED = "path", "that git ignores"


@dataclass
class FileReport:
    """A FileReport holds the findings of one file after `# noqa` comments, what was not checked, and any
    repairs made.
    """

    path: str
    findings: list[Finding] = field(default_factory=list)
    functions: int = 0
    omissions: Counter[Omission] = field(default_factory=Counter)
    # Kept only where there are findings to show.
    document: Document | None = None
    # What the check asked of other files, with the answers.
    lookups: dict[str, str] = field(default_factory=dict)
    # Whether it holds for as long as its file and its look-ups are unchanged.
    is_reusable: bool = False
    fixed: int = 0
    # How many findings a baseline has taken out of `findings`.
    known: int = 0
    # The bytes before and after the repairs.
    change: tuple[bytes, bytes] | None = None
    fix_failure: str = ""

    def locate(self, line: int, path: str | None = None) -> tuple[int | None, int]:
        """Return the cell, in a notebook, and the line that the user sees, for a place in this file or in `path`."""
        return self.document.locate(line) if self.document and path in (None, self.path) else (None, line)
