"""This module applies the engine's repairs to a document, in memory."""

from bisect import bisect_left, insort
from collections.abc import Iterable
from dataclasses import replace

from autograd_lint import static
from autograd_lint.findings import Edit
from autograd_lint.linting.checking import check, open_document
from autograd_lint.linting.documents import Span, parse_error, span
from autograd_lint.linting.reports import FileReport

Fix = tuple[Edit, ...]

MOST_ROUNDS = 20


def repair(project: static.Project, before: FileReport, codes: frozenset[str]) -> FileReport:
    """Return the report once no fix is left, with the change that led there.

    Raises ValueError if that cannot be had.
    """
    assert before.document is not None
    report, document, fixed = before, before.document, 0
    for _ in range(MOST_ROUNDS):
        fixes = compatible(finding.fix for finding in report.findings if finding.fix)
        if not fixes:
            return replace(report, fixed=fixed, change=(before.document.data, document.data))
        document = open_document(report.path, document.edited([edit for fix in fixes for edit in fix]))
        if parse_error(document.text) or len(document.set_aside) > len(before.document.set_aside):
            raise ValueError("the repaired code would not parse; please report this as a bug")
        report = check(project, report.path, document, codes)
        fixed += len(fixes)
    raise ValueError("the repairs do not settle; please report this as a bug")


def compatible(fixes: Iterable[Fix]) -> list[Fix]:
    """Return the fixes that touch no earlier one.

    The others are offered again after the next check, if they still apply.
    """
    chosen: list[Fix] = []
    taken: list[Span] = []
    for fix in fixes:
        if not any(_touches(span(edit), taken) for edit in fix):
            chosen.append(fix)
            for edit in fix:
                insort(taken, span(edit))
    return chosen


def _touches(new: Span, taken: list[Span]) -> bool:
    index = bisect_left(taken, new)
    return any(new[0] <= end and start <= new[1] for start, end in taken[max(index - 1, 0) : index + 1])
