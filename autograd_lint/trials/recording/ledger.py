"""All that is known of one Function: its kinds of call, the records that wait, and how their trials ended."""

from collections import Counter, defaultdict
from collections.abc import Collection

from autograd_lint.trials.checks import TRIALS
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.isolation.enclosure import Venue
from autograd_lint.trials.outcomes import PLAIN_REPLAY, Outcome
from autograd_lint.trials.recording.kinds import Kind, most_novel_first
from autograd_lint.trials.recording.record import Record
from autograd_lint.trials.schedule import Job, Schedule

# The first call of a kind is recorded, and a thinning sample of later ones, since data matter.
_SAMPLED = frozenset({1, 2, 4, 16, 64, 256, 1024, 4096, 16384})
_MOST_KINDS, _MOST_SAMPLES = 64, 16
# In replays: for a Function, and more for each of its real calls; and for one call.
_BUDGET, _PER_CALL, _MOST_REPLAYS, _CALL_LIMIT = 600, 1, 4000, 2500
# Either can leave NaN in a real call.
_CAUSES_OF_NAN = {"AGL602", "AGL603", "AGL407"}


class Ledger:
    def __init__(self, *, program_goes_on: bool) -> None:
        self._program_goes_on = program_goes_on
        self.calls: Counter[Kind] = Counter()
        # For each kind, the outcomes of each of its calls that was tried.
        self.outcomes: dict[Kind, list[dict[str, Outcome]]] = defaultdict(list)
        # Why a kind has no record; and why calls have no kind.
        self.unrecorded: dict[Kind, str] = {}
        self.obstacle: str | None = None
        self.why_untried = "its budget of replays was spent"
        # What the real calls showed: faults by their code, and what else rules out "verified".
        self.witnessed: dict[str, tuple[Kind, Fault]] = {}
        self.blemish: str | None = None
        self.is_differentiated_twice = False
        # The codes that the user has switched off.
        self.unwanted: Collection[str] = ()
        self.waiting: list[tuple[Kind, Record]] = []
        self._recorded: Counter[Kind] = Counter()
        self._spent = 0

    def wants(self, kind: Kind) -> bool:
        """Count a call, and say whether to record it."""
        self.calls[kind] += 1
        if self.calls[kind] not in _SAMPLED:
            return False
        if kind not in self._recorded:
            return len(self._recorded) < _MOST_KINDS
        return self._recorded.total() - len(self._recorded) < _MOST_SAMPLES

    def has_record(self, kind: Kind | None = None) -> bool:
        return bool(self._recorded) if kind is None else kind in self._recorded

    def add(self, kind: Kind, record: Record) -> None:
        self._recorded[kind] += 1
        self.waiting.append((kind, record))

    def _all_outcomes(self) -> list[tuple[Kind, Outcome]]:
        return [(kind, one) for kind, calls in self.outcomes.items() for call in calls for one in call.values()]

    @property
    def faults(self) -> list[tuple[Kind, Fault]]:
        """One for each code, causes first. A replay's can name the line, so it stands for the real call's."""
        faults: dict[str, tuple[Kind, Fault]] = {}
        for kind, outcome in self._all_outcomes():
            if outcome.fault:
                faults.setdefault(outcome.fault.code, (kind, outcome.fault))
        for code, witnessed in list(self.witnessed.items()):
            if code != "AGL113" or _CAUSES_OF_NAN.isdisjoint(faults):
                faults.setdefault(code, witnessed)
        return [faults[code] for code in dict.fromkeys(trial.code for trial in TRIALS) if code in faults]

    @property
    def own_faults(self) -> list[str]:
        return [outcome.text for _, outcome in self._all_outcomes() if outcome.status == "broken"]

    def abandon(self) -> None:
        self.waiting = []
        self.why_untried = "the replays were interrupted"

    def replay(self) -> None:
        """Breadth first: every kind before a second call of any."""
        waiting, self.waiting = self.waiting, []
        by_kind = defaultdict(list)
        for kind, record in waiting:
            by_kind[kind].append(record)
        kinds = most_novel_first(list(by_kind))
        earned = _PER_CALL * self.calls.total()
        budget = min(_BUDGET + earned, _MOST_REPLAYS)
        self._run([(kind, by_kind[kind].pop(0)) for kind in kinds if kind not in self.outcomes], budget - self._spent)
        # The latest first: it is furthest from the first call, and nearest to the present state.
        turns = [(turn, kind, one) for kind in kinds for turn, one in enumerate(reversed(by_kind[kind]))]
        later = [(kind, record) for _, kind, record in sorted(turns, key=lambda entry: entry[0])]
        unsettled = {kind for kind in kinds if self._is_unsettled(kind)}
        self._run([(kind, record) for kind, record in later if kind in unsettled], budget - self._spent)
        # A second opinion may cost only what the real calls have earned.
        self._run(
            [(kind, record) for kind, record in later if kind not in unsettled], min(earned, budget - self._spent)
        )

    def _is_unsettled(self, kind: Kind) -> bool:
        calls = self.outcomes.get(kind)
        return not calls or any(outcome.status == "unchecked" for outcome in calls[-1].values())

    def _run(self, chosen: list[tuple[Kind, Record]], budget: int) -> None:
        jobs = [(kind, self._job(kind, record)) for kind, record in chosen]
        jobs = [(kind, job) for kind, job in jobs if job.trials]
        if not jobs or budget <= 0:
            return
        found = {outcome.fault.code for _, outcome in self._all_outcomes() if outcome.fault}
        schedule = Schedule([job for _, job in jobs], Venue.PROGRAM, budget, _CALL_LIMIT, self._program_goes_on, found)
        try:
            schedule.run()
        finally:
            self._spent += schedule.spent
            for kind, job in jobs:
                if job.outcomes:
                    self.outcomes[kind].append(job.outcomes)

    def _job(self, kind: Kind, record: Record) -> Job:
        earlier = self.outcomes.get(kind, [])
        faithful = [one for one in earlier if one[PLAIN_REPLAY].status == "passed"]
        trials = []
        for trial in TRIALS:
            statuses = {one[trial.name].status for one in faithful if trial.name in one}
            is_open = not statuses or statuses == {"unchecked"} or (trial.depends_on_data and "passed" in statuses)
            if is_open and trial.code not in self.unwanted:
                trials.append(trial)
        if any(one[PLAIN_REPLAY].status in ("lost", "impossible") for one in earlier):
            trials = []
        return Job(record.case, record.conditions, record.roots, trials, record.seconds)
