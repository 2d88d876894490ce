"""The debug mode across a pytest session: which findings each test drew, and the summary.

Only reports are edited, never what a test raises, so that fixtures, xfail and other plugins act as they do without us.
"""

from __future__ import annotations

from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest

from autograd_lint.evidence.diagnosis import render
from autograd_lint.findings import Finding
from autograd_lint.runtime.deferred import when_torch_loads
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.session import explain, watching
from autograd_lint.runtime.watch import Watch, summary
from autograd_lint.settings import SettingsError

__tracebackhide__ = True

_OUTSIDE = "outside any test"
_TESTS_SHOWN = 5


class PytestSession:
    def __init__(self, config: pytest.Config) -> None:
        try:
            selection = Selection(str(config.rootpath))
        except SettingsError as error:
            raise pytest.UsageError(f"autograd-lint: {error}") from error
        self._fails = config.getoption("autograd_lint_fail")
        self._watch = Watch(
            verify=config.getoption("autograd_lint_verify"),
            libraries=config.getoption("autograd_lint_libraries"),
            voice="silent",
        )
        self._watch.on_sighting = self._sighted
        self._test = _OUTSIDE
        # The texts of the hazards since the last report, by place.
        self._fresh: dict[str, str] = {}
        # Whether a hazard was drawn anywhere but in a test that was expected to fail, and did.
        self._warned = False
        # By place: a finding's severity and text, and the tests that drew it.
        self._findings: dict[str, tuple[str, str, list[str]]] = {}
        # What the workers of pytest-xdist have sent.
        self._shares: list[dict[str, Any]] = []
        self._stack = ExitStack()
        config.add_cleanup(self._stack.close)
        watched = watching(self._watch, selection)
        self._stack.enter_context(when_torch_loads(lambda: self._stack.enter_context(watched)))

    def _sighted(self, finding: Finding, raised: bool) -> None:
        place = f"{finding.code} {finding.path}:{finding.line}"
        if place not in self._findings:
            self._findings[place] = (finding.severity, render(finding), [])
        _, text, tests = self._findings[place]
        if self._test not in tests[-1:]:
            tests.append(self._test)
        if raised:
            return
        if self._test == _OUTSIDE:
            self._warned = True
        else:
            self._fresh[place] = text

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._test = item.nodeid
        yield
        self._test = _OUTSIDE

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        """For each phase of a test, each rerun and each subtest, after everyone else has judged it."""
        report = (yield).get_result()
        _explain_in(report, call)
        fresh, self._fresh = self._fresh, {}
        if not fresh or (report.skipped and hasattr(report, "wasxfail")):
            return
        self._warned = True
        if self._fails and report.passed:
            report.outcome, report.longrepr = "failed", "\n".join(fresh.values())
            vars(report).pop("wasxfail", None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if call := getattr(report, "call", None):
            _explain_in(report, call)

    def _share(self) -> dict[str, Any]:
        watch = self._watch
        verdicts = watch.verdicts()
        return {
            "findings": self._findings,
            "warned": self._warned or bool(self._fresh),
            "functions": {repr(identity): standing for identity, standing in watch.functions.items()},
            "calls": watch.calls,
            "faults": watch.faults,
            "verdicts": verdicts,
        }

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output["autograd_lint"] = self._share()
        warned = any(share["warned"] for share in [self._share(), *self._shares])
        if self._fails and warned and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if share := getattr(node, "workeroutput", {}).get("autograd_lint"):
            self._shares.append(share)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        shares = [self._share(), *self._shares]
        findings: dict[str, tuple[str, str, list[str]]] = {}
        for share in shares:
            for place, (severity, text, tests) in share["findings"].items():
                findings.setdefault(place, (severity, text, []))[2].extend(tests)
        terminalreporter.section("autograd-lint")
        for _, text, tests in findings.values():
            more = [f"  and {len(tests) - _TESTS_SHOWN} more"] if len(tests) > _TESTS_SHOWN else []
            terminalreporter.line("\n".join([text, *(f"  test: {test}" for test in tests[:_TESTS_SHOWN]), *more, ""]))
        faults, verdicts = (
            list(dict.fromkeys(item for share in shares for item in share[key])) for key in ("faults", "verdicts")
        )
        for line in [*faults, *verdicts]:
            terminalreporter.line(line)
        functions = {name: standing for share in shares for name, standing in share["functions"].items()}
        severities = [severity for severity, *_ in findings.values()]
        calls = sum(share["calls"] for share in shares)
        terminalreporter.line(summary(functions.values(), calls, severities, len(faults)))


def _explain_in(report: Any, call: pytest.CallInfo[Any]) -> None:
    if call.excinfo is None or not (text := explain(call.excinfo.value)) or not report.failed:
        return
    if hasattr(report.longrepr, "addsection"):
        report.longrepr.addsection("autograd-lint", text)
    else:
        report.sections.append(("autograd-lint", text))
