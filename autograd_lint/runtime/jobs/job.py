"""Watching a whole program from outside, as `run` and pytest do: one Job in each of its processes."""

import atexit
import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from autograd_lint.deferred import when_imported
from autograd_lint.evidence.diagnosis import say
from autograd_lint.findings import Finding
from autograd_lint.json_file import JsonFile
from autograd_lint.runtime.jobs.children import following_children, living_parent
from autograd_lint.runtime.jobs.mailbox import Mailbox
from autograd_lint.runtime.jobs.steps import Steps
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.session import explain, watching
from autograd_lint.runtime.tally import Judgement, Tally, merged, weakest
from autograd_lint.runtime.watch import Voice, Watch
from autograd_lint.text import inert
from autograd_lint.torch_compat.compiler import running_eagerly

_CUT_OFF = Judgement("not checked", "its process was ended before the trials")


@dataclass(frozen=True)
class Plan:
    """What the user asked for. A spawned child gets a copy."""

    selection: Selection
    voice: Voice
    verify: bool = False
    libraries: bool = False
    eager: bool = False
    steps: int | None = None
    report: JsonFile | None = None
    mailbox: Mailbox = field(default_factory=Mailbox)


class Job:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.watch = Watch(verify=plan.verify, libraries=plan.libraries, voice=plan.voice)
        self.watch.on_finding = self._found
        self.watch.on_progress = self._post
        self.watch.print = self._print
        self._stack = ExitStack()
        self._lock = threading.RLock()
        # A process that the program forks by other means is watched too, but it is never heard from.
        self._process = os.getpid()
        # In a child, its name in the mailbox.
        self._sender = ""
        # The places of the findings that it was forked with.
        self._inherited: set[str] = set()
        self.steps: Steps | None = None
        if plan.steps is not None:
            self.steps = Steps(plan.steps, plan.mailbox)
            self.watch.on_step = self.steps.take

    def begin(self) -> None:
        enter = self._stack.enter_context
        if self.plan.eager:
            enter(running_eagerly())
        enter(following_children(self, partial(_arrive, self.plan)))
        enter(when_imported("torch", lambda: enter(watching(self.watch, self.plan.selection))))

    def end(self) -> Tally:
        """Run the trials, stop watching, and add up what this process and its children saw."""
        own = self._judged()
        children = self.plan.mailbox.tallies()
        self.close()
        return merged([own, *children])

    def close(self) -> None:
        self._stack.close()
        if self.is_here:
            self.plan.mailbox.remove()
            # A child that is still alive, such as a loader's worker, may yet make it again.
            atexit.register(self.plan.mailbox.remove)

    @property
    def is_here(self) -> bool:
        return os.getpid() == self._process

    @property
    def was_stopped(self) -> bool:
        """Whether some process has taken its steps."""
        return self.steps is not None and self.steps.are_taken_anywhere

    def is_our_interrupt(self, error: BaseException) -> bool:
        """A program may answer Ctrl-C with `sys.exit(1)`, which is then no failure."""
        cause = error.__context__ if isinstance(error, SystemExit) else error
        return isinstance(cause, KeyboardInterrupt) and self.was_stopped

    def code_is_over(self) -> None:
        if self.steps is not None:
            self.steps.expect_no_interrupt()

    def explanation(self, error: BaseException) -> Callable[[], None]:
        """Diagnose an exception that is escaping. What it returns prints that, once the traceback has been."""
        text = explain(error)

        def show() -> None:
            if text and self.plan.voice == "prints":
                self._print(text)
                for listed in list(self.watch.listed.values()):
                    listed.shown |= listed.text in text

        return show

    def _print(self, text: str) -> None:
        # A loader starts new workers for every epoch.
        if not self._sender or self.plan.mailbox.claim(text):
            say(text)

    def _found(self, finding: Finding) -> None:
        if not self.is_here:
            listed = list(self.watch.listed.values())[-1]
            if listed.raised and self.plan.voice == "prints":
                say(f"autograd_lint.AutogradError: {listed.text}")
            return
        self._post()
        # A program that is killed gives no later chance.
        if (report := self.plan.report) and not report.is_stream:
            try:
                with self._lock:
                    report.add(finding.as_json(), ("code", "path", "line"))
            except OSError as error:
                say(f"autograd_lint: the report was not written: {inert(str(error))}")

    def _judged(self) -> Tally:
        accounts = self.watch.accounts()
        tally = self.watch.tally()
        for account in accounts:
            if function := tally.functions.get(repr(account.identity)):
                # A class that was defined again, at the same place, has several.
                given = Judgement(account.status, account.detail, account.complete, account.is_silenced)
                function.judgement = weakest([function.judgement or given, given])
        return tally

    def _post(self, last: Tally | None = None) -> None:
        """A child may be terminated at any moment, as a pool's are, so it says what it has seen as it goes."""
        if not (self._sender and self.is_here):
            return
        tally = last or self.watch.tally()
        tally.functions = {
            key: each for key, each in tally.functions.items() if each.calls or each.backward_calls or each.inlined
        }
        tally.findings = {place: each for place, each in tally.findings.items() if place not in self._inherited}
        if last is None:
            tally.finished = False
            for function in tally.functions.values():
                function.judgement = _CUT_OFF if self.plan.verify else None
        if tally.functions or tally.findings or tally.faults:
            try:
                with self._lock:
                    self.plan.mailbox.post(self._sender, tally)
            except OSError as error:
                say(f"autograd_lint: what a child process saw is missing from the summary: {inert(str(error))}")

    def _become_child(self) -> None:
        self._process = os.getpid()
        self._sender = f"{time.time_ns()}-{self._process}"

    def child_begins(self) -> None:
        if self.is_here:
            return
        # It was forked, and what it has seen so far is its parent's to tell.
        self._become_child()
        self._lock = threading.RLock()
        for function in self.watch.functions.values():
            function.calls = function.backward_calls = 0
        self._inherited = set(self.watch.listed)
        if self.steps is not None:
            self.steps.start_again()

    def child_ends(self, error: BaseException | None) -> None:
        self.code_is_over()
        # Its parent may pass on a Ctrl-C, and nothing of the program is left for that to end.
        with suppress(KeyboardInterrupt):
            if error is not None and not isinstance(error, KeyboardInterrupt):
                self.explanation(error)()
            self._post(self._judged())
        if self.steps is not None:
            self.steps.pass_on_to(living_parent())


def _arrive(plan: Plan) -> None:
    job = Job(plan)
    job._become_child()
    job.begin()
