"""Check a gradient along whole directions, on its own device and with a few replays.

This is for calls that are too large, or too coarse, for single elements. Only scalars come back to the host.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lint.trials.data.results import ResultKey, pieces, typical_size
from autograd_lint.trials.data.values import converted, copied, plain, signed_noise, widened
from autograd_lint.trials.differences.slopes import step_units, too_coarse
from autograd_lint.trials.errors import ForwardRaised, Inconclusive, Uninformative, is_out_of_memory
from autograd_lint.trials.replaying.baseline import Baseline, are_related
from autograd_lint.trials.replaying.perturbations import value_range
from autograd_lint.trials.replaying.replayer import Variation

# Relative steps: for a forward in float64, in float32, and with products in TF32.
_DOUBLE_STEP, _SINGLE_STEP, _TF32_STEP = 1e-7, 2e-3, 1.2e-2
# A difference counts from this many times the noise, and a slope is measured up to this share of noise.
_MARGIN, _SHARP = 4, 0.1
# A slope below this share of the output itself is what is left of terms that cancel.
_CANCELLED = 1e-6


class Direction(Enum):
    """The directions along which an input is moved."""

    RANDOM = auto()
    # It leaves zeros where they are, since they may be padding or lie on a kink.
    RANDOM_WITHOUT_ZEROS = auto()
    # Along the signs of the gradient nothing cancels, so a wrong factor stands far above the noise.
    UPHILL = auto()


class Discrepancy(NamedTuple):
    """The derivative along one direction, by backward and by finite differences."""

    # By how much the two differ beyond the noise, as a share of the derivative's typical size.
    share: float
    claimed: float
    measured: float


class _Measured(NamedTuple):
    value: float
    noise: float
    # The slope's typical magnitude had no terms cancelled, and the same of the weighted output itself.
    size: float
    scale: float


class DirectionalCheck:
    """Measures directional derivatives of forward, in the most precise dtype that it accepts."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline = baseline
        self._precision = _widest_precision(baseline)
        self._steps = [_SINGLE_STEP]
        if self._precision is torch.float64:
            self._steps.insert(0, _DOUBLE_STEP)
        elif baseline.uses_tf32:
            self._steps = [_TF32_STEP]
        self._measured: dict[tuple[int, Direction, float], dict[int, _Measured]] = {}

    def compare(self, index: int, direction: Direction, number: int, gradient: Tensor | None) -> Discrepancy | None:
        """Compare the gradient that output `number` gives an input. Return None if no step gives a clear slope."""
        claimed = 0.0
        if gradient is not None:
            pairs = zip(self._direction(index, direction), pieces(gradient), strict=True)
            claimed = sum(float((part.to(shift) * shift).where(shift != 0, 0).sum()) for (_, shift), (part,) in pairs)
        for step in self._steps:
            if (slope := self._slopes(index, direction, step).get(number)) is None:
                continue
            if max(slope.size, slope.noise, abs(claimed) / 10) <= _CANCELLED * slope.scale and slope.size:
                return Discrepancy(0.0, claimed, slope.value)
            if slope.noise <= _SHARP * slope.size or not slope.noise:
                excess = abs(claimed - slope.value) - _MARGIN * slope.noise
                size = max(slope.size, abs(slope.value))
                share = 0.0 if excess <= 0 else excess / size if size and math.isfinite(excess) else math.inf
                return Discrepancy(share, claimed, slope.value)
        return None

    def _direction(self, index: int, direction: Direction) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the input and the direction piece by piece, so that the whole direction is never in memory."""
        values = self._baseline.inputs[index].values
        typical = typical_size(values)
        bounds = value_range(values) if self._baseline.case.on_accelerator and not values.is_complex() else None
        noise = None
        for at, gradient in pieces(values, self._baseline.plain.get(ResultKey("gradient", index), values)):
            at = converted(at, self._precision)
            if noise is None:
                noise = signed_noise(len(at), 1 + 16 * index + direction.value, at)
            shift = step_units(at, typical, bounds).mul_(noise[: len(at)])
            if direction is not Direction.RANDOM:
                shift = shift.where(at != 0, 0)
            yield at, shift.copysign(gradient.nan_to_num().to(shift)) if direction is Direction.UPHILL else shift

    def _shifted(self, index: int, direction: Direction, step: float) -> Tensor:
        values = self._baseline.inputs[index].values
        moved = values.new_empty(values.shape, dtype=widened(values.dtype, self._precision))
        flat, start = (torch.view_as_real(moved) if moved.is_complex() else moved).view(-1), 0
        for at, shift in self._direction(index, direction):
            flat[start : start + len(at)] = torch.add(at, shift, alpha=step).to(flat.dtype)
            start += len(at)
        return moved

    @contextmanager
    def _outputs(self, index: int, direction: Direction, step: float) -> Iterator[dict[int, Tensor]]:
        """Run forward a step away. Its outputs are not copied, so they may be read only inside the block."""
        baseline, variation = self._baseline, Variation(precision=self._precision)
        with baseline.replayer.replay() as replay:
            values = {index: self._shifted(index, direction, step)} if step else {}
            copies = replay.copies(replace(variation, values=values))
            del values
            outputs = replay.forward(variation, copies).outputs
            if any(n >= len(outputs) or outputs[n].shape != grad.shape for n, grad in baseline.grad_outputs.items()):
                raise Uninformative("the shape of an output changes when the inputs move a little")
            yield {number: plain(outputs[number]) for number in baseline.grad_outputs}

    def _slopes(self, index: int, direction: Direction, step: float) -> dict[int, _Measured]:
        """Return the slope of each output that has one: a step may leave the function's domain."""
        if (key := (index, direction, step)) not in self._measured:
            self._measured[key] = {}
            with suppress(ForwardRaised):
                self._measured[key] = self._measure(index, direction, step)
        return self._measured[key]

    def _measure(self, index: int, direction: Direction, step: float) -> dict[int, _Measured]:
        """Take a central difference. The second difference bounds what kinks, curvature and rounding add to it."""
        grad_outputs, first = self._baseline.grad_outputs, {}
        with self._outputs(index, direction, step) as ahead:
            kept = {number: copied(ahead.pop(number)) for number in grad_outputs}
        with self._outputs(index, direction, -step) as behind:
            for number, grad in grad_outputs.items():
                first[number] = _weighted(grad, kept[number], behind[number], -1)
                # Their mean takes the place of the first, so that only one large output is ever kept.
                kept[number].add_(behind.pop(number)).mul_(0.5)
        measured = {}
        with self._outputs(index, direction, 0) as base:
            for number, grad in grad_outputs.items():
                (total, size), (_, noise) = first[number], _weighted(grad, kept[number], base[number], -1)
                _, scale = _weighted(grad, base[number], base[number], 0)
                slope = _Measured(total / (2 * step), noise / step, size / (2 * step), scale)
                if all(map(math.isfinite, slope)):
                    measured[number] = slope
        return measured


def _weighted(weights: Tensor, first: Tensor, second: Tensor, factor: float) -> tuple[float, float]:
    """Return the sum and the norm of `weights * (first + factor * second)`. Masked outputs have no weight."""
    total = length = 0.0
    for weight, one, other in pieces(weights, first, second):
        terms = (weight * torch.add(one, other, alpha=factor)).where(weight != 0, 0)
        total, length = total + float(terms.sum()), math.hypot(length, float(terms.norm()))
    return total, length


def _widest_precision(baseline: Baseline) -> torch.dtype:
    for precision in (torch.float64, torch.float32):
        try:
            outputs = baseline.replayer.result(Variation(precision=precision), None)
        except (ForwardRaised, Inconclusive):
            continue
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            continue
        # A native kernel that never asks for the dtype misreads wider copies. Random numbers differ between dtypes.
        is_own = widened(baseline.coarsest, precision) == baseline.coarsest
        if (
            is_own
            or precision is torch.float32
            or (not baseline.warmup.forward_draws and are_related(outputs, baseline.plain))
        ):
            return precision
    raise too_coarse(baseline.coarsest)
