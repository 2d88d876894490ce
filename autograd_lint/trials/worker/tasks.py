"""What the worker does with a record. Each task's first argument sends a message to the parent."""

import gc
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import COMPILED_TRIALS, TRIALS
from autograd_lint.trials.data.devices import is_alive
from autograd_lint.trials.data.results import ResultKey, deviation, excerpt, tolerance
from autograd_lint.trials.data.values import epsilon, on_host
from autograd_lint.trials.errors import OUT_OF_MEMORY, Inconclusive, Raised
from autograd_lint.trials.isolation.isolator import Isolator
from autograd_lint.trials.outcomes import BASELINE, PASSED, Ending, NotReproduced, Outcome, attempt, run_trials
from autograd_lint.trials.replaying.replayer import PLAIN, Replayer
from autograd_lint.trials.replaying.warmup import random_grad_outputs, warm_up
from autograd_lint.trials.serialization import missing
from autograd_lint.trials.serialization.pickling import RecordTooLarge
from autograd_lint.trials.serialization.records import loaded_case, roots_of, write_case
from autograd_lint.trials.tracing.code_trace import CallCoverage, CodeTrace
from autograd_lint.trials.worker import watchdog
from autograd_lint.trials.worker.client import Send
from autograd_lint.trials.worker.python_state import PythonState

# A replay may take this many seconds and this many times the real call's. The first may also fill caches.
_BASE_SECONDS, _FIRST_SECONDS, _COMPILED_SECONDS, _TIMES_THE_REAL_CALL = 4, 8, 120, 100
_MOST_REPLAYS = 2500
_BY_NAME = {trial.name: trial for trial in (*TRIALS, *COMPILED_TRIALS)}
# Elements from all over each result of a call. None if its backward raises.
Fingerprint = dict[ResultKey, Tensor | None]


class TrialEvent(NamedTuple):
    """The message that a trial has started or, with an outcome, has ended. A plain number is one replay's cost."""

    trial: str
    outcome: Outcome | None


class TrialRequest(NamedTuple):
    """The trials to run on a record, with what the parent knows about its call."""

    path: Path
    trials: Sequence[str]
    # The codes of the faults that have been found in the Function so far.
    found: frozenset[str]
    # How long the real call took.
    seconds: float
    # What the call must give here, if the record does not hold a real call's results.
    fingerprint: Fingerprint | None = None
    # Whether to send the `CallCoverage` of the call after its trials.
    traces: bool = False


@contextmanager
def replayer_of(case: Case, on_replay: Callable[[int], None]) -> Iterator[Replayer]:
    """Return a replayer that starts each replay from the state that the record holds."""
    isolator = Isolator()
    with isolator.entered(case.ambient.devices), isolator.isolated(PythonState(roots_of(case))):
        replayer = Replayer(case, isolator, _MOST_REPLAYS)
        replayer.on_replay = on_replay
        yield replayer


def fingerprint(replayer: Replayer) -> Fingerprint:
    """Run a call unchanged, and return enough of its results to tell whether another process computes the same."""
    found = warm_up(replayer)
    failure: Fingerprint = {ResultKey("gradient", -1): None} if found.failure else {}
    return failure | {slot: on_host(excerpt(values)) for slot, values in found.result.items()}


def try_record(send: Send, request: TrialRequest) -> None:
    """Put a recorded call through some trials, and send a `TrialEvent` as each starts and ends."""
    devices: set[torch.device] = set()
    allowed = 0.0

    def tell(trial: str, outcome: Outcome | None) -> None:
        nonlocal allowed
        if outcome is None:
            base = _FIRST_SECONDS if trial == BASELINE else _BASE_SECONDS
            allowed = base + _TIMES_THE_REAL_CALL * request.seconds
            allowed += _COMPILED_SECONDS if trial != BASELINE and _BY_NAME[trial].compiles else 0
            watchdog.allow(allowed)
        is_lost = outcome is not None and not is_alive(devices)
        if not is_lost or (outcome is not None and outcome.fault):
            send(TrialEvent(trial, _with_likely_cause(outcome) if trial == BASELINE and outcome else outcome))
        if is_lost:
            watchdog.end("left the device unusable, as an illegal memory access does", watchdog.DEVICE_LOST)

    def on_replay(cost: int) -> None:
        watchdog.allow(allowed)
        send(cost)

    def run() -> None:
        send(TrialEvent(BASELINE, None))
        with request.path.open("rb") as file, loaded_case(file) as case, replayer_of(case, on_replay) as replayer:
            devices.update(case.devices)
            if request.fingerprint is not None:
                tell(BASELINE, None)
                _require_like(request.fingerprint, replayer.for_case(case))
            run_trials(replayer, [_BY_NAME[name] for name in request.trials], set(request.found), tell)
            if request.traces:
                send(_coverage(replayer))

    if (outcome := attempt(run)) is not PASSED:
        tell(BASELINE, outcome)
    if torch.cuda.is_initialized():
        # The caller's tests go on, and need the memory.
        gc.collect()
        torch.cuda.empty_cache()


def _coverage(replayer: Replayer) -> CallCoverage:
    trace, again = CodeTrace(), replayer.for_case(replayer.case)
    again.accumulates, again.standing = replayer.accumulates, replayer.standing
    with suppress(Raised, Inconclusive, *OUT_OF_MEMORY), again.replay(trace.during) as replay:
        forward = replay.forward(PLAIN)
        used = {n: one for n, one in random_grad_outputs(forward, 0).items() if n not in replayer.unused_outputs}
        replay.backward(forward, replay.prepare(forward, used))
    return trace.coverage


def shrink_record(send: Send, path: Path, limit: int, largest_tensor: int) -> None:
    """Send a record again in at most `limit` bytes, with random values in place of its large tensors, if that fits."""
    with path.open("rb") as file, loaded_case(file) as case:
        try:
            write_case(smaller := io.BytesIO(), case, limit, sampled_above=largest_tensor)
        except RecordTooLarge:
            return
    send(smaller.getvalue())


def _require_like(expected: Fingerprint, replayer: Replayer) -> None:
    try:
        found = fingerprint(replayer)
    except (Raised, Inconclusive) as error:
        raise NotReproduced(str(error)) from error
    for slot in expected.keys() | found.keys():
        one, other = found.get(slot), expected.get(slot)
        if one is not None and other is not None and one.dtype == other.dtype:
            is_like = not deviation(one, other, max(tolerance(other.dtype), 4 * epsilon(other.dtype))).largest
        else:
            is_like = one is other and slot in found and slot in expected
        if not is_like:
            raise NotReproduced("the worker process gives other results than the caller's")


def _with_likely_cause(outcome: Outcome) -> Outcome:
    """Native code that is handed a `Missing` raises an error of its own, which does not name it."""
    causes = [*missing.reasons, *missing.skipped_statements]
    if outcome.ending is Ending.UNCHECKED and outcome.has_raised and causes:
        return outcome._replace(text=f"{outcome.text}; perhaps because {causes[0]}")
    return outcome
