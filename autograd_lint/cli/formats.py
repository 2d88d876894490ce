"""This module defines the outputs for programs: flake8's lines, JSON, GitHub's annotations and SARIF."""

import json
from collections.abc import Callable
from typing import Any

from autograd_lint.cli.terminal import nearby
from autograd_lint.findings import Finding
from autograd_lint.linting.git import workspace_path
from autograd_lint.linting.reports import FileReport
from autograd_lint.text import inert, inert_json


def position(report: FileReport, path: str, line: int) -> str:
    """Return a position as users see it: `ops.py:19`, or `demo.ipynb:cell 3:4`."""
    cell, line = report.locate(line, path)
    return f"{shown_path(report, path)}:{f'cell {cell}:' if cell else ''}{line}"


def shown_path(report: FileReport, path: str) -> str:
    """Return the path to print.

    The checked file goes by the name that it was given. The engine names any other by its absolute path.
    """
    return path if path == report.path else nearby(path)


def related_places(report: FileReport, finding: Finding) -> list[str]:
    return [f"{position(report, place.path, place.line)}: {place.message}" for place in finding.related]


def _headline(report: FileReport, finding: Finding) -> str:
    return f"{position(report, finding.path, finding.line)}:{finding.column}: {finding.code} {finding.message}"


def _concise(reports: list[FileReport]) -> str:
    return "".join(inert(_headline(report, finding)) + "\n" for report in reports for finding in report.findings)


def _json(reports: list[FileReport]) -> str:
    items = []
    for report in reports:
        for finding in report.findings:
            items.append(finding.as_json())
            for place in (items[-1], *items[-1]["related"]):
                cell, place["line"] = report.locate(place["line"], place["path"])
                place["path"] = shown_path(report, place["path"])
                if cell:
                    place["cell"] = cell
    return _dumped(items)


def _github(reports: list[FileReport]) -> str:
    return "".join(_annotation(report, finding) for report in reports for finding in report.findings)


def _annotation(report: FileReport, finding: Finding) -> str:
    properties: dict[str, object] = {"title": f"{finding.code} {finding.name}", "file": workspace_path(finding.path)}
    # A line of a cell is no line of the notebook's file.
    if report.locate(finding.line)[0] is None:
        last, end_column = finding.end or (finding.line, finding.column)
        properties |= {"line": finding.line, "endLine": last}
        # GitHub refuses columns on a range of lines.
        if last == finding.line:
            properties |= {"col": finding.column, "endColumn": end_column}
    # The log shows only the message, so it repeats the place.
    lines = [_headline(report, finding), *related_places(report, finding)]
    if finding.help:
        lines.append(f"help: {finding.help}")
    listed = ",".join(
        f"{key}={_for_github(str(value)).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
    )
    return f"::{finding.severity} {listed}::{'%0A'.join(map(_for_github, lines))}\n"


def _for_github(text: str) -> str:
    return inert(text).replace("%", "%25")


def _sarif(reports: list[FileReport]) -> str:
    from autograd_lint.cli.sarif import log

    return _dumped(log(reports))


def _dumped(value: Any) -> str:
    return inert_json(json.dumps(value, indent=2)) + "\n"


RENDERERS: dict[str, Callable[[list[FileReport]], str]] = {
    "concise": _concise,
    "json": _json,
    "github": _github,
    "sarif": _sarif,
}
