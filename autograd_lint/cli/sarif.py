"""Findings as a SARIF 2.1.0 log, for code scanning."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from autograd_lint import __version__
from autograd_lint.cli.checking import Report
from autograd_lint.cli.terminal import nearby
from autograd_lint.findings import Finding
from autograd_lint.rules import RULES, Rule
from autograd_lint.rules.explanation import explain, summary

Json = dict[str, Any]


def log(reports: list[Report]) -> Json:
    codes = sorted({finding.code for report in reports for finding in report.findings})
    driver = {"name": "autograd-lint", "version": __version__, "rules": [_rule(RULES[code]) for code in codes]}
    results = [_result(report, finding, codes.index(finding.code)) for report in reports for finding in report.findings]
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}],
    }


def _rule(rule: Rule) -> Json:
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": summary(rule)},
        "fullDescription": {"text": summary(rule)},
        "help": {"text": explain(rule)},
        "defaultConfiguration": {"level": rule.severity, "enabled": rule.default},
    }


def _result(report: Report, finding: Finding, rule_index: int) -> Json:
    region = {"startColumn": finding.column}
    if finding.end:
        region |= {"endLine": finding.end[0], "endColumn": finding.end[1]}
    text = finding.message + f"\nhelp: {finding.help}" * bool(finding.help)
    related = [
        {"id": number, **_location(report, place.path, place.line, {})}
        | {"message": _message(report, place.path, place.line, place.message)}
        for number, place in enumerate(finding.related, 1)
    ]
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": _message(report, finding.path, finding.line, text),
        "locations": [_location(report, finding.path, finding.line, region)],
        "relatedLocations": related,
    }


def _location(report: Report, path: str, line: int, region: Json) -> Json:
    # A line of a cell is no line of the notebook's file: the message gives it.
    region = {"startLine": 1} if report.locate(line, path)[0] else {"startLine": line, **region}
    file = Path(nearby(path))
    uri = file.as_uri() if file.is_absolute() else quote(os.fsencode(file.as_posix()))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}


def _message(report: Report, path: str, line: int, text: str) -> Json:
    cell, line = report.locate(line, path)
    # Viewers take `[text](target)` for a link.
    return {"text": f"cell {cell}, line {line}: " * bool(cell) + text.replace("](", r"\](")}
