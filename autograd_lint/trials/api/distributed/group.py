"""`verify(..., group=...)`: the first rank runs the trials, the others do as it says, and all get its report."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from autograd_lint.errors import AutogradError
from autograd_lint.torch_compat.modes import suspended
from autograd_lint.trials.api.captured import find_captured
from autograd_lint.trials.api.distributed.coordinator import (
    Coordinator,
    Placement,
    RankFailed,
    RankReplayer,
    raise_first_error,
)
from autograd_lint.trials.api.distributed.ranks import Ranks
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.data.strides import Strides, laid_out
from autograd_lint.trials.data.values import on_host, same_values
from autograd_lint.trials.errors import Inconclusive
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.isolation.ambient_state import AmbientState
from autograd_lint.trials.isolation.isolator import Isolator
from autograd_lint.trials.outcomes import CallReport, Ending, Outcome, attempt, labelled, outcomes_of
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import Replayer

_Value = TypeVar("_Value")


class Group:
    """One rank's part in verifying a function that communicates. Every rank must call the same methods in turn."""

    def __init__(self, group: Any, replicated: Collection[int | str]) -> None:
        self._ranks, self._replicated = Ranks(group), replicated

    @property
    def is_leader(self) -> bool:
        return self._ranks.rank == 0

    def leaders(self, value: _Value) -> _Value:
        """Return the first rank's value on every rank."""
        chosen: _Value = self._ranks.exchange(value)[0]
        return chosen

    def all_or_none(self, work: Callable[[], _Value]) -> _Value:
        """Run `work` on every rank. If it raises on one, every rank raises."""
        results: list[_Value] = []
        endings, failure = self._ranks.step(lambda: results.append(work()))
        if failure is not None:
            raise failure
        for rank, ending in enumerate(endings):
            if ending.error:
                raise AutogradError(f"verify failed on rank {rank}: {': '.join(ending.error)}")
        return results[0]

    def require_fitting(self, given: GivenCall) -> None:
        def replicated_inputs() -> list[tuple[int, Tensor]]:
            if isinstance(self._replicated, str) or not isinstance(self._replicated, Collection):
                raise TypeError(f"replicated must be a list, such as [{self._replicated!r}]")
            for entry in self._replicated:
                if entry != "output" and (type(entry) is not int or not 0 <= entry < len(given.arguments)):
                    raise ValueError(f'replicated takes positions of inputs and "output", but was given {entry!r}')
            inputs = given.case().inputs
            return [(one.position, on_host(one.values)) for one in inputs if one.position in self._replicated]

        own = self.all_or_none(replicated_inputs)
        (listed, first), *others = self._ranks.exchange((set(self._replicated), own))
        for other_listed, other in others:
            if other_listed != listed or len(other) != len(first):
                raise ValueError("replicated must list the same tensors on every rank")
            for (position, values), (_, other_values) in zip(first, other, strict=True):
                if not same_values(values, other_values):
                    raise ValueError(
                        f"`{given.names[position]}` is listed as replicated, but differs between the ranks"
                    )

    def judge(self, case: Case, trials: Sequence[Trial]) -> CallReport:
        """Put this rank's part of a call through some trials, and return the report on the whole."""
        isolator = Isolator(may_communicate=True)
        with suspended(), isolator.entered(case.ambient.devices):
            replayer = Replayer(case, isolator)
            replayer.standing.append(self._ranks.during)
            local = [trial for trial in trials if trial.is_local]
            endings, _ = self._ranks.step(partial(self._begin, replayer, local))
            try:
                raise_first_error(endings)
            except (RankFailed, Inconclusive) as reason:
                return CallReport([], [str(reason)])
            replayer.standing.clear()
            worker = RankReplayer(self._ranks, replayer)
            try:
                if self._ranks.rank > 0:
                    return self._follow(worker)
                others = [trial for trial in trials if trial not in local]
                return self._lead(case, worker, others, [ending.value for ending in endings])
            finally:
                worker.forget()

    def _begin(self, replayer: Replayer, trials: Sequence[Trial]) -> "_Share":
        baseline = Baseline(replayer)
        if baseline.warmup.failure is not None:
            raise baseline.warmup.failure
        # Only its author knows whether such a tensor is replicated, and `replicated` can name only inputs.
        if captured := [name for name, one in find_captured(replayer)[0].items() if one.requires_grad]:
            raise Inconclusive(f"it trains `{captured[0]}`, which is not among its inputs: make it one")
        outcomes = {one.name: labelled(attempt(partial(one.run, baseline)), one.name, replayer) for one in trials}
        tensors = [(one.name, one.position, on_host(one.values), one.strides, one.trains) for one in replayer.inputs]
        return _Share(tensors, outcomes)

    def _follow(self, worker: RankReplayer) -> CallReport:
        while not isinstance(message := self._ranks.exchange(None)[0], CallReport):
            worker.handle(message[self._ranks.rank])
        return message

    def _lead(self, local: Case, worker: RankReplayer, trials: Sequence[Trial], shares: list["_Share"]) -> CallReport:
        report = CallReport([], ["the first rank was interrupted"])
        try:
            report = self._try_all_ranks(local, worker, trials, shares)
        finally:
            self._ranks.exchange(report)
        return report

    def _try_all_ranks(
        self, local: Case, worker: RankReplayer, trials: Sequence[Trial], shares: list["_Share"]
    ) -> CallReport:
        places, names, tensors, source_names = [], [], [], {}
        for rank, share in enumerate(shares):
            for number, (name, position, values, strides, trains) in enumerate(share.tensors):
                is_replicated = position in self._replicated
                if rank == 0 or not is_replicated:
                    places.append(Placement(range(len(shares)) if is_replicated else [rank], number))
                    names.append(name if is_replicated else f"{name} of rank {rank}")
                    source_names[names[-1]] = name
                    tensors.append(laid_out(values, strides).requires_grad_(trains))
        coordinator = Coordinator(self._ranks, worker, places, names, "output" in self._replicated)
        case = Case(
            coordinator.function(uses_reference=False),
            tuple(tensors),
            names,
            AmbientState(local.ambient.devices),
            reference=coordinator.function(uses_reference=True) if local.reference else None,
            # A rank whose input alone is frozen would not join the others' backward.
            rank_groups={position: place.number for position, place in enumerate(places)},
            is_derived=local.is_derived,
            # Most collectives' forward returns its input, and their backward must still be right.
            allows_surrogates=False,
            ranks=len(shares),
            source_names=source_names,
        )
        outcomes = outcomes_of(Replayer(case, Isolator(may_communicate=True)), trials)
        for share in shares:
            outcomes |= {trial: one for trial, one in share.outcomes.items() if one.ending is not Ending.PASSED}
        report = CallReport.of(outcomes)
        faults: list[Fault] = [replace(fault, call=local.describe()) for fault in report.faults]
        if coordinator.disagreement:
            faults = [coordinator.disagreement, *(fault for fault in faults if fault.code != "AGL601")]
        return report._replace(faults=faults)


class _Share(NamedTuple):
    """The inputs of one rank, and the outcomes of the trials that it ran by itself."""

    # Of each input: its name, position, values and strides, and whether it requires grad.
    tensors: list[tuple[str, int, Tensor, Strides, bool]]
    outcomes: dict[str, Outcome]
