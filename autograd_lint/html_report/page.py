"""The page itself: a table of the Functions, the worst first, and a section for each."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import BinaryIO, NamedTuple

from autograd_lint import __version__
from autograd_lint.evidence.paths import shown, source_of
from autograd_lint.html_report import charts
from autograd_lint.html_report.listing import Listings
from autograd_lint.html_report.markup import escaped, prose
from autograd_lint.output_file import OutputFile
from autograd_lint.pictures import TrialDetails, details_key
from autograd_lint.runtime.run_data import FunctionStats, RecordedFinding, RunData
from autograd_lint.text import plural
from autograd_lint.verdicts import Status, Verdict

_OPENING = '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="autograd-lint'
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


class HtmlFile(OutputFile):
    """The report on disk. It replaces only an earlier report."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, "a report of autograd-lint")

    def is_ours(self, file: BinaryIO) -> bool:
        return file.read(len(_OPENING)) == _OPENING.encode()

    def write(self, title: str, data: RunData, functions: Sequence[FunctionStats], eager_flag: str) -> None:
        """Write the page for a run. `functions` may include some that never ran."""
        self.write_text(_page(title, data, functions, eager_flag))


class _Entry(NamedTuple):
    function: FunctionStats
    verdict: Verdict
    findings: list[RecordedFinding]


def _page(title: str, data: RunData, functions: Sequence[FunctionStats], eager_flag: str) -> str:
    owned = defaultdict(list)
    for listed in data.findings.values():
        owned[_owner(listed, functions)].append(listed)
    judged = []
    for number, function in enumerate(functions):
        given = data.verify_details.get(details_key(function.name, function.path))
        shown_as = replace(
            function, details=given if given and (given["heat_maps"] or not function.details) else function.details
        )
        judged.append(_Entry(shown_as, _verdict_of(shown_as, eager_flag), owned[number]))
    judged.sort(key=lambda entry: list(Status).index(entry.verdict.status))
    listings = Listings()
    sections = [_section(number, *entry, listings) for number, entry in enumerate(judged)]
    if others := owned[None]:
        sections.append(f"<section><h2>Other findings</h2>{''.join(map(_finding, others))}</section>")
    counts = Counter(verdict.status for _, verdict, _ in judged)
    totals = " ".join(_badge(status, f"{counts[status]} ") for status in Status if counts[status])
    notes = "".join(f"<p>{prose(note)}</p>" for note in (data.summary(), *data.faults, *data.notes))
    style = files(__package__).joinpath("style.css").read_text("utf-8")
    return (
        f'{_OPENING} {__version__}"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>autograd-lint: {escaped(title)}</title><style>{style}</style></head>\n"
        f"<body><header><h1>{escaped(title)} {totals}</h1>{notes}</header>\n"
        f"<main>{_overview(judged)}\n" + "\n".join(sections) + "</main></body></html>\n"
    )


def _verdict_of(function: FunctionStats, eager_flag: str) -> Verdict:
    """Return the run's verdict, together with what the tests' own calls of `verify` have shown."""
    verdict = function.overall_verdict(eager_flag) or Verdict(Status.NOT_CHECKED, "it never ran")
    if verdict.status is Status.NOT_CHECKED and function.details and not function.backward_calls:
        reasons = (row["reason"] for row in function.details["trials"] if row["reason"])
        return Verdict(Status.PARTLY_CHECKED, next(reasons, "a test's call of `verify` did not pass"))
    return verdict


def _owner(listed: RecordedFinding, functions: Sequence[FunctionStats]) -> int | None:
    """Return the number of the Function that a finding names first. Of several with that name, its file decides."""
    found = listed.json
    paths = {source_of(place["path"]) for place in (found, *found["related"])}
    named = [
        n
        for n, one in enumerate(functions)
        if found["message"].startswith((f"{one.name}.", f"{one.name}:", f"{one.name} "))
    ]
    return min(
        named, key=lambda n: (functions[n].path not in paths, abs(functions[n].line - found["line"])), default=None
    )


