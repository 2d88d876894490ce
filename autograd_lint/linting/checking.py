"""This module checks a file's bytes, or an editor's text, and gives its report."""

from collections import Counter
from dataclasses import replace

from autograd_lint import static
from autograd_lint.findings import Finding
from autograd_lint.linting.documents import Document, decode
from autograd_lint.linting.reports import FileReport, Omission
from autograd_lint.noqa import Noqa
from autograd_lint.rules import RULES
from autograd_lint.settings import UNCHECKED
from autograd_lint.static.source.modules import UnreadableError


def may_hold_autograd(path: str, data: bytes) -> bool:
    # Python rejects UTF-16, and so must we, not pass over it.
    data = data.replace(b"\0", b"")
    if not _is_notebook(path):
        return static.may_hold_autograd(data)
    # In JSON, a word that starts a line follows the `n` of an escape, and a new leaf is made inside a string.
    return b"requires_grad" in data or static.may_hold_autograd(data.replace(b"\\n", b"\n"))


def open_document(path: str, data: bytes) -> Document:
    if _is_notebook(path):
        from autograd_lint.linting.notebooks import Notebook

        return Notebook(data)
    return decode(data)


def _is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def check_bytes(project: static.Project, path: str, data: bytes, codes: frozenset[str]) -> FileReport:
    try:
        return check(project, path, open_document(path, data), codes)
    except UnreadableError as error:
        return unreadable(path, error, codes)


def unreadable(path: str, error: UnreadableError, codes: frozenset[str]) -> FileReport:
    rule = RULES["AGL001"]
    finding = Finding(rule.code, rule.name, rule.severity, path, error.line, 1, f"cannot read the file: {error}")
    return FileReport(path, [finding] if rule.code in codes else [], omissions=Counter([Omission.UNREADABLE]))


def check(
    project: static.Project, path: str, document: Document, codes: frozenset[str], noqa: bool = True
) -> FileReport:
    """Check one document and return its report. `noqa` is False for a caller that reads the comments itself."""
    checked = project.check(path, document.text, codes | UNCHECKED)
    comments = Noqa(document.text if noqa else "")
    findings = [finding for finding in checked.findings if not comments.silences(finding.code, finding.line)]
    lookups = dict(checked.lookups)
    for first_line, code in document.set_aside:
        part = project.check(path, code, codes)
        lookups |= part.lookups
        for finding in part.findings:
            if not (comments.silences_file(finding.code) or Noqa(code).silences(finding.code, finding.line)):
                findings.append(replace(finding, line=finding.line + first_line - 1, end=None, related=(), fix=()))
    findings = [document.placed(finding) for finding in findings if finding.code in codes]
    findings.sort(key=lambda finding: (finding.line, finding.column))
    report = FileReport(path, findings, checked.functions, Counter(), document if findings else None)
    report.lookups, report.is_reusable = lookups, not checked.is_skipped
    report.omissions[Omission.CELL] = document.unread_cells
    found = {finding.code for finding in checked.findings}
    if not document.is_python:
        report.omissions[Omission.FOREIGN_NOTEBOOK] = 1
    elif "AGL001" in found:
        report.omissions[Omission.UNREADABLE] = 1
    elif all(comments.silences_file(code) for code in codes - UNCHECKED if "S" in RULES[code].engines):
        report.functions, report.omissions = 0, Counter([Omission.SILENCED])
    elif checked.unchecked:
        report.omissions[Omission.NOT_ANALYSED] = len(checked.unchecked)
    elif "AGL002" in found and not checked.functions:
        report.omissions[Omission.TOO_HARD] = 1
    return report
