"""Making a call that shows a fault as plain and as small as it can be."""

from collections.abc import Callable
from dataclasses import replace

from autograd_lint.trials.checks import Trial
from autograd_lint.trials.search import pasting
from autograd_lint.trials.search.resizing import free_extents
from autograd_lint.trials.search.session import Failure, Session
from autograd_lint.trials.search.variants import Variant, derived_case, element_count


class Shrinker:
    """Tries simpler variants with the trial that found a fault."""

    def __init__(self, session: Session, trials: list[Trial], is_legal: Callable[[Variant], bool]) -> None:
        self._session, self._trials, self._is_legal = session, trials, is_legal
        # The sizes at which the last fault was smallest. Another fault of the same call often shows there too.
        self._last = Variant()
        self._spent = 0

    def _again(self, variant: Variant, failure: Failure) -> Failure | None:
        fault = self._session.shows(variant, failure.fault, self._trials) if self._is_legal(variant) else None
        return Failure(variant, fault) if fault else None

    def plainest(self, failure: Failure) -> Failure:
        """Undo every change that the fault does not need."""
        while simpler := next(filter(None, (self._again(one, failure) for one in failure.variant.simpler())), None):
            failure = simpler
        return failure

    def smallest(self, failure: Failure, allowance: float) -> Failure:
        """Shrink each size, for as long as all shrinking has cost no more than the allowance."""
        start = self._session.spent
        limit = start + allowance - self._spent
        smaller = failure.variant | self._last
        if element_count(self._session.case, smaller) < element_count(self._session.case, failure.variant):
            failure = self._again(smaller, failure) or failure
        for extent in sorted(free_extents(self._session.case), key=lambda one: one in failure.variant.sizes):
            failure = self._shrunk(failure, extent, limit)
        self._last, self._spent = Variant(failure.variant.sizes), self._spent + self._session.spent - start
        return failure

    def _shrunk(self, failure: Failure, extent: int, limit: float) -> Failure:
        """Try small sizes and those just past a block, and then bisect."""
        failing, passing = failure.variant.sizes.get(extent, extent), 0
        was_in_bounds = self._session.probe(failure.variant).is_in_bounds

        def fails_at(size: int) -> bool:
            nonlocal failure, failing, passing
            smaller = failure.variant | Variant(sizes={extent: size})
            is_fair = self._session.spent < limit and self._is_legal(smaller)
            is_fair = is_fair and self._session.probe(smaller).is_in_bounds >= was_in_bounds
            if is_fair and (again := self._again(smaller, failure)):
                failure, failing = again, size
            else:
                passing = size
            return failing == size

        for size in (1, 2, 3, 4, *(2**power + 1 for power in range(2, failing.bit_length()))):
            if size >= failing or fails_at(size):
                break
        # Large calls are slow, and their exact size says little.
        while failing - passing > (1 if failing <= 64 else failing // 4):
            fails_at((failing + passing) // 2)
        return failure

    def written_out(self, failure: Failure) -> Failure:
        """Add lines of Python that make the call, if the arguments that they give show the fault too."""
        case = derived_case(self._session.case, failure.variant)
        for limit in pasting.LIMITS:
            if again := self._again(replace(failure.variant, pasted=limit), failure):
                lines = tuple(pasting.recipe(case, limit).lines)
                return Failure(again.variant, replace(again.fault, smallest_call=lines))
        return failure
