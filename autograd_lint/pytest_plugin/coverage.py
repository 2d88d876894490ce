"""Which of the project's Functions ran, and which passed their trials."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from autograd_lint import static
from autograd_lint.evidence.paths import shown
from autograd_lint.linting.checking import open_document
from autograd_lint.linting.discovery import Discovery
from autograd_lint.pytest_plugin.verify_failures import mark_failed_in_verify
from autograd_lint.runtime.run_data import FunctionStats, RunData, combined
from autograd_lint.static.inventory import DeclaredFunction, declared_in
from autograd_lint.static.source.loader import Loader
from autograd_lint.static.source.modules import UnreadableError
from autograd_lint.text import inert, plural
from autograd_lint.verdicts import Status

EAGER = "--autograd-lint-eager"


@dataclass
class Row:
    """One Function of the project, with what ran of it."""

    function: FunctionStats
    has_backward: bool


class Coverage:
    """The Functions that the linter finds in a project, matched with those that a run saw."""

    def __init__(self, root: Path, data: RunData, verifies: bool) -> None:
        self._verifies = verifies
        # Why each file that may hold Functions could not be read.
        self.unread: list[str] = []
        seen = list(data.functions.values())
        declared = self._declared_under(root)
        matches = [_runs_of(function, seen) for function in declared]
        self.rows = [_row(function, runs) for function, runs in zip(declared, matches, strict=True)]
        mark_failed_in_verify((row.function for row in self.rows), data)
        # Those that ran, but are not the project's or are made in a way that the linter cannot follow.
        matched = {id(run) for runs in matches for run in runs}
        self.identities = {identity for identity, run in data.functions.items() if id(run) in matched}
        self.others = [run for run in seen if id(run) not in matched]
        counted = [row.function for row in self.rows if row.has_backward]
        self.total = len(counted)
        self.covered = sum(map(self._is_covered, counted))

    def _declared_under(self, root: Path) -> list[DeclaredFunction]:
        loader, found = Loader(), []
        # No test imports a notebook.
        for target in Discovery({}, False).targets([str(root)]):
            if not target.path.endswith(".py"):
                continue
            try:
                if static.may_hold_autograd(data := Path(target.path).read_bytes()):
                    found += declared_in(loader, target.path, open_document(target.path, data).text)
            except (OSError, UnreadableError, RecursionError) as error:
                self.unread.append(inert(f"{shown(target.path)} could not be read, and is not counted: {error}"))
        return found

    def _is_covered(self, function: FunctionStats) -> bool:
        if not self._verifies:
            return function.backward_calls > 0
        verdict = function.overall_verdict(EAGER)
        return verdict is not None and verdict.complete

    def reaches(self, percent: float) -> bool:
        """Return whether enough is covered. With nothing to count, or an unread file, that has not been shown."""
        return percent == 0 or (self.total > 0 and not self.unread and 100 * self.covered >= percent * self.total)

    def lines(self) -> list[str]:
        table = [["Function", "defined at", "forward", "backward", "verdict" if self._verifies else ""]]
        for row in self.rows:
            function = row.function
            backward = _ran(function.backward_calls, function) if row.has_backward else "has none"
            verdict = function.overall_verdict(EAGER)
            status = verdict.status.value if verdict else "not checked"
            place = f"{shown(function.path)}:{function.line}"
            table.append(
                [function.name, place, _ran(function.calls, function), backward, status if self._verifies else ""]
            )
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [inert("  ".join(map(str.ljust, cells, widths)).rstrip()) for cells in table]
        return [*(lines if self.rows else []), *self._reasons(), *self.unread, self.result()]

    def _reasons(self) -> Iterator[str]:
        """Yield what the table's one word leaves open. The findings say why a Function is wrong."""
        for row in self.rows if self._verifies else ():
            if (verdict := row.function.overall_verdict(EAGER)) is None or verdict.status is Status.WRONG:
                continue
            parts = [verdict.detail] * (verdict.status is not Status.VERIFIED)
            parts += [verdict.coverage] * bool(verdict.checked_lines and verdict.unchecked_lines)
            parts += ["its kernels were interpreted"] * verdict.is_interpreted
            if parts:
                yield inert(f"{row.function.name}: {'; '.join(parts)}")

    def result(self) -> str:
        if not self.total:
            return "The linter finds no Function with a backward in this project."
        # Rounded down, so that 100% means all.
        share = f"{self.covered} of {plural(self.total, 'Function')} ({100 * self.covered // self.total}%)"
        return f"{share} passed every trial that can apply." if self._verifies else f"backward ran in {share}."


def _ran(calls: int, function: FunctionStats) -> str:
    if calls:
        return "ran"
    return "compiled" if function.inlined else "never"


def _runs_of(function: DeclaredFunction, seen: list[FunctionStats]) -> list[FunctionStats]:
    """A Function is known by its backward's place and, since subclasses share that, by its name and file."""
    path = os.path.realpath(function.backward_path)
    runs = [run for run in seen if run.line in function.backward_lines and os.path.realpath(run.path) == path]
    own = ("", os.path.realpath(function.path))
    here = [run for run in runs if (run.subclass_path and os.path.realpath(run.subclass_path)) in own]
    if named := [run for run in here if run.name == function.name]:
        return named
    # A base class runs through its subclasses. A factory's classes and operators go by other names.
    return [] if function.inherits else runs


def _row(function: DeclaredFunction, runs: list[FunctionStats]) -> Row:
    activity = combined(runs) if runs else FunctionStats("", "", 0)
    return Row(replace(activity, name=function.name, path=function.path, line=function.line), function.has_backward)
