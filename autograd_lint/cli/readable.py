"""This module renders the default output: each finding with its source and evidence, and then a summary."""

from collections import Counter

from autograd_lint.cli.formats import position, related_places
from autograd_lint.cli.terminal import Painter
from autograd_lint.findings import Finding
from autograd_lint.linting.reports import FileReport, Omission
from autograd_lint.text import inert, plural, table, width

_INDENT = " " * 6
_MOST_COLUMNS = 160
_MOST_LINES = 6
_WHOLE_FILES = (Omission.TOO_HARD, Omission.UNREADABLE, Omission.SILENCED, Omission.FOREIGN_NOTEBOOK)


def findings(reports: list[FileReport], paint: Painter) -> str:
    return "".join(_block(report, finding, paint) for report in reports for finding in report.findings)


def summary(reports: list[FileReport], files: int, skipped: Counter[Omission], paint: Painter) -> str:
    """Return the last line of the output.

    It counts what was checked, so that checking nothing never looks like success.
    """
    omissions = sum((report.omissions for report in reports), skipped)
    files -= sum(omissions[omission] for omission in _WHOLE_FILES)
    functions = sum(report.functions for report in reports)
    holding = sum(report.functions > 0 for report in reports)
    remaining = [finding for report in reports for finding in report.findings]
    severities = Counter(finding.severity for finding in remaining)
    fixed = sum(report.fixed for report in reports)
    fixable = sum(bool(finding.fix) for finding in remaining)
    parts = [paint(plural(severities[level], level), level) for level in ("error", "warning") if severities[level]]
    known = sum(report.known for report in reports)
    if known and not parts and not fixed:
        parts.append(paint("no new findings", "good"))
    if not parts and not fixed:
        found = functions or omissions[Omission.NOT_ANALYSED]
        parts.append(paint("no findings", "good") if found else paint("no Function was found", "warning"))
    if fixed:
        parts = [paint(f"{fixed} fixed", "good"), *(parts or ["no findings left"])]
    if fixable:
        parts.append(f"{fixable} fixable")
    if known:
        parts.append(f"{known} in the baseline")
    scope = f"{holding} of {plural(files, 'file')}" if 0 < holding < files else plural(files, "file")
    text = f"Checked {plural(functions, 'Function')} in {scope}: {', '.join(parts)}."
    if omissions:
        counts = [
            f"{plural(omissions[omission], omission.value[0])} {omission.value[1]}"
            for omission in Omission
            if omissions[omission]
        ]
        text += f" {paint('Not checked:', 'warning')} {', '.join(counts)}."
    return text + "\n"


def _block(report: FileReport, finding: Finding, paint: Painter) -> str:
    place = inert(f"{position(report, finding.path, finding.line)}:{finding.column}:")
    notes = [inert(place) for place in related_places(report, finding)]
    advice = inert(finding.help)
    if finding.fix:
        advice = f"{advice} (--fix does this)" if advice else "--fix repairs this"
    if advice:
        notes.append(f"{paint('help:', 'help')} {advice}")
    heading = f"{paint(place, 'bold')} {paint(finding.code, finding.severity)} {inert(finding.message)}"
    return (
        "\n".join(
            [
                heading,
                *_excerpt(report, finding, paint),
                *table(finding.table, _INDENT),
                *(_INDENT + note for note in notes),
            ]
        )
        + "\n\n"
    )


def _excerpt(report: FileReport, finding: Finding, paint: Painter) -> list[str]:
    lines = report.document.lines if report.document else []
    last, end_column = finding.end or (finding.line, finding.column + 1)
    numbers = list(range(finding.line, min(last, len(lines)) + 1))
    if len(numbers) > _MOST_LINES:
        numbers[_MOST_LINES - 2 : -1] = [0]
    margin = max(len(_INDENT) - 1, len(str(last)))
    empty_margin = paint(f"{'':{margin}} |", "margin")
    rows = []
    for number in numbers:
        if not number:
            rows.append(f"{empty_margin} ...")
            continue
        line = lines[number - 1].rstrip()
        start = finding.column - 1 if number == finding.line else len(line) - len(line.lstrip())
        shown, offset, marked = _marked(line, start, end_column - 1 if number == last else len(line))
        rows.append(f"{paint(f'{report.locate(number)[1]:{margin}} |', 'margin')} {shown}".rstrip())
        if line:
            rows.append(f"{empty_margin} {'':{offset}}{paint('^' * max(marked, 1), finding.severity)}")
    return rows


def _marked(line: str, start: int, end: int) -> tuple[str, int, int]:
    """Return the line as shown, cut if it is long, and the offset and width on screen of the characters from start to
    end.
    """
    first = max(start - _MOST_COLUMNS // 4, 0) if len(line) > _MOST_COLUMNS else 0
    last = first + _MOST_COLUMNS
    before = "..." if first else ""
    after = "..." if len(line) > last else ""

    def shown(stop: int) -> str:
        return inert(before + line[first : min(stop, last)].expandtabs(4))

    offset = width(shown(start))
    return shown(last) + after, offset, width(shown(end)) - offset
