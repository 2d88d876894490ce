"""Finite differences, each with an estimate of its own error."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from autograd_lint.trials.case import dtype_name
from autograd_lint.trials.data.results import typical_size
from autograd_lint.trials.data.values import HUGE, signed_noise
from autograd_lint.trials.differences.vector_map import VectorMap
from autograd_lint.trials.errors import ForwardRaised, Inconclusive, TooCoarse, Uninformative

_SINGLE, _DOUBLE = torch.finfo(torch.float32).eps, torch.finfo(torch.float64).eps
# Relative steps, the likeliest first. No ratio is a power of two, lest rounding repeat itself from one to the next.
_STEPS = {_DOUBLE: (1e-6, 1e-4, 1e-2, 1e-8), _SINGLE: (3e-3, 2e-2, 4e-4, 9e-2)}
# The longest reach of a slope, in units: twice the longest step, along a direction's largest element.
_REACH = 0.5


@dataclass(frozen=True)
class Slope:
    """The derivative of one output, weighted by the incoming gradient, along one direction."""

    value: float
    # How far off it may be, from curvature, kinks and rounding. Infinite where the step left the domain.
    noise: float
    # The part of that which is rounding.
    rounding: float
    # Its typical magnitude, had no terms cancelled.
    size: float
    # A slope this small could be lost in rounding and leave no trace.
    blind: float
    step: float


_OUT_OF_DOMAIN = Slope(0.0, math.inf, 0.0, 0.0, 0.0, 0.0)


class Differences:
    """The slopes of forward and the gradients of backward at one point, each computed once."""

    def __init__(self, mapping: VectorMap, at_best: float = _DOUBLE, grad_output: Tensor | None = None) -> None:
        """Find the precision. `at_best` is the machine epsilon, if the function is known to compute more coarsely."""
        self.mapping = mapping
        self._usable = mapping.base.abs() < HUGE
        if not self._usable.any():
            raise Uninformative("no output is finite")
        self.all_finite = bool(mapping.base.isfinite().all())
        self._base = mapping.base.where(self._usable, 0)
        self.grad_output = (
            signed_noise(len(mapping.base), seed=0) if grad_output is None else grad_output
        ) * self._usable
        self.precision = max(at_best, self._find_precision(at_best))
        self.steps = _STEPS[self.precision]
        self.is_double = self.precision == _DOUBLE
        self._claims: dict[int, list[Tensor | None]] = {}
        self._slopes: dict[tuple[int, int, float], list[Slope]] = {}

    def _find_precision(self, at_best: float) -> float:
        mapping = self.mapping
        forms = [mapping.inputs[index].form for index in mapping.trainable] + [out.form for out in mapping.outputs]
        coarsest = max((form.dtype for form in forms), key=lambda dtype: torch.finfo(dtype).eps)
        if torch.finfo(coarsest).eps > _SINGLE:
            raise too_coarse(coarsest)
        margin = 100 * max(torch.finfo(coarsest).eps, at_best) * float(self._base.abs().max())
        if not torch.allclose(mapping.values().where(self._usable, 0), self._base, rtol=0, atol=margin):
            raise Inconclusive("two calls on the same inputs give different outputs")
        rounds = max(torch.finfo(coarsest).eps, at_best) > _DOUBLE or any(map(self._rounds_inside, mapping.trainable))
        return _SINGLE if rounds else _DOUBLE

    def _rounds_inside(self, index: int) -> bool:
        """Detect an inner `.float()`: the outputs all fit in float32, or a very short step does not move them."""
        base, direction = self.mapping.base, self.direction(index, 0)
        if not direction.any():
            return False
        try:
            far, near = (self.mapping.values(index, step * direction) for step in (1e-5, 1e-12))
            # Beside a constant, a step that is relative to a tiny input is lost whole.
            if torch.equal(far, base):
                far = self.mapping.values(index, 1e-4 * direction / direction.abs().max())
        except ForwardRaised:  # The step left the function's domain.
            return False
        moves = (far - base).abs() > _SINGLE * base.abs()
        fits = torch.equal(far[moves].float().double(), far[moves])
        return bool(moves.any()) and (fits or float((near == base)[moves].double().mean()) > 0.5)

    @cached_property
    def units(self) -> list[Tensor]:
        """For each element, the length that steps are relative to. It is 0 for one that must not move."""
        units = []
        for variable, at, bounds in zip(self.mapping.inputs, self.mapping.point, self.mapping.bounds, strict=True):
            unit = step_units(at, typical_size(at), bounds)
            units.append(unit if variable.given.original.layout is torch.strided else unit.where(at != 0, 0))
        return units

    def natural_slope(self, index: int, part: int) -> float:
        """Return an output's size over an input's, which is what a derivative is small in comparison with."""
        unit = float(self.units[index].max())
        return float(self._base[self.mapping.parts[part][1]].abs().max()) / unit if unit else 0.0

    def direction(self, index: int, number: int) -> Tensor:
        return signed_noise(len(self.units[index]), seed=1 + 16 * index + number).mul_(self.units[index])

    def grad_output_for(self, part: int) -> Tensor:
        span = self.mapping.parts[part][1]
        grad_output = torch.zeros_like(self.grad_output)
        grad_output[span] = self.grad_output[span]
        return grad_output

    def claimed(self, index: int, part: int) -> Tensor | None:
        """Return the gradient that backward gives an input, from one output."""
        if part not in self._claims:
            self._claims[part] = self.mapping.gradients(self.grad_output_for(part))
        return self._claims[part][index]

    def rough(self, index: int, direction: Tensor, step: float) -> Tensor:
        """Return each output's derivative along a direction, with no estimate of the error."""
        ahead, behind = (self.mapping.values(index, sign * step * direction) for sign in (1, -1))
        return ((ahead - behind) / (2 * step)).where(self._usable, 0)

    def along(self, index: int, number: int, step: float) -> list[Slope]:
        """Return each output's slope along one of the random directions."""
        key = index, -1 - number, step
        if key not in self._slopes:
            self._slopes[key] = self.slopes(index, self.direction(index, number), step)
        return self._slopes[key]

    def at(self, index: int, place: int, step: float) -> list[Slope]:
        """Return each output's slope for one element of an input."""
        key = index, place, step
        if key not in self._slopes:
            unit = float(self.units[index][place])
            self._slopes[key] = self.slopes(index, one_hot(self.units[index], place), step, unit)
        return self._slopes[key]

    def slopes(self, index: int, direction: Tensor, step: float, unit: float = 1.0) -> list[Slope]:
        try:
            derivative, error = self.derivative(index, direction, step * unit)
        except ForwardRaised:  # The step left the function's domain.
            return [_OUT_OF_DOMAIN] * len(self.mapping.parts)
        rounding = self._base.abs() * (self.precision / (step * unit))
        rounded = (rounding + derivative.abs() * (self.precision / step)) * (derivative != 0)
        error += rounded
        for terms in (derivative, error, rounded):
            terms *= self.grad_output
        slopes = []
        for _, span in self.mapping.parts:
            # The weights have random signs, so errors add up as squares.
            value, noise, size = (
                float(x) for x in (derivative[span].sum(), error[span].norm(), derivative[span].norm())
            )
            slope = Slope(value, noise, float(rounded[span].norm()), size, 2 * float(rounding[span].max()), step)
            slopes.append(slope if math.isfinite(value + noise + size) else _OUT_OF_DOMAIN)
        return slopes

    def derivative(self, index: int, direction: Tensor, step: float) -> tuple[Tensor, Tensor]:
        """Return each output's derivative from five points, and a bound on its error.

        The third difference measures curvature and the fourth a kink at the centre. No kink or jump within reach
        leaves both at zero.
        """
        near, back, far, far_back = (
            (self.mapping.values(index, multiple * step * direction) - self._base).where(self._usable, 0)
            for multiple in (1, -1, 2, -2)
        )
        narrow, wide = (near - back) / (2 * step), (far - far_back) / (4 * step)
        kink = (4 * (near + back) - (far + far_back)) / (2 * step)
        return (4 * narrow - wide) / 3, (narrow - wide).abs() + kink.abs()

    @cached_property
    def nudged(self) -> "Differences | None":
        """The differences a few percent away, where no values are tied.

        None if that is outside the function's domain.
        """
        point = []
        for index, at in enumerate(self.mapping.point):
            scale = at.where(self.units[index] > 0, 0) if at.any() else self.units[index]
            point.append(at + 0.1 * scale * (signed_noise(len(at), seed=15 + 16 * index).abs() - 2.5))
        try:
            return Differences(self.mapping.moved(point), self.precision)
        except (ForwardRaised, Inconclusive):  # Any way of refusing these inputs will do.
            return None


def step_units(values: Tensor, typical: float, bounds: tuple[float, float] | None) -> Tensor:
    """Return, for each element, the length that steps are relative to. It is 0 for a mask, and on a bound."""
    units = values.abs().clamp(min=typical or 1.0)
    if bounds is not None:
        units = units.minimum((values - bounds[0]).minimum(bounds[1] - values) / _REACH)
    return units.where(values.abs() < HUGE, 0)


def too_coarse(dtype: torch.dtype) -> TooCoarse:
    return TooCoarse(f"it computes in {dtype_name(dtype)}, which is too coarse for finite differences")


def one_hot(like: Tensor, place: int) -> Tensor:
    result = torch.zeros_like(like)
    result[place] = 1
    return result