def _badge(status: Status, prefix: str = "") -> str:
    return f'<span class="badge {status.name.lower()}">{prefix}{status.value}</span>'


def _overview(judged: Sequence[_Entry]) -> str:
    rows = []
    for number, (function, verdict, findings) in enumerate(judged):
        total = len(verdict.checked_lines) + len(verdict.unchecked_lines)
        cells = (
            f'<a href="#f{number}">{escaped(function.name)}</a>',
            _badge(verdict.status),
            escaped(f"{shown(function.path)}:{function.line}"),
            f"{function.calls:,}",
            f"{len(verdict.checked_lines)} of {total}" if total else "",
            escaped(", ".join(dict.fromkeys(listed.json["code"] for listed in findings))),
        )
        rows.append(f"<tr><td>{'<td>'.join(cells)}")
    head = "<tr><th>Function<th>Verdict<th>Defined at<th>Calls<th>Lines of backward checked<th>Findings"
    return f'<div class="scrolls"><table class="overview">{head}{"".join(rows)}</table></div>' if rows else ""


def _section(
    number: int, function: FunctionStats, verdict: Verdict, findings: Sequence[RecordedFinding], listings: Listings
) -> str:
    detail = verdict.findings_in_short if verdict.wrong_values or verdict.hazards else verdict.detail
    parts = [f"<h2>{escaped(function.name)} {_badge(verdict.status)}</h2>", f'<p class="detail">{prose(detail)}</p>']
    parts += map(_finding, findings)
    if details := function.details:
        parts += map(charts.heat_maps, details["heat_maps"])
        parts += [charts.slope_plot(details["plot"])] if details["plot"] else []
    codes = defaultdict(list)
    for listed in findings:
        codes[listed.json["path"], listed.json["line"]].append(listed.json["code"])
    states = dict.fromkeys(verdict.checked_lines, "checked") | dict.fromkeys(verdict.unchecked_lines, "unchecked")
    if verdict.status is Status.WRONG:
        # No line counts as checked while the derivative is wrong, and the findings say more than that.
        states = states if verdict.checked_lines else {}
    if source := listings.of([(function.path, function.line)], codes, states):
        is_open = " open" if findings or (verdict.checked_lines and verdict.unchecked_lines) else ""
        parts.append(f"<details{is_open}><summary>Source</summary>{source}</details>")
    if details and details["trials"]:
        parts.append(_trials(details))
    return f'<section id="f{number}">{"".join(parts)}</section>'


def _finding(listed: RecordedFinding) -> str:
    found, (_, _, rest) = listed.json, listed.text.partition("\n")
    known = '<span class="tag">in the baseline</span>' * listed.is_known
    lines = "\n".join([rest, *(f"  test: {test}" for test in listed.tests[:1])])
    heading = f"<b>{escaped(found['code'])}</b> {prose(found['message'])}{known}"
    return f'<div class="finding"><p>{heading}</p><pre>{escaped(lines)}</pre></div>'


def _trials(details: TrialDetails) -> str:
    results = Counter(row["result"] for row in details["trials"])
    counts = ", ".join(f"{count} {result}" for result, count in sorted(results.items()))
    rows = "".join(
        f'<tr><td>{escaped(row["name"])}<td>{escaped(row["code"])}<td class="{row["result"].replace(" ", "-")}">'
        f"{row['result']}<td>{plural(row['calls'], 'call')}<td>{prose(row['reason'])}"
        for row in details["trials"]
    )
    calls = "".join(f"<li><code>{escaped(call)}</code>" for call in details["calls"])
    table = f'<div class="scrolls"><table class="trials">{rows}</table></div>'
    return f"<details><summary>Trials: {counts}</summary>{table}<p>Among the calls:</p><ul>{calls}</ul></details>"
