"""The observer that records, and the account that it gives of each Function."""

import os
import sys
import threading
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from autograd_lint.errors import AutogradWarning
from autograd_lint.evidence.diagnosis import say
from autograd_lint.evidence.paths import shown
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardEvent, ForwardEvent, HookEvent, Observer
from autograd_lint.runtime.reporter import Reporter
from autograd_lint.runtime.tally import Judgement
from autograd_lint.runtime.verify.invocation import prepare
from autograd_lint.runtime.verify.placing import finding_of, is_reported
from autograd_lint.runtime.watch import Watch
from autograd_lint.text import inert
from autograd_lint.torch_compat.functions import ends_a_recomputation
from autograd_lint.trials.checks import TRIALS
from autograd_lint.trials.recording.ledger import Ledger
from autograd_lint.trials.recording.recorder import Recorder
from autograd_lint.trials.recording.verdict import Status, judge

# A replay in this process undoes its changes to shared state, so two must not overlap.
_replaying = threading.RLock()
# Without a terminal, progress is shown only once it has taken this long.
_QUIET_SECONDS = 10


class Account(NamedTuple):
    name: str
    # Its name, file and line.
    identity: tuple[str, str, int]
    status: Status
    detail: str
    # Whether it passed every trial that can apply to it.
    complete: bool
    is_silenced: bool

    def line(self, *, with_place: bool) -> str:
        _, path, number = self.identity
        name = f"{self.name} ({shown(path)}:{number})" if with_place else self.name
        return inert(f"{name}: {Judgement(self.status, self.detail, self.complete, self.is_silenced)}")


class _Followed:
    """One Function."""

    def __init__(self, call: Call, ledger: Ledger) -> None:
        self.ledger = ledger
        # Why none of its calls is recorded.
        self.exemption: str | None = None
        # For each kind of call the latest, whose lines a finding names.
        self.calls: dict[Hashable, Call] = {}
        self.first = call
        # By code: whether the user has switched its finding off.
        self.silenced: dict[str, bool] = {}


class _Lifted(threading.local):
    """torch.func unwraps the arguments, and calls the Function again on plain tensors that need no gradient."""

    function: Hashable = None
    flags: Sequence[bool] = ()


