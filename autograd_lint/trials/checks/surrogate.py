"""Where forward only steps up, a surrogate gradient must have a positive net slope across the step."""

from contextlib import suppress

import torch
from torch import Tensor

from autograd_lint.trials.bench import Bench
from autograd_lint.trials.errors import Inapplicable, Raised, Unchecked
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.nearby import value_range
from autograd_lint.trials.replay import Variation
from autograd_lint.trials.results import Slot, distance, norm, tolerance
from autograd_lint.trials.values import is_ordinary, is_packed

_HALVINGS = 20
# A net slope below this share of the slope's magnitude is zero, as far as the step's place is known.
_ZERO = 0.01
# The slope is taken on both sides of a step, at these shares of the input's range. The nearest comes first.
_DISTANCES = (0.002, 0.01, 0.04, 0.15)
_ADVICE = (
    "give the surrogate a positive slope around the threshold, as the derivative of a sigmoid has; "
    "negative side lobes are fine"
)


def try_direction(bench: Bench) -> Fault | None:
    """Check each input that forward maps, element by element, to a step function whose surrogate is ever negative."""
    faults = []
    for index in bench.trainable:
        given, slot = bench.inputs[index], Slot("gradient", index)
        is_real = given.values.is_floating_point() and not is_packed(given.values.dtype)
        if is_real and is_ordinary(given.original) and slot in bench.plain and not bench.is_reported(slot, "AGL601"):
            for number, seed in bench.seeds.items():
                if seed.shape == given.values.shape and seed.is_floating_point() and seed.device == given.values.device:
                    with suppress(Raised, Unchecked, Inapplicable):  # Our values may be outside its domain.
                        faults.append(_Steps(bench, index, number).check())
    if not faults:
        raise Inapplicable
    return joined(faults)


class _Steps:
    """One output as an elementwise function of one input."""

    def __init__(self, bench: Bench, index: int, number: int) -> None:
        self._bench, self._index, self._number = bench, index, number
        self._given = bench.inputs[index].values
        precise = bench.precise if self._given.dtype.itemsize < 4 else None
        self._precision = precise.dtype if precise else None

    def check(self) -> Fault | None:
        self._require_negative_surrogate()
        low, high = value_range(self._given)
        steps, rises = self._find_steps(low, high)
        net = size = torch.zeros_like(steps)
        is_uphill = rises
        for share in _DISTANCES:
            below, above = (self._slope((steps + sign * share * (high - low)).clamp(low, high)) for sign in (-1, 1))
            net, size = net + share * (below + above), size + share * (below.abs() + above.abs())
            is_uphill = is_uphill & (net <= _ZERO * size)
        if 2 * int((is_uphill & (size > 0)).sum()) <= int(rises.sum()):
            return None
        name = self._bench.inputs[self._index].name
        text = f"points the wrong way: forward only steps up as `{name}` grows, but its net slope across the step is"
        sign = "negative" if float(net[rises].sum()) < -_ZERO * float(size[rises].sum()) else "zero"
        return self._bench.fault("AGL613", Slot("gradient", self._index), f"{text} {sign}", _ADVICE)

    def _require_negative_surrogate(self) -> None:
        bench, slot = self._bench, Slot("gradient", self._index)
        seed = bench.seeds[self._number]
        gradient = bench.plain[slot] if len(bench.seeds) == 1 else self._gradient(self._given, seed)
        if not (gradient * seed < 0).any():
            raise Inapplicable
        values = self._given.to(self._precision or self._given.dtype)
        moves = self._output(values * (1 - 2**-14)) != self._output(values)
        if 4 * int(moves.sum()) > moves.numel():
            raise Inapplicable
        # Only for an elementwise backward is the gradient of a sum each element's own slope.
        if distance(self._slope(self._given) * seed, gradient) > 4 * tolerance(bench.coarsest) * norm(gradient):
            raise Inapplicable

    def _find_steps(self, low: float, high: float) -> tuple[Tensor, Tensor]:
        """Bisect for all elements at once. Return where each steps up, and which of them do."""
        start, stop = (torch.full_like(self._given, end, dtype=self._precision) for end in (low, high))
        first, last = self._output(start), self._output(stop)
        whole = last - first
        for _ in range(_HALVINGS):
            # Off centre, since thresholds are round numbers and forward may have a third value at one.
            middle = start + 0.47 * (stop - start)
            there = self._output(middle)
            if not ((first <= there) & (there <= last)).all():
                raise Inapplicable
            is_left = there - first >= last - there
            start, first = start.where(is_left, middle), first.where(is_left, there)
            stop, last = middle.where(is_left, stop), there.where(is_left, last)
        # Without a step, the rise has shrunk with the interval.
        return (start + stop) / 2, last - first > (whole / 512).clamp(min=0)

    def _variation(self, values: Tensor) -> Variation:
        return Variation(values={self._index: values}, precision=self._precision)

    def _output(self, values: Tensor) -> Tensor:
        output = self._bench.replayer.result(self._variation(values), None).get(Slot("output", self._number))
        if output is None or output.shape != values.shape:
            raise Inapplicable
        return output

    def _gradient(self, values: Tensor, seed: Tensor) -> Tensor:
        found = self._bench.result(self._variation(values), seeds={self._number: seed})
        return found.get(Slot("gradient", self._index), torch.zeros_like(values))

    def _slope(self, values: Tensor) -> Tensor:
        return self._gradient(values, torch.ones_like(self._bench.seeds[self._number]))
