"""Where `verify` runs its trials: in the worker if the call gives the same results there, and else in the caller."""

import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from autograd_lint.processes import private_folder_name
from autograd_lint.torch_compat.modes import suspended
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.api.report import CallReport
from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.errors import Inconclusive, Raised
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.isolation.isolator import Isolator
from autograd_lint.trials.outcomes import BASELINE, PASSED, Ending, Outcome, attempt, run_trials
from autograd_lint.trials.recording.store import RecordStore
from autograd_lint.trials.replaying.replayer import Replayer
from autograd_lint.trials.reproduction.saving import save_script
from autograd_lint.trials.serialization.pickling import RecordTooLarge
from autograd_lint.trials.serialization.records import write_case
from autograd_lint.trials.worker.environment import Environment
from autograd_lint.trials.worker.supervision import RecordFile, TrialRun
from autograd_lint.trials.worker.tasks import Fingerprint, fingerprint


class CallJudge:
    """Runs the trials of one function on any arguments. Its first call settles where all of them run."""

    def __init__(self, given: GivenCall, reference: Callable[..., Any] | None) -> None:
        self._given, self._reference = given, reference
        self._store = RecordStore(private_folder_name())
        self._uses_worker: bool | None = None
        self._seconds = 0.0
        # By fault, the record of the call that showed it last. A search finds the smallest call last.
        self._records: dict[object, RecordFile] = {}

    def close(self) -> None:
        shutil.rmtree(self._store.folder, ignore_errors=True)

    def judge(self, arguments: Sequence[Any], trials: Sequence[Trial], is_derived: bool) -> CallReport:
        case = self._given._replace(arguments=tuple(arguments)).case(reference=self._reference, is_derived=is_derived)
        with suspended():
            record = self._write(case)
            outcomes = self._in_worker(case, record, trials) if record and self._uses_worker is not False else None
            self._uses_worker = outcomes is not None if self._uses_worker is None else self._uses_worker
            report = CallReport.of(outcomes or _in_this_process(case, trials))
        if record is not None and report.faults:
            self._records |= {fault.key: record for fault in report.faults}
        elif record is not None:
            record.path.unlink()
        return report

    def with_script(self, fault: Fault) -> Fault:
        """Return a fault with the script that shows it again, where its call could be recorded."""
        if not self._uses_worker or (record := self._records.get(fault.key)) is None:
            return fault
        return replace(fault, script=save_script(record.environment.directory, self._given.title, fault, record))

    def _write(self, case: Case) -> RecordFile | None:
        with suppress(OSError, RecordTooLarge, Inconclusive):
            with (path := self._store.new_path()).open("xb") as file:
                sources = write_case(file, case, self._store.room())
            return RecordFile(path, Environment.present(), sources, case.describe(), self._seconds)
        return None

    def _in_worker(self, case: Case, record: RecordFile, trials: Sequence[Trial]) -> dict[str, Outcome] | None:
        run = TrialRun(record, trials)
        if self._uses_worker is None:
            start = time.perf_counter()
            if (expected := _fingerprint_here(case)) is None:
                return None
            run.fingerprint = expected
            record.seconds = self._seconds = time.perf_counter() - start
        run.run()
        baseline = run.outcomes[BASELINE].ending
        # A reference, or a branch that only a trial takes, may need what the worker does not have or may not do.
        is_refused = any(outcome.ending is Ending.NOT_REPRODUCED for outcome in run.outcomes.values())
        return None if is_refused or (baseline is Ending.LOST and not self._uses_worker) else run.outcomes


def _fingerprint_here(case: Case) -> Fingerprint | None:
    isolator = Isolator()
    with suppress(Raised, Inconclusive), isolator.entered(case.ambient.devices):
        return fingerprint(Replayer(case, isolator))
    return None


def _in_this_process(case: Case, trials: Sequence[Trial]) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}

    def tell(trial: str, outcome: Outcome | None) -> None:
        if outcome is not None:
            outcomes[trial] = outcome

    isolator = Isolator()
    with isolator.entered(case.ambient.devices):
        outcome = attempt(partial(run_trials, Replayer(case, isolator), trials, set(), tell))
    return outcomes if outcome is PASSED else {BASELINE: outcome}
