"""Putting one case through its trials, and saying how each of them ended."""

import traceback
from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from autograd_lint.evidence.paths import is_ours
from autograd_lint.trials.checks import COMPILED_TRIALS, TRIALS, Trial
from autograd_lint.trials.checks.frozen import frozen_culprit
from autograd_lint.trials.errors import (
    Impossible,
    Inapplicable,
    Inconclusive,
    Raised,
    Refused,
    headline,
    is_out_of_memory,
)
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import Replayer
from autograd_lint.trials.reporting.failures import backward_failure

# The name under which the outcome of the unchanged call stands. Unless it passed, no trial proves anything by passing.
BASELINE = "baseline"


class Ending(Enum):
    """How a trial ended, from best to worst."""

    PASSED = auto()
    # The call has nothing for the trial to vary.
    INAPPLICABLE = auto()
    # The trial cannot judge this Function, whatever the call.
    IMPOSSIBLE = auto()
    # It could not judge this call, but another might do.
    UNCHECKED = auto()
    # The worker does not compute what the program did, or may not do what the call needs.
    NOT_REPRODUCED = auto()
    # The replay crashed or was stopped.
    LOST = auto()
    # This package has a fault.
    BROKEN = auto()
    FAULT = auto()


class Outcome(NamedTuple):
    """The result of one trial of one call."""

    ending: Ending
    # The text of its fault, or why it has no result.
    text: str = ""
    fault: Fault | None = None
    # Whether the reason is an exception of the user's code.
    has_raised: bool = False


class NotReproduced(Inconclusive):
    """The unchanged replay does not give the results of the real call."""


PASSED, INAPPLICABLE = Outcome(Ending.PASSED), Outcome(Ending.INAPPLICABLE)
# Told a trial's name when it starts, with None, and again when it ends.
Listener = Callable[[str, Outcome | None], None]
_SUBJECTS = {trial.name: trial.subject for trial in (*TRIALS, *COMPILED_TRIALS)}


class CallReport(NamedTuple):
    """The faults that the trials of one call found, and what they could not check."""

    faults: list[Fault]
    # Why a trial that applies has no result.
    gaps: list[str]
    # False if the function turned the call down, or it has nothing to differentiate.
    was_replayed: bool = False
    # How a replay crashed or hung.
    loss: str | None = None
    # Whether forward took the call, and yet no trial could judge it: its replays disagree, say.
    is_unusable: bool = False
    has_right_derivative: bool = False

    @classmethod
    def of(cls, outcomes: Mapping[str, Outcome]) -> "CallReport":
        """Sum up the outcomes of the trials, which are given by the trials' names."""
        faults = [one for outcome in outcomes.values() if outcome.fault for one in outcome.fault.all]
        gaps = [
            outcome.text if trial == BASELINE else f"no result for {_SUBJECTS[trial]}, since {outcome.text}"
            for trial, outcome in outcomes.items()
            if outcome.ending not in (Ending.PASSED, Ending.INAPPLICABLE, Ending.FAULT)
        ]
        losses = [outcome.text for outcome in outcomes.values() if outcome.ending is Ending.LOST]
        ending = outcomes[BASELINE].ending
        derivatives = [outcomes[one.name].ending for one in TRIALS if one.checks_derivative and one.name in outcomes]
        return cls(
            faults,
            gaps,
            ending is Ending.PASSED,
            next(iter(losses), None),
            ending in (Ending.IMPOSSIBLE, Ending.BROKEN),
            Ending.PASSED in derivatives and Ending.FAULT not in derivatives,
        )


def run_trials(replayer: Replayer, trials: Sequence[Trial], found: set[str], tell: Listener) -> None:
    """Run the baseline and then the trials. `found` has the codes of the Function's faults, and gains the new ones."""

    def run(name: str, check: Callable[[], Fault | None]) -> Outcome:
        tell(name, None)
        outcome = attempt(check)
        found.update(fault.code for fault in (outcome.fault.all if outcome.fault else ()))
        return labelled(outcome, name, replayer)

    baselines: list[Baseline] = []
    tell(BASELINE, opening := run(BASELINE, partial(_open, replayer, baselines)))
    if not baselines:
        return
    baseline = baselines[0]
    baseline.found = found
    for trial in trials:
        if found.isdisjoint(trial.explained_by) and (opening is PASSED or trial.stands_alone):
            tell(trial.name, run(trial.name, partial(trial.run, baseline)))


def outcomes_of(replayer: Replayer, trials: Sequence[Trial]) -> dict[str, Outcome]:
    """Run the baseline and then the trials, and return their outcomes by name."""
    outcomes: dict[str, Outcome] = {}

    def tell(trial: str, outcome: Outcome | None) -> None:
        if outcome is not None:
            outcomes[trial] = outcome

    outcome = attempt(partial(run_trials, replayer, trials, set(), tell))
    return outcomes if outcome is PASSED else {BASELINE: outcome}


def labelled(outcome: Outcome, trial: str, replayer: Replayer) -> Outcome:
    """Return the outcome with the trial and the call noted on its fault, if it has one."""
    if outcome.fault is None:
        return outcome
    return outcome._replace(fault=outcome.fault.labelled(trial, replayer.case.describe()))


def _open(replayer: Replayer, baselines: list[Baseline]) -> Fault | None:
    baseline = Baseline(replayer)
    if failure := baseline.warmup.failure:
        if fault := frozen_culprit(baseline, failure):
            return fault
        # In a program, the error is loud, or that backward is never run.
        if replayer.case.recorded_results is not None:
            raise failure
        return backward_failure(baseline, failure)
    if not baseline.grad_outputs:
        raise Impossible("none of its outputs is differentiable")
    baseline.require_repeatable()
    baselines.append(baseline)
    if not baseline.reproduces:
        raise NotReproduced(
            "a replay gives other results than the real call, so it depends on state that was not recorded"
        )
    return None


def attempt(trial: Callable[[], Fault | None]) -> Outcome:
    """Run a trial, and turn every exception into an outcome."""
    try:
        fault = trial()
    except Inapplicable:
        return INAPPLICABLE
    except Impossible as reason:
        return Outcome(Ending.IMPOSSIBLE, str(reason))
    except (NotReproduced, Refused) as reason:
        return Outcome(Ending.NOT_REPRODUCED, str(reason))
    except Inconclusive as reason:
        return Outcome(Ending.UNCHECKED, str(reason))
    except Raised as failure:
        return Outcome(Ending.UNCHECKED, f"in a replay, {failure}", has_raised=True)
    except Exception as error:
        if is_out_of_memory(error):
            return Outcome(Ending.UNCHECKED, "a replay ran out of memory")
        frames = reversed(traceback.extract_tb(error.__traceback__))
        where = next(f"{frame.filename}:{frame.lineno}" for frame in frames if is_ours(frame.filename))
        text = f"internal fault in autograd_lint, not in your code, at {where}: {headline(error)}"
        return Outcome(Ending.BROKEN, text)
    return PASSED if fault is None else Outcome(Ending.FAULT, fault.text, fault)
