"""Running a search in the worker process, so that a derived call that crashes or hangs costs only that call.

The worker sends each result of its runner. After a loss, a new worker is given them all, and so takes the same steps.
"""

import io
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from autograd_lint.trials import sandbox
from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.data.devices import is_alive
from autograd_lint.trials.errors import Inconclusive
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import PASSED, CallReport, Ending, attempt
from autograd_lint.trials.search.engine import Result, Search, Task
from autograd_lint.trials.search.lookahead import Lookahead, idle_cores
from autograd_lint.trials.search.runner import Edge, LocalRunner, Probe, Response, Runner
from autograd_lint.trials.search.session import Failure
from autograd_lint.trials.search.start import starting_case
from autograd_lint.trials.search.variants import Variant, derived_case
from autograd_lint.trials.serialization.pickling import RecordTooLarge
from autograd_lint.trials.serialization.records import loaded_case, write_case
from autograd_lint.trials.worker import client, watchdog
from autograd_lint.trials.worker.client import Send, WorkerLost, WorkerUnavailable
from autograd_lint.trials.worker.supervision import RecordFile
from autograd_lint.trials.worker.tasks import replayer_of

_Value = TypeVar("_Value")
_MOST_LOSSES, _MOST_BYTES = 3, 2**28
# A replay may take this many seconds, and this many times the real call's.
_SECONDS, _COMPILED_SECONDS, _TIMES_THE_REAL_CALL = 8, 120, 100


class _Kind(Enum):
    RESULT_OF_RUNNER = auto()
    LOSS = auto()
    FAULT = auto()
    END = auto()
    INTERNAL_FAULT = auto()


class _Message(NamedTuple):
    kind: _Kind
    content: Any


class RemoteSearch:
    """One search from a recorded call: the faults that it has found so far, each with its record, and its result."""

    def __init__(self, record: RecordFile, task: Task) -> None:
        self._record, self._task = record, task
        self.faults: dict[object, tuple[Fault, RecordFile | None]] = {}
        self.result = Result()
        # The text of a fault in this package that ended it.
        self.internal_fault: str | None = None

    def run(self) -> None:
        journal: list[_Message] = []
        for _ in range(_MOST_LOSSES + 1):
            request = (self._record.path, self._record.seconds, self._task, journal.copy())
            try:
                for message in client.run(self._record.environment, _search_record, *request):
                    self._receive(message, journal)
                return
            except WorkerUnavailable as error:
                self.result.gaps.append(str(error))
                return
            except WorkerLost as loss:
                journal.append(_Message(_Kind.LOSS, f"a replay {loss}"))
        self.result.gaps.append(f"the search was given up after {journal[-1].content}")

    def _receive(self, message: _Message, journal: list[_Message]) -> None:
        if message.kind is _Kind.RESULT_OF_RUNNER:
            journal.append(message)
        elif message.kind is _Kind.END:
            self.result = message.content
        elif message.kind is _Kind.INTERNAL_FAULT:
            self.internal_fault = message.content
            self.result.gaps.append(message.content)
        elif message.content[0].key not in self.faults:
            fault, data, description = message.content
            self.faults[fault.key] = fault, self._saved(data, description) if data else None

    def _saved(self, data: bytes, description: str) -> RecordFile | None:
        path = self._record.path.with_suffix(f".derived-{len(self.faults)}")
        with suppress(OSError):
            path.write_bytes(data)
            return replace(self._record, path=path, description=description)
        return None


class _JournalledRunner:
    """Answers from the journal of earlier workers for as long as that lasts, and then runs and sends."""

    is_confined = True

    def __init__(self, runner: Runner, case: Case, journal: deque[_Message], send: Send, is_last: bool) -> None:
        self._runner, self._case, self._journal, self._send, self._is_last = runner, case, journal, send, is_last

    def probe(self, variant: Variant) -> tuple[Probe, int]:
        return self._step(lambda: self._runner.probe(variant), lambda loss: Probe(Response.LOST, loss))

    def judge(self, variant: Variant, trials: Sequence[Trial]) -> tuple[CallReport, int]:
        return self._step(lambda: self._runner.judge(variant, trials), lambda loss: CallReport([], [loss], loss=loss))

    def ignored_edges(self, variant: Variant, position: int | None) -> tuple[frozenset[Edge], int]:
        return self._step(lambda: self._runner.ignored_edges(variant, position), lambda loss: frozenset({(loss, 0, 0)}))

    def _step(self, run: Callable[[], tuple[_Value, int]], lost: Callable[[str], _Value]) -> tuple[_Value, int]:
        if self._journal:
            entry = self._journal.popleft()
        else:
            entry = _Message(_Kind.RESULT_OF_RUNNER, run())
            if not is_alive(self._case.devices):
                watchdog.end("left the device unusable, as an illegal memory access does", watchdog.DEVICE_LOST)
            self._send(entry)
        if entry.kind is _Kind.LOSS:
            # The last loss that is allowed uses up any budget.
            is_final = self._is_last and not self._journal
            return lost(entry.content), 2**40 if is_final else 1
        result: tuple[_Value, int] = entry.content
        return result


def _unless_fork(ahead: Lookahead, send: Send) -> Send:
    return lambda message: None if ahead.is_fork else send(message)


def _report(send: Send, case: Case, failure: Failure) -> None:
    derived, data = derived_case(case, failure.variant), io.BytesIO()
    try:
        write_case(data, derived, _MOST_BYTES)
    except (RecordTooLarge, Inconclusive):
        data = io.BytesIO()
    send(_Message(_Kind.FAULT, (failure.fault, data.getvalue(), derived.describe())))


def _search_record(send: Send, path: Path, seconds: float, task: Task, journal: list[_Message]) -> None:
    allowed = _SECONDS + _TIMES_THE_REAL_CALL * seconds + (_COMPILED_SECONDS if task.to_shrink else 0)
    entries, is_last = deque(journal), sum(entry.kind is _Kind.LOSS for entry in journal) >= _MOST_LOSSES

    def run() -> None:
        watchdog.allow(allowed)
        with (
            path.open("rb") as file,
            loaded_case(file) as given,
            replayer_of(given, lambda cost: watchdog.allow(allowed)) as parent,
        ):

            def runner_for(case: Case) -> Runner:
                return _JournalledRunner(LocalRunner(case, parent), case, entries, send, is_last)

            case = starting_case(given, runner_for, may_shrink=not task.to_shrink)
            may_fork = sandbox.is_enforced() and not journal and not case.ambient.on_accelerator
            with closing(ahead := Lookahead(LocalRunner(case, parent), idle_cores() if may_fork else 0)):
                quiet = _unless_fork(ahead, send)
                runner = _JournalledRunner(ahead, case, entries, quiet, is_last)
                result = Search(case, runner, task, partial(_report, quiet, case)).run(ahead.prepare)
            send(_Message(_Kind.END, result))

    if (outcome := attempt(run)).ending is Ending.BROKEN:
        send(_Message(_Kind.INTERNAL_FAULT, outcome.text))
    elif outcome is not PASSED:
        send(_Message(_Kind.END, Result(gaps=[f"no other call was tried, since {outcome.text}"])))
