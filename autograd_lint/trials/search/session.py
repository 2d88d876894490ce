"""What a search has run so far, and what that has cost. No call is run twice."""

from collections.abc import Sequence
from typing import NamedTuple

from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import CallReport
from autograd_lint.trials.search.runner import Edge, Probe, Runner
from autograd_lint.trials.search.variants import Variant


class Failure(NamedTuple):
    """A fault, and the variant that shows it."""

    variant: Variant
    fault: Fault


def _cost_of(replays: int, cost: int) -> int:
    """Most replays run only forward, which is about 0.4 of the work."""
    return round(replays * (0.6 + 0.4 * cost))


class Session:
    """Runs the variants of one case through a runner, and remembers the results."""

    def __init__(self, case: Case, runner: Runner) -> None:
        self.case, self.is_confined, self._runner = case, runner.is_confined, runner
        # In the units of `Probe.cost`.
        self.spent = 0
        # By variant, and by the names of the trials.
        self._reports: dict[str, dict[tuple[str, ...], CallReport]] = {}
        self._probes: dict[str, Probe] = {}
        # By extent, what one more along it costs.
        self._slopes: dict[int, float] = {}
        self._ignored_edges: dict[str, frozenset[Edge]] = {}

    def probe(self, variant: Variant) -> Probe:
        if (key := repr(variant)) not in self._probes:
            self._probes[key], cost = self._runner.probe(variant)
            self.spent += cost
            self._note_growth(variant, self._probes[key])
        return self._probes[key]

    def _note_growth(self, variant: Variant, probe: Probe) -> None:
        if len(variant.sizes) == 1 and (first := self._probes.get(repr(Variant()))) and probe.is_accepted:
            ((extent, size),) = variant.sizes.items()
            # Over a short distance, one more block would look like a steep slope.
            if size >= max(4 * extent, 32):
                self._slopes[extent] = (probe.cost - first.cost) / (size - extent)

    def expected_cost(self, variant: Variant) -> float:
        """Return what a replay is likely to cost, by how that has grown with each size so far."""
        return sum(self._slopes.get(extent, 0) * max(size - extent, 0) for extent, size in variant.sizes.items())

    def judge(self, variant: Variant, trials: Sequence[Trial]) -> CallReport:
        reports, names = self._reports.setdefault(repr(variant), {}), tuple(trial.name for trial in trials)
        if names not in reports:
            cost = self.probe(variant).cost
            reports[names], replays = self._runner.judge(variant, trials)
            self.spent += _cost_of(replays, cost)
        return reports[names]

    def ignored_edges(self, variant: Variant, position: int | None = None) -> frozenset[Edge]:
        if (key := repr((variant, position))) not in self._ignored_edges:
            cost = self.probe(variant).cost
            self._ignored_edges[key], replays = self._runner.ignored_edges(variant, position)
            self.spent += _cost_of(replays, cost)
        return self._ignored_edges[key]

    def shows(self, variant: Variant, fault: Fault, trials: Sequence[Trial]) -> Fault | None:
        """Return the same fault as this variant shows it, if it does."""
        if not self.probe(variant).is_accepted:
            return None
        faults = self.judge(variant, [trial for trial in trials if trial.name == fault.trial]).faults
        return next((one for one in faults if (one.key, one.is_loud) == (fault.key, fault.is_loud)), None)
