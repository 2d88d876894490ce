"""A search under `group=`: the first rank decides on each variant, and every rank applies it to its own inputs."""

from collections.abc import Sequence

from autograd_lint.trials.api.distributed.group import Group
from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import CallReport
from autograd_lint.trials.search.engine import Result, Search, Task
from autograd_lint.trials.search.parameters import with_defaults
from autograd_lint.trials.search.runner import Edge, Probe, Response, probe_of
from autograd_lint.trials.search.session import Failure
from autograd_lint.trials.search.variants import Variant, derived_case
from autograd_lint.trials.tracing.code_trace import CodeTrace

# What a call of all ranks counts for, and about how many replays a trial makes.
_COST, _REPLAYS = 8, 5


class _GroupRunner:
    """Has all ranks run a variant. It sees only the first rank's code, and does not tell forward from backward."""

    is_confined = False

    def __init__(self, group: Group, case: Case) -> None:
        self._group, self._case = group, case

    def probe(self, variant: Variant) -> tuple[Probe, int]:
        trace = CodeTrace(with_hints=True)
        with trace.during("forward"):
            report, _ = self.judge(variant, [])
        response = Response.ACCEPTED if report.was_replayed or report.faults else Response.REFUSED
        return probe_of(trace, response)._replace(cost=_COST), _COST * _REPLAYS

    def judge(self, variant: Variant, trials: Sequence[Trial]) -> tuple[CallReport, int]:
        self._group.leaders((variant, trials))
        return self._group.judge(derived_case(self._case, variant), trials), _REPLAYS * len(trials)

    def ignored_edges(self, variant: Variant, position: int | None) -> tuple[frozenset[Edge], int]:
        return frozenset(), 0


def search_together(group: Group, given: Case, task: Task) -> tuple[list[Fault], Result]:
    """Search from a call that all ranks make, and return the same on each."""
    case, failures, result = with_defaults(given), list[Failure](), Result(gaps=["the first rank was interrupted"])
    if group.is_leader:
        try:
            result = Search(case, _GroupRunner(group, case), task, failures.append).run()
        finally:
            group.leaders(None)
    else:
        while request := group.leaders(None):
            variant, trials = request
            group.judge(derived_case(case, variant), trials)
    return group.leaders(([failure.fault for failure in failures], result))
