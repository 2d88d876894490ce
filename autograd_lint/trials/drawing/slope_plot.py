"""The slope that backward gives an elementwise Function, beside the slope that its forward has."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from autograd_lint.pictures import SlopePlot
from autograd_lint.trials.data.results import ResultKey
from autograd_lint.trials.data.values import is_ordinary
from autograd_lint.trials.drawing.heat_maps import finite_or_none
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.perturbations import value_range
from autograd_lint.trials.replaying.replayer import Variation

# The number is even, so that no point is at 0, where a kink or a step usually is.
_POINTS, _MOST_BATCHES = 160, 20
# An input of both signs is drawn at least this far out.
_REACH = 3.0


def slope_plot_of(baseline: Baseline) -> SlopePlot | None:
    """Return the plot for the first trained input, if the first output is an elementwise function of it."""
    index, number = baseline.trainable[0], min(baseline.grad_outputs)
    given, grad_output = baseline.inputs[index], baseline.grad_outputs[number]
    is_real = is_ordinary(given.original) and given.values.is_floating_point() and grad_output.is_floating_point()
    if not is_real or given.values.shape != grad_output.shape or given.values.numel() < 2:
        return None
    sweep = _Sweep(baseline, index, number)
    if not sweep.is_elementwise():
        return None
    low, high = value_range(given.values)
    if low < 0 < high and not baseline.case.on_accelerator:
        high = max(high, -low, _REACH)
        low = -high
    if not low < high:
        return None
    count = min(_POINTS, _MOST_BATCHES * given.values.numel())
    points = torch.linspace(low, high, count, dtype=torch.float64)
    step = (high - low) * (1e-5 if sweep.precision is torch.float64 else 1e-3)
    ahead, behind = (sweep.over(points + sign * step, sweep.output) for sign in (1, -1))
    slopes = {"forward's own slope": (ahead - behind) / (2 * step)}
    if reference := baseline.case.reference:
        slopes["the reference's slope"] = sweep.over(points, lambda values: sweep.slope(values, reference))
    slopes["backward's slope"] = sweep.over(points, sweep.slope)
    return SlopePlot(
        name=given.name,
        points=points.tolist(),
        output=finite_or_none(ahead),
        slopes={label: finite_or_none(values) for label, values in slopes.items()},
    )


class _Sweep:
    """Replays with chosen values in one input. Every other real input has its first element throughout."""

    def __init__(self, baseline: Baseline, index: int, number: int) -> None:
        self._baseline, self._index, self._number = baseline, index, number
        self._given = baseline.inputs[index].values
        self.precision = baseline.precise.dtype if baseline.precise else self._given.dtype
        self._others = {
            other: one.values.reshape(-1)[0].expand_as(one.values).clone()
            for other, one in enumerate(baseline.inputs)
            if is_ordinary(one.original) and one.values.is_floating_point() and one.values.numel()
        }

    def is_elementwise(self) -> bool:
        """Return whether reordering the input reorders the output in the same way, and nothing else changes it."""
        values = self._given.to(self.precision)
        output, first = self.output(values), values.reshape(-1)[:1]
        rolled = self.output(values.reshape(-1).roll(1).view(values.shape))
        alone = self.output(first.expand(values.numel()).reshape(values.shape))
        return torch.allclose(rolled, output.roll(1), atol=1e-6) and torch.allclose(alone, output[:1], atol=1e-6)

    def over(self, points: Tensor, measure: Callable[[Tensor], Tensor]) -> Tensor:
        parts, size = [], self._given.numel()
        for batch in points.split(size):
            values = batch.repeat(-(-size // len(batch)))[:size].view(self._given.shape)
            parts.append(measure(values.to(self._given.device, self.precision))[: len(batch)].cpu().double())
        return torch.cat(parts)

    def output(self, values: Tensor) -> Tensor:
        return self._baseline.replayer.result(self._variation(values), None)[ResultKey("output", self._number)].reshape(
            -1
        )

    def slope(self, values: Tensor, function: Callable[..., Any] | None = None) -> Tensor:
        ones = {self._number: torch.ones_like(self._baseline.grad_outputs[self._number])}
        found = self._baseline.result(self._variation(values, function), grad_outputs=ones)
        return found.get(ResultKey("gradient", self._index), torch.zeros_like(values)).reshape(-1)

    def _variation(self, values: Tensor, function: Callable[..., Any] | None = None) -> Variation:
        precision = self.precision if self._baseline.precise else None
        return Variation(values=self._others | {self._index: values}, precision=precision, function=function)
