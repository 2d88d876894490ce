"""This module renders findings as a SARIF 2.1.0 log, for code scanning."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from autograd_lint import __version__
from autograd_lint.digests import digest_of
from autograd_lint.findings import Finding
from autograd_lint.linting.git import workspace_path
from autograd_lint.linting.reports import FileReport
from autograd_lint.rules import RULES, Rule
from autograd_lint.rules.explanation import explain, summary

Json = dict[str, Any]


def log(reports: list[FileReport]) -> Json:
    codes = sorted({finding.code for report in reports for finding in report.findings})
    driver = {"name": "autograd-lint", "version": __version__, "rules": [_rule(RULES[code]) for code in codes]}
    results = [
        _result(report, finding, codes.index(finding.code)) | fingerprint
        for report in reports
        for finding, fingerprint in zip(report.findings, _fingerprints(report), strict=True)
    ]
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}],
    }


def _rule(rule: Rule) -> Json:
    return {
        "id": rule.code,
        "name": rule.name,
        "shortDescription": {"text": _literal(summary(rule))},
        "fullDescription": {"text": _literal(summary(rule))},
        "help": {"text": _literal(explain(rule))},
        "defaultConfiguration": {"level": rule.severity, "enabled": rule.default},
    }


def _fingerprints(report: FileReport) -> Iterator[Json]:
    # GitHub tells alerts apart by a hash of their line, and all of a notebook's are on line 1. So we give the hash.
    seen = Counter[str]()
    for finding in report.findings:
        if not (report.document and report.locate(finding.line)[0]):
            yield {}
            continue
        line = "".join(report.document.lines[finding.line - 1 : finding.line]).strip()
        digest = digest_of(f"{finding.code} {line}".encode(errors="replace"))[:16]
        seen[digest] += 1
        yield {"partialFingerprints": {"primaryLocationLineHash": f"{digest}:{seen[digest]}"}}


def _result(report: FileReport, finding: Finding, rule_index: int) -> Json:
    region = {"startColumn": finding.column}
    if finding.end:
        region |= {"endLine": finding.end[0], "endColumn": finding.end[1]}
    lines = [_literal(_in_cell(report, finding.path, finding.line, finding.message))]
    related = []
    for number, place in enumerate(finding.related, 1):
        text = _in_cell(report, place.path, place.line, place.message)
        location = _location(report, place.path, place.line, {})
        related.append({"id": number, **location, "message": {"text": _literal(text)}})
        # GitHub shows a related location only where the message links to it.
        label = re.sub(r"[\\\[\]]", r"\\\g<0>", text)
        lines.append(f"[{_without_placeholders(label)}]({number})")
    if finding.help:
        lines.append(f"help: {_literal(finding.help)}")
    return {
        "ruleId": finding.code,
        "ruleIndex": rule_index,
        "level": finding.severity,
        "message": {"text": "\n".join(lines)},
        "locations": [_location(report, finding.path, finding.line, region)],
        "relatedLocations": related,
    }


def _location(report: FileReport, path: str, line: int, region: Json) -> Json:
    # A line of a cell is no line of the notebook's file: the message gives it.
    region = {"startLine": 1} if report.locate(line, path)[0] else {"startLine": line, **region}
    file = Path(workspace_path(path))
    uri = file.as_uri() if file.is_absolute() else quote(os.fsencode(file.as_posix()))
    return {"physicalLocation": {"artifactLocation": {"uri": uri}, "region": region}}


def _in_cell(report: FileReport, path: str, line: int, text: str) -> str:
    cell, line = report.locate(line, path)
    return f"cell {cell}, line {line}: {text}" if cell else text


def _literal(text: str) -> str:
    # Viewers take `[text](target)` for a link.
    return _without_placeholders(text).replace("](", r"\](")


def _without_placeholders(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
