"""Running the trials of one record in the worker, so that a crash or a hang costs only the trial that it is in."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autograd_lint.evidence.paths import is_framework, shown
from autograd_lint.findings import Location
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import BASELINE, Ending, Outcome
from autograd_lint.trials.tracing.code_trace import CallCoverage
from autograd_lint.trials.worker import client
from autograd_lint.trials.worker.client import WorkerLost, WorkerUnavailable
from autograd_lint.trials.worker.environment import Environment
from autograd_lint.trials.worker.tasks import Fingerprint, TrialEvent, TrialRequest, try_record

# After this many lost workers, the remaining trials of a call are given up.
_MOST_LOSSES = 6


@dataclass
class RecordFile:
    """A call that has been written to a file, with what is needed to replay it."""

    path: Path
    environment: Environment
    # The source files of the code that it leads to.
    sources: frozenset[str]
    # Its arguments, as in `x=float16[3, 5], bias=None`.
    description: str
    seconds: float = 0.0


@dataclass
class TrialRun:
    """The trials of one call: how each has ended so far, and what they have cost in replays."""

    record: RecordFile
    trials: Sequence[Trial]
    # The codes of the faults that have been found in the Function. The run adds its own.
    found: set[str] = field(default_factory=set)
    fingerprint: Fingerprint | None = None
    # Whether the call's coverage is wanted, and that coverage.
    traces: bool = False
    coverage: CallCoverage = field(default_factory=CallCoverage)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    cost: int = 0
    _running: str | None = None

    def run(self) -> None:
        if changed := self.record.environment.changed_file(self.record.sources):
            self.outcomes[BASELINE] = Outcome(Ending.NOT_REPRODUCED, f"{shown(changed)} has changed since the call")
            return
        crashed: set[str] = set()
        for _ in range(_MOST_LOSSES):
            try:
                self._send()
                return
            except WorkerUnavailable as error:
                self.outcomes[BASELINE] = Outcome(Ending.LOST, str(error))
                return
            except WorkerLost as loss:
                if self._running == BASELINE:
                    self.outcomes[BASELINE] = Outcome(Ending.LOST, f"a replay {loss}")
                    return
                self._blame(loss, crashed)
        self.outcomes |= {trial.name: Outcome(Ending.LOST, "too many replays were lost") for trial in self._waiting}

    @property
    def _waiting(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.name not in self.outcomes]

    def _send(self) -> None:
        names = [trial.name for trial in self._waiting]
        request = TrialRequest(self.record.path, names, frozenset(self.found), self.record.seconds, self.fingerprint)
        request = request._replace(traces=self.traces and bool(names))
        self._running = BASELINE
        for message in client.run(self.record.environment, try_record, request):
            if isinstance(message, CallCoverage):
                self.coverage = message
            elif not isinstance(message, TrialEvent):
                self.cost += message
            elif message.outcome is None:
                self._running = message.trial
            else:
                self._running = None
                self._note(message.trial, message.outcome)

    def _note(self, trial: str, outcome: Outcome) -> None:
        self.outcomes[trial] = outcome
        self.found.update(fault.code for fault in (outcome.fault.all if outcome.fault else ()))

    def _blame(self, loss: WorkerLost, crashed: set[str]) -> None:
        trial = next((trial for trial in self.trials if trial.name == self._running), None)
        if trial is None:  # The trial has reported its own fault, and the device is lost with it.
            return
        if not (loss.is_crash and trial.varies):
            self._note(trial.name, Outcome(Ending.LOST, f"a replay {loss}"))
        elif trial.name in crashed:
            fault = _crash_fault(trial, loss).labelled(trial.name, self.record.description)
            self._note(trial.name, Outcome(Ending.FAULT, fault.text, fault))
        else:
            # An earlier trial may have damaged the memory, so it is tried again, first in a new worker.
            crashed.add(trial.name)


def _crash_fault(trial: Trial, loss: WorkerLost) -> Fault:
    in_backward = any(is_framework(path) and "backward" in function for path, _, function in loss.stack)
    lines = [Location(path, line, "crashed here") for path, line, _ in loss.stack if not is_framework(path)]
    return Fault(
        trial.code,
        f"a replay with {trial.varies} {loss}, which the unchanged call does not",
        f"make it work with {trial.varies}, or raise an error before the native code is called",
        "backward" if in_backward else "forward",
        spots=tuple(line for line in lines if line.path != "<string>")[:3],
        is_loud=True,
    )
