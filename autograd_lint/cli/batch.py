"""This module reads, checks and repairs the files of one run."""

from collections import Counter
from dataclasses import replace
from typing import Literal

from autograd_lint import static
from autograd_lint.cli.terminal import Progress
from autograd_lint.cli.workers import LintJob, run_all
from autograd_lint.linting.cache import Cache
from autograd_lint.linting.checking import unreadable
from autograd_lint.linting.discovery import Target
from autograd_lint.linting.documents import read_source
from autograd_lint.linting.repairs import MOST_ROUNDS, repair
from autograd_lint.linting.reports import FileReport
from autograd_lint.linting.screening import CachedPrefilter
from autograd_lint.linting.workspace import open_project
from autograd_lint.static.source.modules import UnreadableError

Mode = Literal["check", "fix", "diff"]

# A larger file, such as a notebook full of pictures, is checked at once, and not held until its turn.
_MOST_BYTES_WAITING = 1_000_000


def check_all(
    targets: list[Target], standard_input: bytes, mode: Mode, cache: Cache | None, progress: Progress
) -> list[FileReport]:
    """Return a report for each file that may hold autograd code."""
    reports: dict[Target, FileReport] = {}
    fixed: Counter[Target] = Counter()
    for _ in range(MOST_ROUNDS):
        project, written = open_project(), False
        reports |= _check(project, targets, standard_input, cache, progress)
        for target, report in reports.items():
            if mode != "check" and any(finding.fix for finding in report.findings):
                reports[target] = report = _repair(project, target, report, mode)
                written |= mode == "fix" and report.fixed > 0 and not target.from_stdin
                fixed[target] += report.fixed
        if not written or len(reports) == 1:
            break
        # A repair in one file can settle, or reveal, a finding in another.
        targets = list(reports)
    return [replace(report, fixed=fixed[target]) for target, report in reports.items()]


def _check(
    project: static.Project, targets: list[Target], standard_input: bytes, cache: Cache | None, progress: Progress
) -> dict[Target, FileReport]:
    reports: dict[Target, FileReport] = {}
    jobs: dict[Target, LintJob] = {}
    screening = CachedPrefilter(project, cache, len(targets))
    for seen, target in enumerate(targets):
        progress.show(seen - len(jobs), len(targets))
        try:
            data = standard_input if target.from_stdin else read_source(target.path)
        except UnreadableError as error:
            reports[target] = unreadable(target.path, error, target.codes)
            continue
        if not screening.passes(target.path, data):
            continue
        job = LintJob(target.path, data, target.codes)
        if cache and (report := cache.get(project, *job)):
            reports[target] = report
        elif len(data) > _MOST_BYTES_WAITING:
            reports[target] = job.run(project, cache)
        else:
            jobs[target] = job
    screening.save()
    waiting = list(jobs)
    for done, (index, report) in enumerate(run_all(list(jobs.values()), project, cache), len(targets) - len(jobs)):
        progress.show(done, len(targets))
        reports[waiting[index]] = report
    return {target: reports[target] for target in targets if target in reports}


def _repair(project: static.Project, target: Target, before: FileReport, mode: Mode) -> FileReport:
    """Repair one file and return its new report. With --diff the file stays as it is, and so do its findings."""
    from autograd_lint.cli.fixing import replace_file

    try:
        after = repair(project, before, target.codes)
        if mode == "fix" and after.change and not target.from_stdin:
            replace_file(target.path, *after.change)
    except (OSError, ValueError, UnreadableError) as error:
        return replace(before, fix_failure=getattr(error, "strerror", None) or str(error))
    except MemoryError:
        return replace(before, fix_failure="there is not enough memory")
    return replace(before, change=after.change) if mode == "diff" else after
