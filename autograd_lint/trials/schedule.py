"""Run the cases of one Function: in a child where the process can fork, and else here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from autograd_lint.torch_compat.modes import suspended
from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.isolation.child import ChildLost, NoChild, from_child
from autograd_lint.trials.isolation.conditions import Conditions
from autograd_lint.trials.isolation.enclosure import Enclosure, Venue
from autograd_lint.trials.outcomes import MOVED_ON, PASSED, PLAIN_REPLAY, Outcome, attempt, run_trials
from autograd_lint.trials.replay import Replayer

# The clock is a last resort. A child may use no CPU for this many seconds, and spend this many on one replay,
# each beside a multiple of what the real call took.
_IDLE_SECONDS, _SILENT_SECONDS, _TIMES_THE_REAL_CALL = 3, 300, 20
_MOST_CRASHES = 3


@dataclass
class Job:
    # It makes the tensors on their device, so it is called only when their turn comes.
    load: Callable[[], Case]
    conditions: Conditions
    # The function and whatever its arguments lead to, besides copies.
    roots: Sequence[object]
    trials: Sequence[Trial]
    seconds: float = 0.0
    # By trial. Empty if the budget ended before its turn.
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    is_done: bool = False


class _Report(NamedTuple):
    job: int
    # Empty when the job is over.
    trial: str
    outcome: Outcome | None


# A number is the cost of one replay.
_Send = Callable[[_Report | int], None]


@dataclass
class Schedule:
    jobs: Sequence[Job]
    # Where the replays run if not in a child.
    venue: Venue
    # No job starts after this many replays, and none takes more than `job_limit`.
    budget: int | None = None
    job_limit: int | None = None
    # Whether the program goes on afterwards, without knowing that its threads should stand still.
    minds_threads: bool = False
    found: set[str] = field(default_factory=set)
    spent: int = 0
    _running: _Report | None = None

    def run(self) -> None:
        with suspended():
            if any(job.conditions.on_accelerator for job in self.jobs):
                self._work(self.venue, self._hear)
                return
            try:
                self._run_in_children()
            except NoChild:
                self._work(self.venue, self._hear)

    def _run_in_children(self) -> None:
        extra = _TIMES_THE_REAL_CALL * max(job.seconds for job in self.jobs)
        for _ in range(_MOST_CRASHES):
            try:
                for report in from_child(self._work_in_child, _IDLE_SECONDS + extra, _SILENT_SECONDS + extra):
                    self._hear(report)
            except ChildLost as loss:
                if self._running is None:
                    raise NoChild from loss
                job, trial, _ = self._running
                self._hear(_Report(job, trial, Outcome("lost", f"a replay {loss}")))
                if trial == PLAIN_REPLAY:
                    # The other calls would most likely end alike, each as slowly.
                    return
            else:
                return

    def _hear(self, report: _Report | int) -> None:
        if isinstance(report, int):
            self.spent += report
        elif not report.trial:
            self.jobs[report.job].is_done = True
        elif report.outcome is None:
            self._running = report
        else:
            self.jobs[report.job].outcomes[report.trial] = report.outcome
            if report.outcome.fault:
                self.found.add(report.outcome.fault.code)

    def _work_in_child(self, send: _Send) -> None:
        def hear_and_send(report: _Report | int) -> None:
            self._hear(report)
            send(report)

        self._work(Venue.CHILD, hear_and_send)

    def _work(self, venue: Venue, send: _Send) -> None:
        enclosure = Enclosure(venue)
        waiting = [(number, job) for number, job in enumerate(self.jobs) if not job.is_done]

        def run_all() -> None:
            devices = {device for job in self.jobs for device in job.conditions.devices}
            roots = [root for job in self.jobs for root in job.roots]
            with enclosure.entered(devices), enclosure.sealed(roots, minds_threads=self.minds_threads):
                for number, job in waiting:
                    if self.budget is None or self.spent < self.budget or job.outcomes:
                        self._run_job(number, job, enclosure, send)

        if (outcome := attempt(run_all)) is not PASSED:
            for number, job in waiting:
                if not job.is_done:
                    send(_Report(number, PLAIN_REPLAY, outcome))

    def _run_job(self, number: int, job: Job, enclosure: Enclosure, send: _Send) -> None:
        def tell(trial: str, outcome: Outcome | None) -> None:
            send(_Report(number, trial, outcome))

        def run() -> None:
            tell(PLAIN_REPLAY, None)
            replayer = Replayer(job.load(), enclosure, self.job_limit)
            enclosure.admit(replayer.case)
            replayer.on_replay = send
            trials = [trial for trial in job.trials if trial.name not in job.outcomes]
            # One call whose state has moved on is tried for a cause of that, and the budget is kept for the others.
            if any(
                other.outcomes.get(PLAIN_REPLAY, PASSED).text == MOVED_ON for other in self.jobs if other is not job
            ):
                trials = [trial._replace(stands_alone=False) for trial in trials]
            run_trials(replayer, trials, self.found, tell)

        if (outcome := attempt(run)) is not PASSED:
            tell(PLAIN_REPLAY, outcome)
        enclosure.restore(thoroughly=True)
        tell("", None)
