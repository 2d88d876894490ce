"""The baseline of a whole program's run, under `run` or pytest."""

import linecache
from collections.abc import Collection
from pathlib import Path

from autograd_lint.baseline.entries import BaselineEntry, Engine, scope_and_source
from autograd_lint.baseline.file import INSTALLED, BaselineFile
from autograd_lint.baseline.matching import KnownFindings, gone_lines, written_line
from autograd_lint.evidence.paths import shown, source_of
from autograd_lint.findings import Finding
from autograd_lint.runtime.run_data import FunctionStats, RecordedFinding, RunData
from autograd_lint.runtime.selection import Selection
from autograd_lint.verdicts import Status


class RunBaseline:
    """Tells a run's known findings from its new ones or, if the baseline is to be written, records them all."""

    def __init__(self, path: str | Path, selection: Selection, *, writes: bool) -> None:
        self._selection, self.writes = selection, writes
        file = BaselineFile(path)
        if writes:
            file.check()
        self._known = KnownFindings(file, to_rewrite=writes)

    @classmethod
    def of(cls, selection: Selection, to_write: Path | None) -> "RunBaseline | None":
        """Return the baseline that the options or the settings name. Raise SettingsError or OSError if it is unfit."""
        path = to_write or selection.default.baseline
        return cls(path, selection, writes=to_write is not None) if path else None

    def name_of(self, path: str) -> str:
        """Return a file's path as the baseline has it."""
        return self._known.file.name_of(str(Path(self._selection.working_directory, source_of(path))))

    def classify(self, finding: Finding, listed: RecordedFinding) -> None:
        """Give a finding its entry while its source is at hand, and mark it if the baseline has it."""
        engine = Engine.TRIALS if finding.subject else Engine.DEBUG_MODE
        path = str(Path(self._selection.working_directory, source_of(finding.path)))
        entry = self._known.file.entry_for(finding, path, linecache.getlines(finding.path), engine)
        # pytest-xdist sends only built-in types.
        listed.entry = [engine.value if field is engine else field for field in entry]
        listed.is_known = self._known.passes(entry, finding.line)

    def conclude(
        self, data: RunData, program: str, completed: Collection[str], *, libraries: bool, flag: str
    ) -> list[str]:
        """Write the baseline if that was asked for, and return the lines to print about it.

        `program` names what showed the findings that no test drew, and `completed` has the tests or the program that
        ran to their end. `flag` is the option that writes a baseline.
        """
        found = [_entry_of(listed, program) for listed in data.findings.values() if listed.entry]
        gone = self._known.gone(found, lambda entry: self._was_sought(entry, data, completed, libraries))
        if not self.writes:
            return gone_lines(gone, flag)
        total, added = self._known.file.update(found, gone)
        for listed in data.findings.values():
            listed.is_known = True
        return [written_line(shown(str(self._known.file.path)), total, added, len(gone))]

    def _was_sought(self, entry: BaselineEntry, data: RunData, completed: Collection[str], libraries: bool) -> bool:
        if entry.engine is Engine.LINTER:
            return False
        path = str(self._known.file.path.parent / entry.path)
        if entry.path.startswith(f"{INSTALLED}/"):
            if not libraries:
                return False
        elif not _has_line_of(entry, path):
            return True
        if entry.seen_in not in completed or not data.finished:
            return False
        name = entry.subject.partition(": ")[0]
        if entry.engine is Engine.TRIALS and not any(
            _was_tried(one) for one in data.functions.values() if one.name == name
        ):
            return False
        return entry.code in self._selection.codes_for(path, verifying=entry.engine is Engine.TRIALS)


def _was_tried(function: FunctionStats) -> bool:
    """Only a Function that got through its trials is known not to have a fault any more."""
    if (
        (verdict := function.verdict)
        and not verdict.is_cut_short
        and (verdict.complete or verdict.status is Status.WRONG)
    ):
        return True
    return function.verify_passes > 0


def _entry_of(listed: RecordedFinding, program: str) -> BaselineEntry:
    path, scope, code, source, subject, engine, _ = listed.entry
    return BaselineEntry(path, scope, code, source, subject, Engine(engine), min(listed.tests, default=program))


def _has_line_of(entry: BaselineEntry, path: str) -> bool:
    lines = linecache.getlines(path)
    start = entry.key[3][:1]
    numbers = (number for number, line in enumerate(lines, 1) if line.lstrip().replace("'", '"').startswith(start))
    places = (scope_and_source(lines, number) for number in numbers)
    return any(entry._replace(scope=scope, source=source).key == entry.key for scope, source in places)
