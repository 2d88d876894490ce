"""Watching a whole program from outside, as `run` and pytest do: one Job in each of its processes."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from autograd_lint import interpreter
from autograd_lint.deferred import when_imported
from autograd_lint.evidence.diagnosis import say
from autograd_lint.findings import Finding
from autograd_lint.json_file import JsonFile
from autograd_lint.runtime.jobs.baseline import RunBaseline
from autograd_lint.runtime.jobs.children import following_children
from autograd_lint.runtime.jobs.results import ResultsFolder
from autograd_lint.runtime.jobs.steps import StepLimit
from autograd_lint.runtime.run_data import RunData, merged
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.session import explain, watching
from autograd_lint.runtime.watch import Voice, Watch
from autograd_lint.text import inert
from autograd_lint.torch_compat.compiler import running_eagerly


@dataclass(frozen=True)
class Plan:
    """What the user asked for. Every process of the program gets a copy."""

    selection: Selection
    voice: Voice
    verify: bool = False
    explore: bool = False
    libraries: bool = False
    eager: bool = False
    interpret: bool = False
    steps: int | None = None
    # Whether tests are to be written, which needs the calls recorded as for `verify`.
    writes_tests: bool = False
    # Whether the trials are to give the details for an HTML report.
    draws: bool = False
    report: JsonFile | None = None
    baseline: RunBaseline | None = None
    results: ResultsFolder = field(default_factory=ResultsFolder)

    def new_watch(self) -> Watch:
        watch = Watch(
            verify=self.verify or self.writes_tests, explore=self.explore, libraries=self.libraries, voice=self.voice
        )
        if self.baseline:
            watch.classify = self.baseline.classify
        return watch

    def add_to_report(self, finding: Finding) -> None:
        """Write a finding to the report at once, since a program that is killed gives no later chance."""
        if self.report and not self.report.is_stream:
            try:
                self.report.add(finding.as_json(), ("code", "path", "line", "message"))
            except OSError as error:
                say(f"autograd_lint: the report was not written: {inert(str(error))}")


class Job:
    """The watch of one process. Unless that process reports on the run, it posts what it sees to the results folder."""

    def __init__(self, plan: Plan, *, reports: bool = True) -> None:
        self.plan = plan
        self.watch = plan.new_watch()
        self.watch.records_folder = plan.results.path
        self.watch.on_finding = self._found
        self.watch.on_progress = self._post
        self.watch.print = self._print
        # Called when the program's code is over, in the process that began it.
        self.on_end: Callable[[], None] = lambda: None
        self._stack = ExitStack()
        self._lock = threading.RLock()
        # A process that the program forks by other means is watched too, but it posts nothing.
        self._process = os.getpid()
        # Its name in the results folder, if it posts there.
        self._sender = "" if reports else _new_sender()
        # The places of the findings that it was forked with.
        self._inherited: set[str] = set()
        self._steps = None if plan.steps is None else StepLimit(plan.steps, plan.results, self.post_last)
        self.watch.on_step = self._steps.take if self._steps else None

    def begin(self) -> None:
        enter = self._stack.enter_context
        if self.plan.interpret:
            interpreter.install()
        if self.plan.eager:
            enter(running_eagerly())
        enter(following_children(self, partial(_arrive, self.plan)))
        enter(when_imported("torch", lambda: enter(watching(self.watch, self.plan.selection))))

    def end(self) -> RunData:
        """Stop watching, and add up what this process and its children saw."""
        self._stack.close()
        return merged([self.watch.run_data(), *self.plan.results.posted().values()])

    def close(self) -> None:
        """Stop watching, and remove the results folder."""
        self._stack.close()
        if self.is_here:
            self.plan.results.remove()
            # A child that is still alive, such as a loader's worker, may yet make it again.
            atexit.register(self.plan.results.remove)

    @property
    def is_here(self) -> bool:
        return os.getpid() == self._process

    def explanation(self, error: BaseException) -> Callable[[], None]:
        """Diagnose an exception that is escaping. What it returns prints that, once the traceback has been."""
        text = explain(error)
        if self.plan.interpret and (reason := interpreter.why_not_interpretable(error)):
            text = "\n".join(filter(None, [text, inert(f"autograd_lint: not checked: {reason}")]))

        def show() -> None:
            if text and self.plan.voice is Voice.PRINTS:
                self._print(text)
                for listed in list(self.watch.listed.values()):
                    listed.shown |= listed.text in text
                self._post()

        return show

    def post_last(self) -> None:
        """Store all that this process has seen, as its code is over."""
        self.watch.update()
        self._post(is_last=True)
        if self.is_here:
            self.on_end()

    def child_begins(self) -> None:
        if self.is_here:
            return
        # It was forked, and what it has seen so far is its parent's to tell.
        self._process, self._sender, self._lock = os.getpid(), _new_sender(), threading.RLock()
        for function in self.watch.functions.values():
            function.calls = function.backward_calls = function.verify_passes = 0
        self._inherited, self.on_end = set(self.watch.listed), lambda: None
        if self._steps is not None:
            self._steps.taken = 0

    def child_ends(self, error: BaseException | None) -> None:
        # Its parent may pass on a Ctrl-C, and nothing of the program is left for that to end.
        with suppress(KeyboardInterrupt):
            if error is not None and not isinstance(error, KeyboardInterrupt):
                self.explanation(error)()
            self.post_last()

    def _print(self, text: str) -> None:
        # A loader starts new workers for every epoch.
        if not self._sender or self.plan.results.claim(text):
            say(text)

    def _found(self, finding: Finding) -> None:
        if self.is_here:
            self._post()
            with self._lock:
                self.plan.add_to_report(finding)
        elif (listed := list(self.watch.listed.values())[-1]).raised and self.plan.voice is Voice.PRINTS:
            say(f"autograd_lint.AutogradError: {listed.text}")

    def _post(self, *, is_last: bool = False) -> None:
        """A process may be killed at any moment, as a pool's are, so it says what it has seen as it goes."""
        if not (self._sender and self.is_here):
            return
        data = self.watch.run_data()
        data.functions = {
            key: one for key, one in data.functions.items() if one.calls or one.backward_calls or one.inlined
        }
        data.findings = {place: one for place, one in data.findings.items() if place not in self._inherited}
        data.finished = is_last
        if data.functions or data.findings or data.faults or data.notes:
            try:
                with self._lock:
                    self.plan.results.post(self._sender, data)
            except OSError as error:
                say(f"autograd_lint: what a process saw is missing from the summary: {inert(str(error))}")


def _new_sender() -> str:
    return f"{time.time_ns()}-{os.getpid()}"


def _arrive(plan: Plan) -> None:
    Job(plan, reports=False).begin()
