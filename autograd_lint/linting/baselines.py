"""Applying baselines to the linter's reports, for the command, flake8 and the editor."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from autograd_lint.baseline.entries import BaselineEntry, Engine
from autograd_lint.baseline.file import BaselineFile
from autograd_lint.baseline.matching import KnownFindings, gone_lines, written_line
from autograd_lint.linting.discovery import Target
from autograd_lint.linting.reports import FileReport, Omission

_INCOMPLETE = (Omission.NOT_ANALYSED, Omission.TOO_HARD, Omission.UNREADABLE, Omission.CELL)


def with_baseline(report: FileReport, path: str | None) -> FileReport:
    """Return one file's report without the findings that its baseline has. Raise SettingsError if that is unfit."""
    return _without_known(report, KnownFindings(BaselineFile(path))) if path and report.findings else report


def _without_known(report: FileReport, known: KnownFindings) -> FileReport:
    pairs = enumerate(zip(report.findings, _entries(report, known.file), strict=True))
    new = [finding for number, (finding, entry) in pairs if not known.passes(entry, number)]
    return replace(report, findings=new, known=len(report.findings) - len(new))


def read_baselines(targets: Sequence[Target]) -> dict[str, KnownFindings]:
    """Return the baselines that the targets' settings name, by path."""
    paths = dict.fromkeys(target.settings.baseline for target in targets)
    return {path: KnownFindings(BaselineFile(path)) for path in paths if path}


def apply_baselines(
    baselines: dict[str, KnownFindings], targets: Sequence[Target], reports: Sequence[FileReport]
) -> tuple[list[FileReport], list[str]]:
    """Return the reports without their known findings, and the lines that list the entries which are gone."""
    by_path = {report.path: report for report in reports}
    served = defaultdict(list)
    for target in targets:
        served[target.settings.baseline].append(target)
    gone = []
    for path, known in baselines.items():
        own = [by_path[target.path] for target in served[path] if target.path in by_path]
        gone += _gone(known, served[path], own)
        by_path |= {report.path: _without_known(report, known) for report in own}
    return list(by_path.values()), gone_lines(gone, "--write-baseline")


def open_for_writing(path: str) -> KnownFindings:
    """Return what a baseline has so far. Raise OSError if the path is that of another kind of file."""
    file = BaselineFile(path)
    file.check()
    return KnownFindings(file, to_rewrite=True)


def write_baseline(
    known: KnownFindings, name: str, targets: Sequence[Target], reports: Sequence[FileReport]
) -> tuple[list[FileReport], list[str]]:
    """Record the reports' findings. Return the reports without them, and a line that says what changed."""
    gone = _gone(known, targets, reports)
    total, added = known.file.update([entry for report in reports for entry in _entries(report, known.file)], gone)
    passed = [replace(report, findings=[], known=len(report.findings)) for report in reports]
    return passed, [written_line(name, total, added, len(gone))]


def _entries(report: FileReport, file: BaselineFile) -> list[BaselineEntry]:
    lines = report.document.lines if report.document else []
    return [file.entry_for(finding, report.path, lines, Engine.LINTER) for finding in report.findings]


def _gone(known: KnownFindings, targets: Sequence[Target], reports: Sequence[FileReport]) -> list[BaselineEntry]:
    file = known.file
    incomplete = {report.path for report in reports if any(report.omissions[kind] for kind in _INCOMPLETE)}

    def was_sought(entry: BaselineEntry) -> bool:
        if entry.engine is not Engine.LINTER:
            return False
        # Resolving the path of every target would cost more than a cached check of it.
        ending = entry.path.rpartition("/")[2]
        checked = (one for one in targets if one.path.endswith(ending) and file.name_of(one.path) == entry.path)
        if (target := next(checked, None)) is None:
            return file.lacks_file_of(entry)
        return entry.code in target.codes and target.path not in incomplete

    return known.gone([entry for report in reports for entry in _entries(report, file)], was_sought)
