"""Spending a Function's budget of replays on its recorded calls.

The budget is counted in replays and not in seconds, so that a busy machine gives the same findings.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from autograd_lint.trials.checks import TRIALS, Trial
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import BASELINE, CallReport, Ending, Outcome
from autograd_lint.trials.recording.history import FunctionHistory, RecordedCall
from autograd_lint.trials.recording.signatures import CallSignature, most_novel_first
from autograd_lint.trials.search.engine import Task
from autograd_lint.trials.search.remote import RemoteSearch
from autograd_lint.trials.tracing.code_trace import CallCoverage
from autograd_lint.trials.worker.supervision import TrialRun
from autograd_lint.verdicts import Line

# In replays, before the setting `replay-budget` scales them: for a Function, with one more for each real call, and
# at most.
BUDGET, MOST_REPLAYS = 1500, 4000
# All the trials of a call take about this many times the replays of the cheap ones.
_ALL_OVER_CHEAP = 3
# In replays, what repeats of a call that has passed may take: for each real call, and in all.
_PER_CALL, _MOST_FOR_REPEATS = 10, 600
# What a lost worker counts for, since starting another is slow and a hang slower still.
_COST_OF_LOSS = 250
# How many of a Function's calls a search may start from.
_MOST_SEARCHES = 3


class FunctionTrials:
    """The trials of one Function: which have been run on which of its calls, and how each ended."""

    def __init__(self, history: FunctionHistory, *, explores: bool = False) -> None:
        self.history, self._explores = history, explores
        # For each distinct call, every run of trials on one of its records.
        self.runs: dict[CallSignature, list[tuple[RecordedCall, dict[str, Outcome]]]] = defaultdict(list)
        self.is_interrupted = False
        # The statements that have run in a call whose derivative passed, and all those of backward.
        self.checked: set[Line] = set()
        self.backward: set[Line] = set()
        # The searches for other calls, each with the call that it started from.
        self.searches: list[tuple[RecordedCall, RemoteSearch]] = []
        self._coverage: dict[Path, CallCoverage] = {}
        self._tried: set[Path] = set()
        self._spent = 0

    @property
    def has_waiting(self) -> bool:
        return any(call.file.path not in self._tried for call in self.history.records)

    def replay(self) -> None:
        """Try the calls that have been recorded since the last time: every distinct call before any repeat."""
        waiting = defaultdict(list)
        for call in self.history.records:
            if call.file.path not in self._tried:
                waiting[call.signature].append(call)
                self._tried.add(call.file.path)
        firsts = [waiting[one].pop(0) for one in most_novel_first(list(waiting)) if one not in self.runs]
        # The latest first, since it is furthest from the first call.
        turns = [(turn, call) for calls in waiting.values() for turn, call in enumerate(reversed(calls))]
        repeats = [call for _, call in sorted(turns, key=lambda entry: entry[0])]
        budget = min(BUDGET + self.history.calls, MOST_REPLAYS) * self.history.budget
        self.is_interrupted = True
        start, cheap = self._spent, [trial for trial in TRIALS if trial.is_cheap]
        if len(firsts) > 1:
            self._try(firsts[:1], cheap, budget)
            if _ALL_OVER_CHEAP * (self._spent - start) * len(firsts) > budget - start:
                self._try(firsts[1:], cheap, budget)
        # One call gets every trial, whatever the others have cost.
        self._try(firsts[:1], TRIALS, math.inf if start == 0 else budget)
        self._try(_one_of_each_kind_first(firsts)[1:], TRIALS, budget)
        self._try((call for call in repeats if self._is_unsettled(call.signature)), TRIALS, budget, again=True)
        # A second opinion may cost only what the real calls have earned.
        tried = {call.file.path for runs in self.runs.values() for call, _ in runs}
        earned = min(self._spent + min(_PER_CALL * self.history.calls, _MOST_FOR_REPEATS) * self.history.budget, budget)
        self._try([call for call in repeats if call.file.path not in tried], TRIALS, earned, again=True)
        if self._explores:
            self._explore()
        self.is_interrupted = False

    @property
    def faults(self) -> list[tuple[Fault, RecordedCall | None]]:
        """Each distinct fault with the call that showed it, causes first. A replay's stands for the real call's."""
        faults: dict[object, tuple[Fault, RecordedCall | None]] = {}
        for call, outcome in self._outcomes():
            for fault in outcome.fault.all if outcome.fault else ():
                faults.setdefault(fault.key, (fault, call))
        for start, search in self.searches:
            for key, (fault, file) in search.faults.items():
                faults.setdefault(key, (fault, replace(start, file=file) if file else None))
        codes = {fault.code for fault, _ in faults.values()}
        explains_nan = any(trial.causes_nan and trial.code in codes for trial in TRIALS)
        for code, observed in self.history.observed.items():
            if code not in codes and not (code == "AGL113" and explains_nan):
                faults[code] = observed
        order = [trial.code for trial in TRIALS]
        wanted = [entry for entry in faults.values() if entry[0].code not in self.history.unwanted]
        return sorted(wanted, key=lambda entry: order.index(entry[0].code) if entry[0].code in order else 0)

    @property
    def internal_faults(self) -> list[str]:
        broken = [outcome.text for _, outcome in self._outcomes() if outcome.ending is Ending.BROKEN]
        return [*broken, *(search.internal_fault for _, search in self.searches if search.internal_fault)]

    def _explore(self) -> None:
        """Search from the first call that replays, and from each that has run code which no search has reached."""
        starts = [call for runs in self.runs.values() for call, one in runs if one[BASELINE].ending is Ending.PASSED]
        while len(self.searches) < _MOST_SEARCHES:
            reached = set[Line]().union(*(search.result.reached for _, search in self.searches))
            begun = {call.file.path for call, _ in self.searches}
            new = {call.file.path: self._coverage.get(call.file.path, CallCoverage()).run - reached for call in starts}
            fresh = [call for call in starts if call.file.path not in begun and (new[call.file.path] or not begun)]
            if not fresh:
                return
            call = max(fresh, key=lambda one: len(new[one.file.path]))
            places = getattr(call.origin, "called", ())
            task = Task(
                self.history.unwanted,
                faults=tuple(fault for fault, _ in self.faults),
                caller=(places[0].path, places[0].line) if places else ("", 0),
                budget=self.history.budget / (1 + len(self.searches)),
            )
            self.searches.append((call, search := RemoteSearch(call.file, task)))
            search.run()
            self.checked |= search.result.checked
            self.backward |= search.result.backward

    def _outcomes(self) -> list[tuple[RecordedCall, Outcome]]:
        return [(call, one) for runs in self.runs.values() for call, outcomes in runs for one in outcomes.values()]

    def _is_unsettled(self, signature: CallSignature) -> bool:
        runs = self.runs.get(signature)
        open_endings = (Ending.UNCHECKED, Ending.NOT_REPRODUCED)
        return not runs or any(outcome.ending in open_endings for outcome in runs[-1][1].values())

    def _try(self, calls: Iterable[RecordedCall], trials: Sequence[Trial], limit: float, again: bool = False) -> None:
        for call in calls:
            if self._spent >= limit:
                return
            if not (chosen := self._open_trials(call.signature, trials, again)):
                continue
            run = TrialRun(call.file, chosen, {fault.code for fault, _ in self.faults if fault.trial})
            run.traces = call.file.path not in self._coverage and any(trial.checks_derivative for trial in chosen)
            try:
                run.run()
                if run.traces:
                    self._note_coverage(call, run)
            finally:
                self._spent += run.cost + _COST_OF_LOSS * sum(
                    one.ending is Ending.LOST for one in run.outcomes.values()
                )
                if BASELINE in run.outcomes:
                    self.runs[call.signature].append((call, run.outcomes))

    def _note_coverage(self, call: RecordedCall, run: TrialRun) -> None:
        self._coverage[call.file.path] = run.coverage
        self.backward |= run.coverage.backward
        if BASELINE in run.outcomes and CallReport.of(run.outcomes).has_right_derivative:
            self.checked |= run.coverage.run

    def _open_trials(self, signature: CallSignature, trials: Sequence[Trial], again: bool) -> list[Trial]:
        """Return the trials that a call of this signature can still teach something. `again`: it has other values."""
        earlier = [outcomes for _, outcomes in self.runs.get(signature, ())]
        faithful = [one for one in earlier if one[BASELINE].ending is Ending.PASSED]
        is_hopeless = any(one[BASELINE].ending in (Ending.LOST, Ending.IMPOSSIBLE, Ending.FAULT) for one in earlier)
        if is_hopeless or (earlier and not faithful and (not again or len(earlier) > 2)):
            return []

        def is_open(trial: Trial) -> bool:
            endings = {one[trial.name].ending for one in faithful if trial.name in one}
            has_passed = Ending.PASSED in endings and Ending.FAULT not in endings
            may_differ = endings == {Ending.UNCHECKED} or (trial.depends_on_data and has_passed)
            return not endings or (again and may_differ)

        return [trial for trial in trials if trial.code not in self.history.unwanted and is_open(trial)]


def _one_of_each_kind_first(calls: Sequence[RecordedCall]) -> list[RecordedCall]:
    leaders = {call.signature.kind: call for call in reversed(calls)}
    return sorted(calls, key=lambda call: leaders[call.signature.kind] is not call)
