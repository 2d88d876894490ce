"""Finding what an argument that is None can be. Only forward and backward can say which shape is meant."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from autograd_lint.trials.outcomes import CallReport
from autograd_lint.trials.search.blame import Blame
from autograd_lint.trials.search.runner import Response
from autograd_lint.trials.search.session import Session
from autograd_lint.trials.search.values import Filling, NewTensor
from autograd_lint.trials.search.variants import Variant

_MOST_SUSPECTS = 6


class ValueFinder:
    """Tries guesses for the argument at one position."""

    def __init__(self, session: Session, blame: Blame, position: int, judge: Callable[[Variant], CallReport]) -> None:
        self._session, self._blame, self._position, self._judge = session, blame, position, judge

    def best(self, guesses: Sequence[Any], limit: float) -> Variant | None:
        """Return the first guess that passes, which is taken for the one that is meant; or else one that fails."""
        waiting, suspects, kind = deque(guesses), list[Variant](), None
        while waiting and len(suspects) < _MOST_SUSPECTS:
            guess = waiting.popleft()
            # What forward takes as numbers it may take as a mask too, and that would have no gradient to get wrong.
            if kind not in (None, _kind_of(guess)):
                break
            if self._session.spent > limit:
                return None
            if (variant := self._accepted(guess)) is None:
                continue
            kind, probe = _kind_of(guess), self._session.probe(variant)
            if probe.refused_shape and isinstance(guess, NewTensor):
                # The gradient has the shape that is meant.
                meant = guess._replace(shape=probe.refused_shape)
                if probe.refused_shape != guess.shape and meant not in guesses:
                    guesses = [*guesses, meant]
                    waiting.appendleft(meant)
                elif meant in waiting:
                    waiting.remove(meant)
                    waiting.appendleft(meant)
                continue
            report = self._judge(variant)
            if report.faults:
                suspects.append(variant)
            elif report.was_replayed:
                return variant
        # Where backward raises, the shape may be a wrong one that forward could broadcast.
        return min(suspects, key=lambda one: self._session.probe(one).response is not Response.ACCEPTED, default=None)

    def _accepted(self, guess: Any) -> Variant | None:
        variant = Variant(options={self._position: guess})
        probe = self._session.probe(variant)
        if isinstance(guess, NewTensor) and guess.trains and probe.is_in_bounds:
            is_constant = probe.response is Response.ACCEPTED and self._position not in probe.inputs_with_gradient
            if is_constant or probe.response in (Response.REFUSED, Response.UNSUPPORTED):
                return self._accepted(guess._replace(trains=False))
        if not probe.is_accepted or probe.has_nan or not probe.is_in_bounds:
            return None
        are_offsets = isinstance(guess, NewTensor) and guess.filling is Filling.OFFSETS
        return None if are_offsets and not self._blame.is_consistent(variant, Variant()) else variant


def _kind_of(guess: object) -> object:
    return guess.filling if isinstance(guess, NewTensor) else type(guess)
