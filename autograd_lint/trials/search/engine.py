"""The loop of the search: try the most promising change, keep a call that reaches new code, and vary that further."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property, partial
from itertools import combinations, count

from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import COMPILED_TRIALS, TRIALS, Trial
from autograd_lint.trials.checks.derivative import screen_derivative, try_derivative
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import CallReport
from autograd_lint.trials.search import proposals, resizing, sizes
from autograd_lint.trials.search.blame import Blame
from autograd_lint.trials.search.optional import ValueFinder
from autograd_lint.trials.search.parameters import declarations
from autograd_lint.trials.search.proposals import Proposal, Rank
from autograd_lint.trials.search.runner import Probe, Response, Runner
from autograd_lint.trials.search.session import Failure, Session
from autograd_lint.trials.search.shrinking import Shrinker
from autograd_lint.trials.search.values import Change, Filling, ValueEdit
from autograd_lint.trials.search.variants import (
    Variant,
    derived_case,
    describe,
    describe_values,
    element_count,
    repeats_an_index,
)
from autograd_lint.verdicts import Line

# In the units of `Probe.cost`: for plain torch, and for interpreted kernels. A heavy Function gets as many replays as
# the third number says, up to the fourth.
_BUDGET, _KERNEL_BUDGET, _LEAST_REPLAYS, _LARGEST_BUDGET = 2_500, 15_000, 800, 150_000
# About how many whole replays the quick trials of a call cost.
_REPLAYS_OF_A_CALL = 8
_WORTH_A_FORK, _STEPS_AHEAD = 8, 6
# Told the number of the step that is about to be taken, and the steps that are likely to follow.
Prepare = Callable[[int, list[tuple[int, Callable[[], object]]]], None]
# These trials vary one input at a time, so an option or an optional tensor gives them more to find.
_BY_INPUT = ("AGL603", "AGL604")
# A directional derivative clears most calls at a fraction of the cost.
SEARCH_TRIALS = [
    trial._replace(check=screen_derivative) if trial.check is try_derivative else trial
    for trial in (*TRIALS, *COMPILED_TRIALS)
]


@dataclass(frozen=True)
class Task:
    """What a search is told beside its first call."""

    # The codes that the user has switched off.
    unwanted: frozenset[str] = frozenset()
    # The line of the program that made the call. None if a test has given the call to `verify`.
    caller: Line | None = None
    # A factor on its budget.
    budget: float = 1.0
    # The faults that are known already. For those of a test's call, the smallest call is wanted.
    faults: tuple[Fault, ...] = ()

    @property
    def to_shrink(self) -> tuple[Fault, ...]:
        return self.faults if self.caller is None else ()


@dataclass
class Result:
    """What a search has found beside its faults."""

    # How many derived calls were judged.
    calls: int = 0
    # Why a call that the function accepts was not checked.
    gaps: list[str] = field(default_factory=list)
    # Why a call that failed was not blamed, although nothing shows that it is legal either.
    doubts: list[str] = field(default_factory=list)
    # Those of the doubts that leave a legal call unchecked.
    undecided: list[str] = field(default_factory=list)
    # The statements that have run in a call whose derivative passed, and all those of backward.
    checked: set[Line] = field(default_factory=set)
    backward: set[Line] = field(default_factory=set)
    # The statements that have run in any call that was judged.
    reached: set[Line] = field(default_factory=set)
    # Whether the budget ended it before the likely changes had all been tried.
    is_unfinished: bool = False


class Search:
    """Derives calls from one case. `report` is told each fault as it is found, with the variant that shows it."""

    def __init__(self, case: Case, runner: Runner, task: Task, report: Callable[[Failure], None]) -> None:
        self._case, self._task, self._report = case, task, report
        self._session, self._declarations = Session(case, runner), declarations(case)
        self._blame = Blame(self._session, self._declarations, task.caller)
        self._shrinker = Shrinker(self._session, SEARCH_TRIALS, self._is_legal)
        # The codes that are no longer looked for, and the gradients that are known to be wrong.
        self._known, self._wrong, self._keys = set(task.unwanted), set[str](), set[object]()
        self._queue: list[tuple[Rank, int, Callable[[], object]]] = []
        self._order, self._tried = count(), {repr(Variant())}
        self._branches: set[object] = set()
        # The changes to single options that have passed, and the changes that have been doubted.
        self._passed: list[Variant] = []
        self._doubted: list[Variant] = []
        self._budget = 0.0
        self.result = Result()

    def run(self, prepare: Prepare | None = None) -> Result:
        """Take steps until none is left or the budget is spent. `prepare` may take the slow ones early."""
        root = Variant()
        first = self._session.probe(root)
        least = _KERNEL_BUDGET if first.has_kernels else _BUDGET
        self._budget = self._task.budget * max(least, min(_LEAST_REPLAYS * first.cost, _LARGEST_BUDGET))
        for fault in self._task.faults:
            self._learn(fault)
        for fault in self._task.to_shrink:
            self._conclude(Failure(root, fault))
        if first.response is not Response.ACCEPTED:
            if not self._task.faults:
                text = f"no other call was tried, since {first.error or 'a replay is too slow'}"
                self.result.doubts.append(text)
                self.result.undecided.append(text)
            return self.result
        report = self._session.judge(root, self._trials_for(root))
        # What the call itself shows is not for the search to report, and a surrogate has no derivative in any call.
        for fault in report.faults:
            self._learn(fault)
        if not report.has_right_derivative:
            self._known |= {"AGL601", "AGL406", "AGL607"}
        self._note_coverage(first, report)
        self._start(first)
        # Once the derivative has failed, or if it cannot be checked, little is left to find.
        while self._queue and self._session.spent < self._budget / (3 if self._wrong or "AGL601" in self._known else 1):
            _, number, step = heapq.heappop(self._queue)
            if prepare is not None and first.cost >= _WORTH_A_FORK:
                prepare(number, [entry[1:] for entry in heapq.nsmallest(_STEPS_AHEAD, self._queue)])
            step()
        self.result.is_unfinished = "AGL601" not in self._known and any(
            rank <= Rank.LIKELY for rank, _, _ in self._queue
        )
        return self.result

    def _later(self, rank: Rank, step: Callable[[], object]) -> None:
        heapq.heappush(self._queue, (rank, next(self._order), step))

    def _propose(self, changes: Iterable[Proposal], at: Variant, least: Rank = Rank.OPTION) -> None:
        for rank, alternatives in changes:
            demoted = Rank(min(rank + least - Rank.OPTION, Rank.UNLIKELY))
            self._later(demoted, partial(self._try_first, [at | one for one in alternatives]))

    def _start(self, first: Probe) -> None:
        root = Variant()
        self._propose(self._suggested_by(first, root), root)
        self._propose(sizes.usual_sizes(self._case), root)
        if self._session.is_confined:
            for position, argument in enumerate(self._case.arguments):
                if argument is None:
                    self._later(Rank.OPTION, partial(self._fill, position))
            for pair in sizes.splits(self._case):
                self._later(Rank.LIKELY, partial(self._split, *pair))
        self._later(Rank.LIKELY, self._combine)

    def _suggested_by(self, probe: Probe, at: Variant) -> Iterator[Proposal]:
        yield from proposals.values(self._case, probe, at)
        for proposal in proposals.options(self._case, self._declarations, probe, at):
            # A number can take native code out of its tensors.
            if self._session.is_confined or int not in map(type, proposal.alternatives[0].options.values()):
                yield proposal
        yield from sizes.compared_sizes(self._case, probe, at)

    def _try_first(self, alternatives: list[Variant]) -> None:
        for variant in alternatives:
            if repr(variant) in self._tried and self._session.probe(variant).is_accepted:
                return
            if self._is_legal(variant) and not self._is_doubted(variant) and self._try(variant):
                return

    def _try(self, variant: Variant) -> bool:
        """Judge a call, and plan what follows from it. Return False if forward turns it down."""
        self._tried.add(repr(variant))
        if _REPLAYS_OF_A_CALL * self._session.expected_cost(variant) > self._budget / 2:
            return True
        probe = self._session.probe(variant)
        if probe.response is Response.LOST:
            self._note_loss(variant, probe.error)
        if not probe.is_accepted:
            return probe.response is Response.TOO_SLOW
        self.result.backward |= probe.coverage.backward
        is_new = not probe.branches <= self._branches
        if _REPLAYS_OF_A_CALL * probe.cost > self._budget / (2 if is_new else 8):
            return True
        report = self._judge(variant, self._trials_for(variant))
        self._note_coverage(probe, report)
        if not report.was_replayed or report.faults:
            return True
        if variant.options and not (variant.sizes or variant.edits or variant.doubled):
            if len(variant.options) == 1:
                self._passed.append(variant)
            # An option can have a kernel of its own, which needs a ragged size too.
            self._propose([Proposal(Rank.POSSIBLE if is_new else Rank.UNLIKELY, (sizes.ragged(self._case),))], variant)
        if is_new:
            self._propose(self._suggested_by(probe, variant), variant, Rank.FOLLOW_UP)
            if variant.options and not variant.sizes:
                self._propose(sizes.usual_sizes(self._case), variant, Rank.POSSIBLE)
        if is_new or variant in self._passed:
            self._later(Rank.FOLLOW_UP if is_new else Rank.UNLIKELY, partial(self._judge_fully, variant))
        return True

    def _judge(self, variant: Variant, trials: list[Trial]) -> CallReport:
        report = self._session.judge(variant, trials)
        self.result.calls += 1
        # A finding ends the search for its rule, but not before the call's other faults of that rule.
        for fault in [fault for fault in report.faults if fault.code not in self._known]:
            self._examine(Failure(variant, fault))
        # A size or a value that we made up may have nothing to measure, but a choice is the author's own.
        has_choices = all(isinstance(value, bool | str | Enum) for value in variant.options.values())
        is_one_choice = len(variant.options) == 1 and not (variant.sizes or variant.edits or variant.doubled)
        is_open = report.is_unusable or (report.was_replayed and is_one_choice)
        if report.loss:
            self._note_loss(variant, report.loss)
        elif has_choices and is_open and not self.result.gaps:
            self.result.gaps += [f"in the call with {self._call(variant)}: {gap}" for gap in report.gaps]
        return report

    def _judge_fully(self, variant: Variant) -> None:
        """Run the other trials on a call with other options."""
        if variant.options and not variant.edits:
            self._judge(variant, [trial for trial in self._open_trials if not trial.is_cheap])

    @property
    def _open_trials(self) -> list[Trial]:
        screen = partial(screen_derivative, skipped=sorted(self._wrong))
        trials = [one._replace(check=screen) if one.check is screen_derivative else one for one in SEARCH_TRIALS]
        trials = [trial for trial in trials if not trial.compiles]
        return [trial for trial in trials if self._known.isdisjoint((trial.code, *trial.explained_by))]

    def _trials_for(self, variant: Variant) -> list[Trial]:
        """Return the quick trials whose result a variant's changes can affect."""
        trials = [trial for trial in self._open_trials if trial.is_cheap]
        if variant.edits:
            # Any code loses relative precision somewhere among extreme values.
            return [one for one in trials if one.checks_derivative or one.causes_nan or one.code == "AGL113"]
        is_half = any(given.original.dtype.itemsize == 2 for given in self._case.inputs) or self._case.ambient.autocast
        return [
            trial for trial in trials if trial.code != "AGL605" or is_half or element_count(self._case, variant) > 999
        ]

    def _note_coverage(self, probe: Probe, report: CallReport) -> None:
        self._branches |= probe.branches
        self.result.reached |= probe.coverage.run
        self.result.backward |= probe.coverage.backward
        if report.has_right_derivative and not self._wrong:
            self.result.checked |= probe.coverage.run

    def _note_loss(self, variant: Variant, loss: str) -> None:
        self._doubted.append(variant)
        text = f"in the call with {self._call(variant)}, {loss}: if that call is illegal, raise an error"
        self.result.gaps.append(text)

    def _call(self, variant: Variant) -> str:
        values = describe_values(self._case, variant)
        return derived_case(self._case, variant).describe() + (f", with {values}" if values else "")

    def _examine(self, failure: Failure) -> None:
        if failure.fault.key in self._keys or self._is_doubted(failure.variant):
            return
        failure = self._shrinker.plainest(failure)
        # The call itself shows it only in a replay that is less like the real call than the trials' own was.
        if failure.variant == Variant():
            self._learn(failure.fault)
        elif self._blame.is_illegal(failure):
            self._doubted.append(failure.variant)
        elif doubt := self._blame.doubt(failure, SEARCH_TRIALS):
            self._doubted.append(failure.variant)
            text = f"a call with {describe(self._case, failure.variant)} was not checked: {doubt.reason}"
            self.result.doubts.append(text)
            self.result.undecided += [text] if doubt.is_about_intent else []
        else:
            self._conclude(failure)

    def _learn(self, fault: Fault) -> None:
        """A fault about one input does not end the search for the others', unless all would show it again."""
        self._keys.add(fault.key)
        if fault.code == "AGL601" and fault.subject and not fault.is_loud and self._case.reference is None:
            self._wrong.add(fault.subject)
        elif fault.code not in _BY_INPUT:
            self._known.add(fault.code)

    def _conclude(self, failure: Failure) -> None:
        self._learn(failure.fault)
        needed = failure.variant
        if not any(trial.compiles for trial in SEARCH_TRIALS if trial.name == failure.fault.trial):
            failure = self._shrinker.smallest(failure, self._budget / 2)
        if self._task.caller is None:
            failure = self._shrinker.written_out(failure)
            call = self._call(failure.variant)
        else:
            smallest = {extent: failure.variant.sizes[extent] for extent in needed.sizes}
            cause = describe(self._case, replace(needed, sizes=smallest))
            call = f"{cause}, which the program did not make: {derived_case(self._case, failure.variant).describe()}"
        self._report(failure._replace(fault=replace(failure.fault, call=call)))

    def _is_doubted(self, variant: Variant) -> bool:
        """Return whether a variant makes all the changes of one that may be illegal."""
        return any(repr(variant | doubted) == repr(variant | Variant()) for doubted in self._doubted)

    def _is_legal(self, variant: Variant) -> bool:
        """The given indices may be distinct by chance, or because they must be."""
        if any(edit.change is Change.REPEAT for edit in variant.edits) and not self._blame.may_repeat_indices:
            return False
        return (
            not (variant.sizes or variant.doubled) or not repeats_an_index(self._case, variant) or self._takes_repeats
        )

    @cached_property
    def _takes_repeats(self) -> bool:
        distinct = [n for n, given in enumerate(self._case.inputs) if resizing.are_distinct(given.original)]
        variant = Variant(edits=tuple(ValueEdit(index, Change.REPEAT) for index in distinct))
        report = self._session.judge(variant, self._trials_for(variant))
        return report.was_replayed and not report.faults and not report.loss

    def _fill(self, position: int) -> None:
        """Try an argument that is None with the value that suits it best."""
        finder = ValueFinder(
            self._session, self._blame, position, lambda one: self._session.judge(one, self._trials_for(one))
        )
        # A state that one option returns is often what another takes.
        probes = [self._session.probe(one) for one in (Variant(), *self._passed)]
        guesses = proposals.guesses(self._case, self._declarations[position], probes)
        if (variant := finder.best(guesses, self._budget)) is not None:
            self._try(variant)
        elif self._declarations[position].is_optional:
            self.result.doubts.append(f"no value was found for `{self._case.names[position]}` that could be checked")

    def _split(self, variant: Variant, counterpart: Variant) -> None:
        """Try two sizes that were equal apart, if forward shows that they are two."""
        if not (self._is_legal(variant) and self._is_legal(counterpart)):
            return
        probes = (self._session.probe(one) for one in (variant, counterpart))
        if all(probe.response is Response.REFUSED or (probe.is_accepted and probe.is_in_bounds) for probe in probes):
            for one in (variant, counterpart):
                self._try(one)

    def _combine(self) -> None:
        """Plan the options that have passed alone: all together, which tries many pairs at once, and then in pairs."""
        together = Variant()
        for variant in self._passed:
            ((position, value),) = variant.options.items()
            # Offsets change what the other shapes must be.
            is_plain = value is not None and getattr(value, "filling", None) is not Filling.OFFSETS
            if is_plain and position not in together.options:
                probe = self._session.probe(together | variant)
                together |= variant if probe.response is Response.ACCEPTED and probe.is_in_bounds else Variant()
        self._propose([Proposal(Rank.LIKELY, (together,))], Variant())
        if len(together.options) > 1:
            self._propose(sizes.usual_sizes(self._case), together, Rank.LIKELY)
        for one, other in combinations(self._passed, 2):
            if one.options.keys() != other.options.keys():
                self._propose([Proposal(Rank.PAIR, (other,))], one)
