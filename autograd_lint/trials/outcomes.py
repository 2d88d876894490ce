"""Put one case through its trials, and say how each ended."""

import traceback
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from autograd_lint.evidence.paths import is_ours
from autograd_lint.trials.bench import Bench
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.checks.frozen import frozen_culprit
from autograd_lint.trials.errors import (
    Impossible,
    Inapplicable,
    Raised,
    Unchecked,
    headline,
    is_out_of_memory,
)
from autograd_lint.trials.failures import backward_failure
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replay import Replayer

# The name under which the plain replay's outcome stands. Unless it passed, the others prove nothing by passing.
PLAIN_REPLAY = "plain replay"
MOVED_ON = "a replay does not give what the real call gave, so it depends on state that has moved on"


class Outcome(NamedTuple):
    # unchecked: another call might do. impossible: none will.
    # lost: the replay crashed or hung. broken: a fault of ours.
    status: Literal["passed", "inapplicable", "fault", "unchecked", "impossible", "lost", "broken"]
    text: str = ""
    fault: Fault | None = None


PASSED, INAPPLICABLE = Outcome("passed"), Outcome("inapplicable")
# Told a trial's name when it starts, with None, and again when it ends.
Listener = Callable[[str, Outcome | None], None]


def run_trials(replayer: Replayer, trials: Sequence[Trial], found: set[str], tell: Listener) -> None:
    """`found` has the codes of this Function's faults so far, and gains the new ones."""
    benches: list[Bench] = []
    tell(PLAIN_REPLAY, None)
    opening = attempt(partial(_open, replayer, benches))
    tell(PLAIN_REPLAY, labelled(opening, PLAIN_REPLAY, replayer))
    if opening.fault:
        found.add(opening.fault.code)
    if not benches:
        return
    bench = benches[0]
    bench.found = found
    for trial in trials:
        if found.intersection(trial.explained_by):
            continue
        if opening is PASSED or trial.stands_alone:
            tell(trial.name, None)
            bench.remark = ""
            outcome = attempt(partial(trial.run, bench))
            if outcome.fault:
                found.add(outcome.fault.code)
            tell(
                trial.name,
                outcome._replace(text=bench.remark) if outcome is PASSED else labelled(outcome, trial.name, replayer),
            )


def labelled(outcome: Outcome, trial: str, replayer: Replayer) -> Outcome:
    if outcome.fault is None:
        return outcome
    return outcome._replace(fault=outcome.fault.labelled(trial, replayer.case.describe()))


def _open(replayer: Replayer, benches: list[Bench]) -> Fault | None:
    bench = Bench(replayer)
    if failure := bench.survey.failure:
        if fault := frozen_culprit(bench, failure):
            return fault
        # In a program, the error is loud, or that backward is never run.
        if replayer.case.witness is not None:
            raise failure
        return backward_failure(bench, failure)
    if not bench.seeds:
        raise Impossible("none of its outputs is differentiable")
    bench.require_repeatable()
    benches.append(bench)
    if not bench.reproduces:
        raise Unchecked(MOVED_ON)
    return None


def attempt(trial: Callable[[], Fault | None]) -> Outcome:
    try:
        fault = trial()
    except Inapplicable:
        return INAPPLICABLE
    except Impossible as reason:
        return Outcome("impossible", str(reason))
    except Unchecked as reason:
        return Outcome("unchecked", str(reason))
    except Raised as failure:
        return Outcome("unchecked", f"in a replay, {failure}")
    except Exception as error:
        if is_out_of_memory(error):
            return Outcome("unchecked", "a replay ran out of memory")
        frames = reversed(traceback.extract_tb(error.__traceback__))
        where = next(f"{frame.filename}:{frame.lineno}" for frame in frames if is_ours(frame.filename))
        return Outcome("broken", f"internal fault in autograd_lint, not in your code, at {where}: {headline(error)}")
    return PASSED if fault is None else Outcome("fault", fault.text, fault)
