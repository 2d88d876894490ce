"""Where forward only steps up, a surrogate gradient must have a positive net slope across the step."""

from contextlib import suppress

import torch
from torch import Tensor

from autograd_lint.trials.data.results import ResultKey, distance, norm, tolerance
from autograd_lint.trials.data.values import is_ordinary, is_packed
from autograd_lint.trials.errors import Inapplicable, Inconclusive, Raised
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.perturbations import value_range
from autograd_lint.trials.replaying.replayer import Variation

_HALVINGS = 20
# A net slope below this share of the slope's magnitude is zero, as far as the step's place is known.
_ZERO = 0.01
# The slope is taken on both sides of a step, at these shares of the input's range. The nearest comes first.
_DISTANCES = (0.002, 0.01, 0.04, 0.15)
_ADVICE = (
    "give the surrogate a positive slope around the threshold, as the derivative of a sigmoid has; "
    "negative side lobes are fine"
)


def try_direction(baseline: Baseline) -> Fault | None:
    """Check each input that forward maps, element by element, to a step function whose surrogate is ever negative."""
    faults = []
    for index in baseline.trainable:
        given, slot = baseline.inputs[index], ResultKey("gradient", index)
        is_real = given.values.is_floating_point() and not is_packed(given.values.dtype)
        if (
            is_real
            and is_ordinary(given.original)
            and slot in baseline.plain
            and not baseline.is_reported(slot, "AGL601")
        ):
            for number, grad in baseline.grad_outputs.items():
                if grad.shape == given.values.shape and grad.is_floating_point() and grad.device == given.values.device:
                    with suppress(Raised, Inconclusive, Inapplicable):  # Our values may be outside its domain.
                        faults.append(_Steps(baseline, index, number).check())
    if not faults:
        raise Inapplicable
    return joined(faults)


class _Steps:
    """One output as an elementwise function of one input."""

    def __init__(self, baseline: Baseline, index: int, number: int) -> None:
        self._baseline, self._index, self._number = baseline, index, number
        self._given = baseline.inputs[index].values
        precise = baseline.precise if self._given.dtype.itemsize < 4 else None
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
        name = self._baseline.inputs[self._index].name
        text = f"points the wrong way: forward only steps up as `{name}` grows, but its net slope across the step is"
        sign = "negative" if float(net[rises].sum()) < -_ZERO * float(size[rises].sum()) else "zero"
        return self._baseline.fault("AGL613", ResultKey("gradient", self._index), f"{text} {sign}", _ADVICE)

    def _require_negative_surrogate(self) -> None:
        baseline, slot = self._baseline, ResultKey("gradient", self._index)
        grad = baseline.grad_outputs[self._number]
        gradient = baseline.plain[slot] if len(baseline.grad_outputs) == 1 else self._gradient(self._given, grad)
        if not (gradient * grad < 0).any():
            raise Inapplicable
        # Rounding to half precision makes steps of the identity, whose gradient may be reversed on purpose.
        if torch.equal(baseline.plain[ResultKey("output", self._number)].float(), self._given.float()):
            raise Inapplicable
        values = self._given.to(self._precision or self._given.dtype)
        moves = self._output(values * (1 - 2**-14)) != self._output(values)
        if 4 * int(moves.sum()) > moves.numel():
            raise Inapplicable
        # Only for an elementwise backward is the gradient of a sum each element's own slope.
        if distance(self._slope(self._given) * grad, gradient) > 4 * tolerance(baseline.coarsest) * norm(gradient):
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
        output = self._baseline.replayer.result(self._variation(values), None).get(ResultKey("output", self._number))
        if output is None or output.shape != values.shape:
            raise Inapplicable
        return output

    def _gradient(self, values: Tensor, grad: Tensor) -> Tensor:
        found = self._baseline.result(self._variation(values), grad_outputs={self._number: grad})
        return found.get(ResultKey("gradient", self._index), torch.zeros_like(values))

    def _slope(self, values: Tensor) -> Tensor:
        return self._gradient(values, torch.ones_like(self._baseline.grad_outputs[self._number]))
