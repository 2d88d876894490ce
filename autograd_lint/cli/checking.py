"""Reading, checking and repairing the files of one run."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

from autograd_lint import static
from autograd_lint.cli.discovery import Target
from autograd_lint.cli.documents import Document, Gap, UnreadableError, is_notebook, open_document
from autograd_lint.cli.terminal import Progress
from autograd_lint.findings import Finding
from autograd_lint.noqa import Noqa
from autograd_lint.rules import BY_NAME, RULES
from autograd_lint.settings import UNCHECKED

Mode = Literal["check", "fix", "diff"]

# Far above the engine's limit for source, because a notebook also holds its outputs.
MOST_BYTES = 200_000_000
_MOST_ROUNDS = 20
_UNREADABLE = BY_NAME["unreadable-file"]


@dataclass
class Report:
    """The outcome for one file that may hold autograd code."""

    path: str
    findings: list[Finding] = field(default_factory=list)
    functions: int = 0
    gaps: Counter[Gap] = field(default_factory=Counter)
    # Kept only where there are findings to show.
    document: Document | None = None
    # Other files whose backward this one calls or inherits.
    borrowed: frozenset[str] = frozenset()
    fixed: int = 0
    # The bytes before and after the repairs.
    change: tuple[bytes, bytes] | None = None
    fix_failure: str = ""

    def locate(self, line: int, path: str | None = None) -> tuple[int | None, int]:
        """The cell, in a notebook, and the line that the user sees, for a place in this file or in `path`."""
        return self.document.locate(line) if self.document and path in (None, self.path) else (None, line)


def check_all(targets: list[Target], standard_input: bytes, mode: Mode, progress: Progress) -> list[Report]:
    reports: dict[Target, Report] = {}
    fixed: Counter[Target] = Counter()
    for _ in range(_MOST_ROUNDS):
        project, written = static.Project(), False
        for done, target in enumerate(targets):
            progress.show(done, len(targets))
            if report := _visit(project, target, standard_input):
                reports[target] = report
        borrowed = {os.path.realpath(path) for report in reports.values() for path in report.borrowed}
        for target, report in reports.items():
            if not any(finding.fix for finding in report.findings):
                continue
            if os.path.realpath(target.path) in borrowed:
                # Another file calls this one's backward, and a repair would change what it gets.
                report.findings = [replace(finding, fix=()) for finding in report.findings]
            elif mode != "check":
                reports[target] = report = _try_repair(project, target, report, mode)
                written |= mode == "fix" and report.fixed > 0 and not target.from_stdin
                fixed[target] += report.fixed
        if not written or len(reports) == 1:
            break
        # A repair in one file can settle, or reveal, a finding in another.
        targets = list(reports)
    return [replace(report, fixed=fixed[target]) for target, report in reports.items()]


def _visit(project: static.Project, target: Target, standard_input: bytes) -> Report | None:
    try:
        data = standard_input if target.from_stdin else _read(target.path)
        return _check(project, target, data) if _may_hold_autograd(target.path, data) else None
    except UnreadableError as error:
        rule, message = _UNREADABLE, f"cannot read the file: {error}"
        finding = Finding(rule.code, rule.name, rule.severity, target.path, error.line, 1, message)
        findings = [finding] if rule.code in target.settings.codes_for(target.path) else []
        return Report(target.path, findings, gaps=Counter([Gap.UNREADABLE]))


def _try_repair(project: static.Project, target: Target, report: Report, mode: Mode) -> Report:
    try:
        return _repair(project, target, report, mode)
    except (OSError, ValueError, UnreadableError) as error:
        return replace(report, fix_failure=getattr(error, "strerror", None) or str(error))
    except MemoryError:
        return replace(report, fix_failure="there is not enough memory")


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > MOST_BYTES:
                raise UnreadableError(f"it is larger than the limit of {MOST_BYTES // 1_000_000} MB")
            return file.readall()
    except OSError as error:
        raise UnreadableError(error.strerror or str(error)) from error


def _may_hold_autograd(path: str, data: bytes) -> bool:
    # Python rejects UTF-16, and so must we, not pass over it.
    data = data.replace(b"\0", b"")
    # In JSON, a word that starts a line follows the `n` of an escape.
    return static.may_hold_autograd(data.replace(b"\\n", b"\n") if is_notebook(path) else data)


def _check(project: static.Project, target: Target, data: bytes) -> Report:
    document = open_document(target.path, data)
    codes = target.settings.codes_for(target.path)
    checked = project.check(target.path, document.text, codes | UNCHECKED)
    noqa = Noqa(document.text)
    findings = [finding for finding in checked.findings if not noqa.silences(finding.code, finding.line)]
    for first_line, code in document.set_aside:
        for finding in project.check(target.path, code, codes).findings:
            if not (noqa.silences_file(finding.code) or Noqa(code).silences(finding.code, finding.line)):
                findings.append(replace(finding, line=finding.line + first_line - 1, end=None, related=(), fix=()))
    findings = [document.placed(finding) for finding in findings if finding.code in codes]
    findings.sort(key=lambda finding: (finding.line, finding.column))
    functions, gaps = checked.functions, Counter(document.gaps)
    found = {finding.code for finding in checked.findings}
    if "AGL001" in found:
        gaps[Gap.UNREADABLE] += 1
    elif all(noqa.silences_file(code) for code in codes - UNCHECKED if "S" in RULES[code].engines):
        functions, gaps = 0, Counter([Gap.SILENCED])
    elif not_analysed := len(checked.unchecked):
        gaps[Gap.NOT_ANALYSED] += not_analysed
    elif "AGL002" in found and not functions:
        gaps[Gap.TOO_HARD] += 1
    return Report(
        target.path,
        findings,
        functions,
        gaps,
        document if findings else None,
        checked.borrowed,
    )


def _repair(project: static.Project, target: Target, before: Report, mode: Mode) -> Report:
    """Apply fixes until none is left. With --diff the file stays as it is, and so do its findings."""
    from autograd_lint.cli import fixing

    assert before.document is not None
    original = before.document.data
    data, report, fixed = original, before, 0
    for _ in range(_MOST_ROUNDS):
        fixes = fixing.compatible(finding.fix for finding in report.findings if finding.fix)
        if not fixes or report.document is None:
            break
        data = fixing.repaired(target.path, report.document, fixes)
        report, fixed = _check(project, target, data), fixed + len(fixes)
    else:
        raise ValueError("the repairs do not settle; please report this as a bug")
    if mode == "fix" and not target.from_stdin:
        fixing.replace_file(target.path, original, data)
    return replace(before if mode == "diff" else report, fixed=fixed, change=(original, data))
