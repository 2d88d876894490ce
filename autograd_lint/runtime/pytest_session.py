"""The debug mode across a pytest session: which findings each test drew, and the summary."""

from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

import pytest

from autograd_lint import settings
from autograd_lint.findings import Finding
from autograd_lint.runtime.deferred import when_torch_loads
from autograd_lint.runtime.diagnosis import render
from autograd_lint.runtime.session import diagnose, watching
from autograd_lint.runtime.watch import Watch, summary

__tracebackhide__ = True

_OUTSIDE = "outside any test"
_TESTS_SHOWN = 5


class PytestSession:
    def __init__(self, config: pytest.Config) -> None:
        try:
            chosen = settings.load(config.rootpath)
        except settings.SettingsError as error:
            raise pytest.UsageError(f"autograd-lint: {error}") from error
        self._fails = config.getoption("autograd_lint_fail")
        # Findings go to the summary. As warnings, a project's `filterwarnings = error` would make them fail.
        self._watch = Watch(
            verify=config.getoption("autograd_lint_verify"),
            libraries=config.getoption("autograd_lint_libraries"),
            warns=False,
        )
        self._watch.on_sighting = self._sighted
        self._test = _OUTSIDE
        self._fresh: list[str] = []
        # By place: a finding's severity and text, and the tests that drew it.
        self._findings: dict[str, tuple[str, str, list[str]]] = {}
        # What the workers of pytest-xdist have sent.
        self._shares: list[dict[str, Any]] = []
        self._stack = ExitStack()
        config.add_cleanup(self._stack.close)
        self._stack.enter_context(when_torch_loads(lambda: self._stack.enter_context(watching(self._watch, chosen))))

    def _sighted(self, finding: Finding, raised: bool) -> None:
        place = f"{finding.code} {finding.path}:{finding.line}"
        if place not in self._findings:
            self._findings[place] = (finding.severity, render(finding), [])
        _, text, tests = self._findings[place]
        if self._test not in tests[-1:]:
            tests.append(self._test)
            if not raised:
                self._fresh.append(text)

    def _phase(self, item: pytest.Item) -> Generator[None, Any, None]:
        self._test, self._fresh = item.nodeid, []
        outcome = yield
        self._test = _OUTSIDE
        if outcome.excinfo:
            if diagnosis := self._diagnosed(item, outcome.excinfo[1]):
                outcome.force_exception(diagnosis.with_traceback(outcome.excinfo[2]))
        elif self._fails and self._fresh:
            outcome.force_exception(pytest.fail.Exception("\n".join(self._fresh), pytrace=False))

    def _diagnosed(self, item: pytest.Item, error: BaseException) -> Exception | None:
        self._test = item.nodeid
        try:
            return diagnose(error)
        finally:
            self._test = _OUTSIDE

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield from self._phase(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield from self._phase(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield from self._phase(item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> None:
        # unittest catches a test's exception itself, and pytest keeps it here until the report is made.
        caught = getattr(item, "_excinfo", None) or []
        for index, info in enumerate(caught):
            if diagnosis := self._diagnosed(item, info.value):
                caught[index] = pytest.ExceptionInfo.from_exc_info((type(diagnosis), diagnosis, info.tb))

    def _share(self) -> dict[str, Any]:
        watch = self._watch
        return {
            "findings": self._findings,
            "functions": [repr(identity) for identity in watch.functions],
            "calls": watch.calls,
            "faults": watch.faults,
            "verdicts": watch.verdicts(),
        }

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if (output := getattr(session.config, "workeroutput", None)) is not None:
            output["autograd_lint"] = self._share()
        shares = [self._share(), *self._shares]
        homeless = any(_OUTSIDE in tests for share in shares for *_, tests in share["findings"].values())
        if self._fails and homeless and session.exitstatus == pytest.ExitCode.OK:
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
        faults, verdicts, functions = (
            list(dict.fromkeys(item for share in shares for item in share[key]))
            for key in ("faults", "verdicts", "functions")
        )
        for line in [*faults, *verdicts]:
            terminalreporter.line(line)
        severities = [severity for severity, *_ in findings.values()]
        terminalreporter.line(summary(len(functions), sum(share["calls"] for share in shares), severities, len(faults)))
