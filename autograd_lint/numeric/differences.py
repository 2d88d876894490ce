"""Finite differences that know their own error."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from autograd_lint.numeric.subject import Subject
from autograd_lint.numeric.values import Unchecked, Uninformative

_SINGLE, _DOUBLE = torch.finfo(torch.float32).eps, torch.finfo(torch.float64).eps
# Relative steps, the likeliest first. No ratio is a power of two, lest rounding repeat itself from one to the next.
_STEPS = {_DOUBLE: (1e-6, 1e-4, 1e-2, 1e-8), _SINGLE: (3e-3, 2e-2, 4e-4, 9e-2)}
# Beyond this a value is a mask, such as finfo.min, and not a number to differentiate.
_HUGE = 1e30


def signed_noise(length: int, seed: int) -> Tensor:
    """Random values that stay clear of 0 and of 1, from a generator of our own."""
    uniform = torch.rand(length, dtype=torch.float64, device="cpu", generator=torch.Generator().manual_seed(seed))
    uniform = 2 * uniform - 1
    return uniform + torch.full_like(uniform, 1.25).copysign(uniform)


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
    """Both sides of the comparison at one point, each worked out once."""

    def __init__(self, subject: Subject, at_best: float = _DOUBLE) -> None:
        """`at_best` is the machine epsilon, where the caller knows that the function computes more coarsely."""
        self.subject = subject
        self._usable = subject.base.abs() < _HUGE
        if not self._usable.any():
            raise Uninformative("no output is finite")
        self.all_finite = bool(subject.base.isfinite().all())
        self._base = subject.base.where(self._usable, 0)
        self.incoming = signed_noise(len(subject.base), seed=0) * self._usable
        self.precision = max(at_best, self._find_precision())
        self.steps = _STEPS[self.precision]
        self._claims: dict[int, list[Tensor | None]] = {}
        self._slopes: dict[tuple[int, int, float], list[Slope]] = {}

    def _find_precision(self) -> float:
        subject = self.subject
        forms = [subject.inputs[index].form for index in subject.trainable] + [out.form for out in subject.outputs]
        coarsest = max((form.dtype for form in forms), key=lambda dtype: torch.finfo(dtype).eps)
        if torch.finfo(coarsest).eps > _SINGLE:
            raise Unchecked(f"it computes in {coarsest}, which is too coarse for finite differences")
        margin = 100 * torch.finfo(coarsest).eps * float(self._base.abs().max())
        if not torch.allclose(subject.values().where(self._usable, 0), self._base, rtol=0, atol=margin):
            raise Unchecked("two calls on the same inputs give different outputs")
        rounds = torch.finfo(coarsest).eps > _DOUBLE or any(map(self._rounds_inside, subject.trainable))
        return _SINGLE if rounds else _DOUBLE

    def _rounds_inside(self, index: int) -> bool:
        """An inner `.float()` shows in outputs that all fit in float32, or that a very short step does not move."""
        base, direction = self.subject.base, self.direction(index, 0)
        if not direction.any():
            return False
        try:
            far, near = (self.subject.values(index, step * direction) for step in (1e-5, 1e-12))
            # Beside a constant, a step that is relative to a tiny input is lost whole.
            if torch.equal(far, base):
                far = self.subject.values(index, 1e-4 * direction / direction.abs().max())
        except Unchecked:
            raise
        except Exception:  # The step left the function's domain.
            return False
        moves = (far - base).abs() > _SINGLE * base.abs()
        fits = torch.equal(far[moves].float().double(), far[moves])
        return bool(moves.any()) and (fits or float((near == base)[moves].double().mean()) > 0.5)

    @cached_property
    def units(self) -> list[Tensor]:
        """For each element, the length that steps are relative to. It is 0 for one that must not move."""
        units = []
        for given, at in zip(self.subject.inputs, self.subject.point, strict=True):
            movable = at.abs() < _HUGE
            if given.original.layout is not torch.strided:
                movable &= at != 0
            sample = at[:: 1 + len(at) // 4096].abs()
            sample = sample[(sample > 0) & (sample < _HUGE)]
            units.append(at.abs().clamp(min=float(sample.median()) if len(sample) else 1.0).where(movable, 0))
        return units

    def natural_slope(self, index: int, part: int) -> float:
        """An output's size over an input's: what a derivative is small in comparison with."""
        unit = float(self.units[index].max())
        return float(self._base[self.subject.parts[part][1]].abs().max()) / unit if unit else 0.0

    def direction(self, index: int, number: int) -> Tensor:
        return self.units[index] * signed_noise(len(self.units[index]), seed=1 + 16 * index + number)

    def incoming_for(self, part: int) -> Tensor:
        span = self.subject.parts[part][1]
        incoming = torch.zeros_like(self.incoming)
        incoming[span] = self.incoming[span]
        return incoming

    def claimed(self, index: int, part: int) -> Tensor | None:
        """The gradient that backward gives an input, from one output."""
        if part not in self._claims:
            self._claims[part] = self.subject.gradients(self.incoming_for(part))
        return self._claims[part][index]

    def rough(self, index: int, direction: Tensor, step: float) -> Tensor:
        """Each output's derivative along a direction, with no estimate of the error."""
        ahead, behind = (self.subject.values(index, sign * step * direction) for sign in (1, -1))
        return ((ahead - behind) / (2 * step)).where(self._usable, 0)

    def along(self, index: int, number: int, step: float) -> list[Slope]:
        """Along one of the random directions, for each output."""
        key = index, -1 - number, step
        if key not in self._slopes:
            self._slopes[key] = self.slopes(index, self.direction(index, number), step)
        return self._slopes[key]

    def at(self, index: int, place: int, step: float) -> list[Slope]:
        """For one element of an input, for each output."""
        key = index, place, step
        if key not in self._slopes:
            unit = float(self.units[index][place])
            self._slopes[key] = self.slopes(index, one_hot(self.units[index], place), step, unit)
        return self._slopes[key]

    def slopes(self, index: int, direction: Tensor, step: float, unit: float = 1.0) -> list[Slope]:
        try:
            derivative, error = self.derivative(index, direction, step * unit)
        except Unchecked:
            raise
        except Exception:  # The step left the function's domain.
            return [_OUT_OF_DOMAIN] * len(self.subject.parts)
        rounding = self._base.abs() * (self.precision / (step * unit))
        rounded = (rounding + derivative.abs() * (self.precision / step)) * (derivative != 0)
        error += rounded
        for terms in (derivative, error, rounded):
            terms *= self.incoming
        slopes = []
        for _, span in self.subject.parts:
            # The weights have random signs, so errors add up as squares.
            value, noise, size = (
                float(x) for x in (derivative[span].sum(), error[span].norm(), derivative[span].norm())
            )
            slope = Slope(value, noise, float(rounded[span].norm()), size, 2 * float(rounding[span].max()), step)
            slopes.append(slope if math.isfinite(value + noise + size) else _OUT_OF_DOMAIN)
        return slopes

    def derivative(self, index: int, direction: Tensor, step: float) -> tuple[Tensor, Tensor]:
        """Each output's derivative from five points, and a bound on its error.

        The third difference measures curvature and the fourth a kink at the centre. No kink or jump within reach
        leaves both at zero.
        """
        near, back, far, far_back = (
            (self.subject.values(index, multiple * step * direction) - self._base).where(self._usable, 0)
            for multiple in (1, -1, 2, -2)
        )
        narrow, wide = (near - back) / (2 * step), (far - far_back) / (4 * step)
        kink = (4 * (near + back) - (far + far_back)) / (2 * step)
        return (4 * narrow - wide) / 3, (narrow - wide).abs() + kink.abs()

    @cached_property
    def nudged(self) -> "Differences | None":
        """The same, a few percent away, where no values are tied. None if that is outside the function's domain."""
        point = []
        for index, at in enumerate(self.subject.point):
            scale = at.where(self.units[index] > 0, 0) if at.any() else self.units[index]
            point.append(at + 0.1 * scale * (signed_noise(len(at), seed=15 + 16 * index).abs() - 2.5))
        try:
            return Differences(self.subject.moved(point), self.precision)
        except Exception:  # Any way of refusing these inputs will do.
            return None


def one_hot(like: Tensor, place: int) -> Tensor:
    result = torch.zeros_like(like)
    result[place] = 1
    return result
