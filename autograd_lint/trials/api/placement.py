"""Where `verify` runs its trials: in the worker if the call gives the same results there, and else in the caller."""

import inspect
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from autograd_lint.pictures import TrialDetails, details_key, details_listeners
from autograd_lint.processes import private_folder_name
from autograd_lint.torch_compat.modes import suspended
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.drawing.details import details_of
from autograd_lint.trials.errors import Inconclusive, Raised
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.isolation.isolator import Isolator
from autograd_lint.trials.outcomes import BASELINE, CallReport, Ending, Outcome, outcomes_of
from autograd_lint.trials.recording.store import RecordStore
from autograd_lint.trials.replaying.replayer import Replayer
from autograd_lint.trials.reproduction.saving import save_script
from autograd_lint.trials.search.engine import Result, Search, Task
from autograd_lint.trials.search.remote import RemoteSearch
from autograd_lint.trials.search.runner import LocalRunner
from autograd_lint.trials.search.session import Failure
from autograd_lint.trials.search.start import starting_case
from autograd_lint.trials.serialization.pickling import RecordTooLarge
from autograd_lint.trials.serialization.records import write_case
from autograd_lint.trials.worker.environment import Environment
from autograd_lint.trials.worker.supervision import RecordFile, TrialRun
from autograd_lint.trials.worker.tasks import Fingerprint, fingerprint


class CallJudge:
    """Runs the trials of a given call, and then a search from it in the same place."""

    def __init__(self, given: GivenCall, reference: Callable[..., Any] | None) -> None:
        self._given, self._case = given, given.case(reference=reference)
        self._store = RecordStore(private_folder_name())
        # The call's record, if the worker can be used.
        self._record: RecordFile | None = None

    def close(self) -> None:
        shutil.rmtree(self._store.folder, ignore_errors=True)

    def judge(self, trials: Sequence[Trial]) -> CallReport:
        with suspended():
            record = self._write(self._case)
            outcomes = _in_worker(self._case, record, trials) if record else None
            self._record = record if outcomes else None
            report = CallReport.of(outcomes or _in_this_process(self._case, trials))
            if details_listeners and record and outcomes:
                self._tell_details(details_of([(record, outcomes)], [(fault, record) for fault in report.faults]))
        return report

    def _tell_details(self, details: TrialDetails) -> None:
        given = self._given
        # A test often reaches its Function through a wrapper.
        owner: Any = given.owner or (given.functions[0] if len(given.functions) == 1 else None)
        path = getattr(sys.modules.get(getattr(owner, "__module__", "")), "__file__", None)
        code = getattr(inspect.unwrap(owner.backward if owner else given.written[0]), "__code__", None)
        key = details_key(owner.__name__ if owner else given.title, path or (code.co_filename if code else ""))
        for listener in list(details_listeners):
            listener(key, details)

    def search(self, task: Task) -> tuple[list[Fault], Result]:
        """Return the faults of the task and of the derived calls, each in its smallest call."""
        if self._record is not None:
            search = RemoteSearch(self._record, task)
            search.run()
            return [self._with_script(*found) for found in search.faults.values()], search.result
        failures: list[Failure] = []
        isolator = Isolator()
        with suspended(), isolator.entered(self._case.ambient.devices):
            runner_for = partial(LocalRunner, parent=Replayer(self._case, isolator))
            case = starting_case(self._case, runner_for, may_shrink=not task.to_shrink)
            result = Search(case, runner_for(case), task, failures.append).run()
        return [failure.fault for failure in failures], result

    def with_script(self, fault: Fault) -> Fault:
        """Return a fault of the given call with the script that shows it again, where the call could be recorded."""
        return self._with_script(fault, self._record)

    def _with_script(self, fault: Fault, record: RecordFile | None) -> Fault:
        if record is None:
            return fault
        return replace(fault, script=save_script(record.environment.directory, self._given.title, fault, record))

    def _write(self, case: Case) -> RecordFile | None:
        with suppress(OSError, RecordTooLarge, Inconclusive):
            with (path := self._store.new_path()).open("xb") as file:
                sources = write_case(file, case, self._store.room())
            return RecordFile(path, Environment.present(), sources, case.describe())
        return None


def _in_worker(case: Case, record: RecordFile, trials: Sequence[Trial]) -> dict[str, Outcome] | None:
    start = time.perf_counter()
    if (expected := _fingerprint_here(case)) is None:
        return None
    record.seconds = time.perf_counter() - start
    run = TrialRun(record, trials, fingerprint=expected)
    run.run()
    # A reference, or a branch that only a trial takes, may need what the worker does not have or may not do.
    is_refused = any(outcome.ending is Ending.NOT_REPRODUCED for outcome in run.outcomes.values())
    return None if is_refused or run.outcomes[BASELINE].ending is Ending.LOST else run.outcomes


def _fingerprint_here(case: Case) -> Fingerprint | None:
    isolator = Isolator()
    with suppress(Raised, Inconclusive), isolator.entered(case.ambient.devices):
        return fingerprint(Replayer(case, isolator))
    return None


def _in_this_process(case: Case, trials: Sequence[Trial]) -> dict[str, Outcome]:
    isolator = Isolator()
    with isolator.entered(case.ambient.devices):
        return outcomes_of(Replayer(case, isolator), trials)
