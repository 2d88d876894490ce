"""The debug mode across a pytest session: which findings each test drew, the gates, and the summary.

Only reports are edited, never what a test raises, so that fixtures, xfail and other plugins act as they do without us.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from autograd_lint import interpreter
from autograd_lint.errors import AutogradError
from autograd_lint.evidence.diagnosis import render
from autograd_lint.evidence.paths import shown
from autograd_lint.findings import Finding
from autograd_lint.html_report.page import HtmlFile
from autograd_lint.pictures import TrialDetails, details_listeners
from autograd_lint.pytest_plugin.verify_failures import mark_failed_in_verify
from autograd_lint.runtime.jobs.baseline import RunBaseline
from autograd_lint.runtime.jobs.job import Job, Plan
from autograd_lint.runtime.jobs.replays import judge_run
from autograd_lint.runtime.jobs.verdict_file import entry_for, verdict_file
from autograd_lint.runtime.run_data import RecordedFinding, RunData, merged
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.session import explain
from autograd_lint.runtime.watch import Voice, place_of
from autograd_lint.settings import SettingsError
from autograd_lint.text import inert, joined

if TYPE_CHECKING:
    from autograd_lint.pytest_plugin.coverage import Coverage

__tracebackhide__ = True

_PREFIX = "--autograd-lint-"
_OUTSIDE = "outside any test"
_PLAN_OPTIONS = ("verify", "explore", "libraries", "eager", "interpret")
_TESTS_SHOWN = 5
_KNOWN = "its findings are in the baseline"


class PytestSession:
    """The plugin object that watches one pytest process, and reports at its end."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_worker = hasattr(config, "workerinput")
        self._verdicts = self._page = None
        try:
            named = self._option("baseline")
            flags = {} if named is None else {"baseline": str(self._path("baseline") or "")}
            selection = Selection(str(config.rootpath), flags)
            baseline = RunBaseline.of(selection, self._path("write-baseline"))
            if (path := self._path("verdicts")) and not self._is_worker:
                self._verdicts = verdict_file(path)
            if path := self._path("html"):
                self._page = HtmlFile(path)
                self._page.check()
        except (SettingsError, OSError) as error:
            raise pytest.UsageError(f"autograd-lint: {error}") from error
        switches = {name: self._option(name) for name in _PLAN_OPTIONS}
        self._job = Job(Plan(selection, Voice.SILENT, baseline=baseline, draws=bool(self._page), **switches))
        self._job.watch.on_sighting = self._sighted
        self._test = _OUTSIDE
        # The places of the hazards since the last report.
        self._fresh: dict[str, None] = {}
        # The tests that were expected to fail, and did.
        self._xfailed: set[str] = set()
        self._passed: set[str] = set()
        self._notes: list[str] = []
        # What the workers of pytest-xdist have sent, and at last the whole.
        self._data = RunData()
        self._has_lost_worker = False
        self._closing_lines: list[str] = []
        self._failures: list[str] = []
        self._next_step = ""
        # The Functions whose verdicts the table of coverage has.
        self._in_table: set[str] = set()
        config.add_cleanup(self._job.close)
        if self._page:
            details_listeners.append(self._add_details)
            config.add_cleanup(lambda: details_listeners.remove(self._add_details))
        try:
            self._job.begin()
        except AutogradError as error:
            raise pytest.UsageError(f"autograd-lint: {error}") from error

    def _option(self, name: str) -> Any:
        return self._config.getoption(_PREFIX + name)

    def _add_details(self, key: str, details: TrialDetails) -> None:
        self._data.add_details(key, details)

    def _path(self, name: str) -> Path | None:
        return self._config.invocation_params.dir / self._option(name) if self._option(name) else None

    def _sighted(self, finding: Finding, raised: bool) -> None:
        listed = self._job.watch.listed[place_of(finding)]
        if self._test not in listed.tests[-1:]:
            listed.tests.append(self._test)
        if not (raised or listed.is_known or self._option("write-baseline")) and self._test != _OUTSIDE:
            self._fresh[place_of(finding)] = None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._test = self._job.watch.test = item.nodeid
        yield
        self._test, self._job.watch.test = _OUTSIDE, None

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        """For each phase of a test, each rerun and each subtest, after everyone else has judged it."""
        report = (yield).get_result()
        _explain_in(report, call)
        if self._option("interpret") and report.failed and call.excinfo is not None:
            _skip_if_not_interpretable(report, call.excinfo.value)
        if report.failed and call.excinfo is not None and self._list_findings_of_verify(call.excinfo.value):
            report.outcome, report.wasxfail = "skipped", _KNOWN
        fresh, self._fresh = self._fresh, {}
        if fresh and report.passed and self._option("fail"):
            report.outcome = "failed"
            report.longrepr = "\n".join(self._job.watch.listed[place].text for place in fresh)
            vars(report).pop("wasxfail", None)

    def _list_findings_of_verify(self, error: BaseException) -> bool:
        """List the findings of an error that `verify` raised. Return whether the baseline has or gets all of them."""
        baseline, watch = self._job.plan.baseline, self._job.watch
        findings = [one for one in error.findings if one.subject] if isinstance(error, AutogradError) else []
        known = 0
        for finding in findings:
            listed = RecordedFinding(finding.as_json(), render(finding), True, True, [self._test], is_replayed=True)
            watch.classify(finding, listed)
            # Subclasses share their lines, and each needs its entry.
            watch.listed.setdefault(f"{place_of(finding)} {finding.subject}", listed)
            known += listed.is_known or bool(baseline and baseline.writes)
        return 0 < known == len(findings)

    def pytest_runtest_logreport(self, report: Any) -> None:
        # The baseline excuses only its own findings, not the other hazards of their test.
        if report.skipped and getattr(report, "wasxfail", _KNOWN) != _KNOWN:
            self._xfailed.add(report.nodeid)
        if report.when == "call" and (report.passed or getattr(report, "wasxfail", None) == _KNOWN):
            self._passed.add(report.nodeid)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call := getattr(report, "call", None):
            _explain_in(report, call)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        sent = getattr(node, "workeroutput", {}).get("autograd_lint")
        if sent is None:
            self._has_lost_worker = True
        self._data = merged([self._data, RunData.from_json(sent) if sent else RunData(finished=False)])

    # After the teardown of the session's fixtures.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: Any) -> None:
        own = self._job.end()
        if self._option("verify") and judge_run(self._job.plan, own, lambda identity: None):
            session.exitstatus = pytest.ExitCode.INTERRUPTED
        self._job.close()
        self._data = merged([own, self._data])
        if self._is_worker:
            session.config.workeroutput["autograd_lint"] = self._data.as_json()
            return
        self._conclude_baseline()
        mark_failed_in_verify(self._data.functions.values(), self._data)
        if self._has_lost_worker:
            self._closing_lines.append("A worker crashed, and what it saw is missing.")
            if self._option("fail"):
                self._failures.append(f"{_PREFIX}fail: a worker's findings are missing")
        if self._option("fail") and self._has_warned():
            self._failures.append(f"{_PREFIX}fail: there are warnings")
        if self._option("fail") and self._data.cut_short:
            self._failures.append(inert(f"{_PREFIX}fail: the replays of {joined(self._data.cut_short)} were cut short"))
        if self._option("coverage") or self._option("fail-under") is not None or self._verdicts or self._page:
            self._cover()
        if self._failures and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _conclude_baseline(self) -> None:
        plan, flag = self._job.plan, f"{_PREFIX}write-baseline"
        if plan.baseline:
            try:
                self._notes += plan.baseline.conclude(
                    self._data, _OUTSIDE, self._passed, libraries=plan.libraries, flag=flag
                )
            except (SettingsError, OSError) as error:
                self._failures.append(inert(f"{flag}: {error}"))

    def _has_warned(self) -> bool:
        hazards = [listed for listed in self._data.new_findings if not listed.raised]
        return any(not listed.tests or not self._xfailed.issuperset(listed.tests) for listed in hazards)

    def _cover(self) -> None:
        from autograd_lint.pytest_plugin.coverage import Coverage

        try:
            coverage = Coverage(self._config.rootpath, self._data, self._option("verify"))
            self._write_files(coverage)
        except (SettingsError, OSError) as error:
            self._failures.append(inert(f"autograd-lint: {error}"))
            return
        least = self._option("fail-under")
        if self._option("coverage") or least is not None:
            self._closing_lines += ["", *coverage.lines()]
            self._in_table = coverage.identities if self._option("verify") else set()
            if any(row.has_backward and not row.function.backward_calls for row in coverage.rows):
                advice = "Next: `autograd-lint run --write-tests FILE -m PACKAGE` writes the missing tests."
                self._next_step = self._next_step or ("" if self._data.new_findings else advice)
        if least is not None and not coverage.reaches(least) and not self._config.getoption("collectonly"):
            reason = "a file could not be read" if coverage.unread else f"the share is below {least:g}%"
            self._failures.append(f"{_PREFIX}fail-under: {reason}")

    def _write_files(self, coverage: Coverage) -> None:
        functions = [*(row.function for row in coverage.rows), *coverage.others]
        if self._page:
            self._page.write(self._config.rootpath.name, self._data, functions, f"{_PREFIX}eager")
            self._next_step = inert(f"Next: open {shown(str(self._page.path))}")
        if self._verdicts:
            self._verdicts.write([entry_for(function, _PREFIX) for function in functions])

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        data = self._data
        terminalreporter.section("autograd-lint")
        # The findings of `verify` are in the reports of their tests.
        for listed in (one for one in data.new_findings if not (one.raised and one.is_replayed)):
            tests = [f"  test: {test}" for test in listed.tests[:_TESTS_SHOWN]] or [
                "  outside any test, or in a child process"
            ]
            if len(listed.tests) > _TESTS_SHOWN:
                tests.append(f"  and {len(listed.tests) - _TESTS_SHOWN} more")
            terminalreporter.line("\n".join([listed.text, *tests, ""]))
        verdicts = map(inert, data.closing_verdicts(_PREFIX, self._in_table))
        for line in [
            *data.faults,
            *map(inert, data.notes),
            *verdicts,
            *self._notes,
            *self._closing_lines,
            data.last_line(self._next_step, _PREFIX, is_verifying=self._option("verify")),
        ]:
            terminalreporter.line(line)
        for failure in self._failures:
            terminalreporter.line(f"FAILED {failure}", red=True)


def _skip_if_not_interpretable(report: Any, error: BaseException) -> None:
    if reason := interpreter.why_not_interpretable(error):
        path, line, _ = report.location
        report.outcome, report.longrepr = "skipped", (path, (line or 0) + 1, inert(f"Skipped: not checked: {reason}"))


def _explain_in(report: Any, call: pytest.CallInfo[Any]) -> None:
    if call.excinfo is None or not (text := explain(call.excinfo.value)) or not report.failed:
        return
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("autograd-lint", text)
    else:
        report.sections.append(("autograd-lint", text))