class Verifier(Observer):
    def __init__(self, reporter: Reporter, watch: Watch) -> None:
        self._reporter, self._watch = reporter, watch
        self._lifted = _Lifted()
        self._begin()

    def _begin(self) -> None:
        self._process = os.getpid()
        self._recorder = Recorder()
        self._is_replaying = False
        self._followed: dict[Hashable, _Followed] = {}

    def before(self, moment: HookEvent) -> None:
        # A replay in this process can go on in another of autograd's threads, where nothing is suspended.
        if isinstance(moment, ForwardEvent) and not self._is_replaying:
            self._before_forward(moment)
        elif isinstance(moment, BackwardEvent) and (visit := moment.call.visits.get(self)):
            visit.before_backward(moment.grads, is_boxed=moment.boxed is not None)

    def _before_forward(self, forward: ForwardEvent) -> None:
        call, function = forward.call, forward.call.function
        followed = self._follow(call)
        if followed.exemption:
            return
        lifted, self._lifted.function = self._lifted.function == function.key, None
        if function.origin == "transformed":
            if call.recording or lifted:
                self._lifted.function = function.key
                self._lifted.flags = forward.ctx.needs_input_grad if call.recording else self._lifted.flags
        elif function.origin == "vmapped":
            followed.ledger.obstacle = "it ran inside torch.func.vmap"
        elif call.recording or lifted:
            flags = self._lifted.flags if lifted else None
            own = forward.args[: len(forward.args) - function.hidden]
            context = id(forward.cls), call.autocast, flags
            if visit := self._recorder.begin(followed.ledger, own, context, partial(prepare, forward, flags)):
                call.visits = {**call.visits, self: visit}
                if visit.is_recorded:
                    followed.calls[visit.kind] = call

    def _follow(self, call: Call) -> _Followed:
        if self._process != os.getpid():
            # What its parent recorded is for the parent to try.
            self._begin()
        function = call.function
        if (followed := self._followed.get(function.key)) is None:
            followed = _Followed(call, Ledger(program_goes_on=self._watch.voice == "raises"))
            wanted = self._reporter.codes_for(function.backward.path, verifying=True)
            followed.ledger.unwanted = {trial.code for trial in TRIALS} - wanted
            if function.in_library and not self._watch.libraries:
                followed.exemption = "it belongs to an installed library"
            elif wanted.isdisjoint({"AGL601", "AGL407"}):
                followed.exemption = "AGL601 and AGL407 are switched off for its file"
            followed.ledger.obstacle = followed.exemption
            followed = self._followed.setdefault(function.key, followed)
        return followed

    def after(self, moment: HookEvent) -> None:
        if not isinstance(moment, ForwardEvent | BackwardEvent) or (visit := moment.call.visits.get(self)) is None:
            return
        ctx = moment.ctx
        if isinstance(moment, ForwardEvent):
            dirty, constant = (set(map(id, marked or ())) for marked in (ctx.dirty_tensors, ctx.non_differentiable))
            visit.after_forward(moment.args, moment.output, dirty, constant)
        else:
            results: list[Any] = [moment.wanted.get(index) for index in range(len(ctx.needs_input_grad))]
            visit.after_backward(moment.grads if moment.boxed is None else None, results, moment.call.name_of)

    def raised(self, moment: HookEvent, error: BaseException) -> None:
        if isinstance(moment, ForwardEvent | BackwardEvent) and (visit := moment.call.visits.get(self)):
            is_failure = isinstance(error, Exception) and not ends_a_recomputation(error)
            visit.ended_early(
                "forward" if isinstance(moment, ForwardEvent) else "backward", error if is_failure else None
            )

    def verdicts(self) -> list[str]:
        accounts = self.accounts()
        names = Counter(account.name for account in accounts)
        return [account.line(with_place=names[account.name] > 1) for account in accounts]

    def accounts(self) -> list[Account]:
        """It tries the calls that have been recorded since it was last asked, and reports their faults."""
        if self._process != os.getpid():
            self._begin()
        with _replaying:
            every = list(self._followed.values())
            self._recorder.backlog.clear()
            self._replay([followed for followed in every if followed.ledger.waiting])
            return [self._account(followed) for followed in every]

    def _replay(self, waiting: list[_Followed]) -> None:
        start, is_terminal = time.monotonic(), sys.__stderr__ is not None and sys.__stderr__.isatty()
        self._is_replaying = True
        try:
            for number, followed in enumerate(waiting, 1):
                if (is_terminal and self._watch.voice != "raises") or time.monotonic() - start > _QUIET_SECONDS:
                    say(inert(f"autograd_lint: replaying {followed.first.function.name} ({number} of {len(waiting)})"))
                with self._guard():
                    followed.ledger.replay()
        except KeyboardInterrupt:
            for followed in waiting:
                followed.ledger.abandon()
            # A program that is over has only its summary left to lose.
            if self._watch.voice == "raises":
                raise
        finally:
            self._is_replaying = False

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """A crash of ours costs one Function's trials, or one finding."""
        try:
            yield
        except AutogradWarning:  # The user has asked for warnings to be errors.
            raise
        except Exception as error:
            self._reporter.fault(error)

    def _account(self, followed: _Followed) -> Account:
        ledger, function = followed.ledger, followed.first.function
        for text in ledger.own_faults:
            self._reporter.own_up(text)
        for kind, fault in ledger.faults:
            if fault.code not in followed.silenced:
                followed.silenced[fault.code] = False
                if is_reported(fault, function, self._watch.findings):
                    continue
                with self._guard():
                    finding = finding_of(fault, followed.calls.get(kind, followed.first))
                    followed.silenced[fault.code] = not self._reporter.warn(finding, verifying=True)
        is_silenced = bool(followed.silenced) and all(followed.silenced.values())
        return Account(function.name, function.identity, *judge(ledger), is_silenced)
