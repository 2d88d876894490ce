"""Perturbations: other values for a case, near the given ones and within their range."""

from collections.abc import Iterable

import torch
from torch import Tensor

from autograd_lint.trials.case import Input
from autograd_lint.trials.data.results import GradOutputs, excerpt
from autograd_lint.trials.data.values import HUGE, converted, is_ordinary, is_packed, uniform


def _movable(inputs: list[Input], chosen: Iterable[int]) -> dict[int, Tensor]:
    """Return the values of the chosen inputs that can take others. A subclass that encodes its values may not."""
    ordinary = [index for index in chosen if is_ordinary(inputs[index].original) and inputs[index].values.numel()]
    return {index: inputs[index].values for index in ordinary if not is_packed(inputs[index].values.dtype)}


def _wide(values: Tensor) -> Tensor:
    if values.is_complex():
        return converted(values, torch.complex128)
    return converted(values, torch.float32 if values.dtype.itemsize < 4 else torch.float64)


def value_range(values: Tensor) -> tuple[float, float]:
    """Return the interval that a real input must not leave on an accelerator, where a kernel may index by its values.

    Equal values, as in a fresh weight or bias, say nothing of a range. They get one that keeps their sign.
    """
    usable = values.abs() < HUGE
    low, high = float(values.where(usable, torch.inf).min()), float(values.where(usable, -torch.inf).max())
    if low < high:
        return low, high
    middle = low if low == high else 0.0
    reach = abs(middle) / 2 or 0.5
    return middle - reach, middle + reach


def perturbed(values: Tensor, share: float, seed: int) -> Tensor:
    """Move each element by up to this share of itself, as rounding would. Zeros and masks stay."""
    wide = _wide(values)
    moved = wide * (1 + share * (2 * uniform(values.shape, seed, wide) - 1))
    return moved.where(wide.abs() < HUGE, wide)


def perturbed_inputs(inputs: list[Input], shares: dict[int, float], seed: int, *, confined: bool) -> dict[int, Tensor]:
    moved = {}
    for index, values in _movable(inputs, shares).items():
        moved[index] = perturbed(values, shares[index], 1000 * seed + index)
        if confined and not values.is_complex():
            moved[index] = moved[index].clamp(*value_range(values)).where(moved[index].abs() < HUGE, moved[index])
    return moved


def shrunk_inputs(inputs: list[Input], chosen: Iterable[int]) -> dict[int, Tensor]:
    """Move the inputs a quarter of the way to their mean, which keeps order, symmetry and the sums of rows."""
    moved = {}
    for index, values in _movable(inputs, chosen).items():
        wide = _wide(values)
        usable = wide.abs() < HUGE
        moved[index] = (0.75 * wide + 0.25 * wide[usable].mean()).where(usable, wide)
    return moved


def is_uniform(given: Input) -> bool:
    """Return whether an input's elements are nearly equal, and not because it is expanded."""
    values = _wide(excerpt(given.values))
    return 0 not in given.strides and bool(((values - values[0]).abs() <= 0.01 * values[0].abs()).all())


def spread_out(given: Input) -> Tensor:
    """Return distinct values, of the same sign, for a uniform input such as a fresh weight or bias."""
    values = _wide(given.values)
    return values - 0.5 * uniform(values.shape, 0, values) * (values if values.any() else -1)


def other_grad_outputs(grad_outputs: GradOutputs) -> dict[int, Tensor]:
    """Return grad_outputs of another sign and size, and in other proportions."""
    wide = {n: _wide(grad) for n, grad in grad_outputs.items()}
    return {n: (one * -(1.5 + uniform(one.shape, n, one))).to(grad_outputs[n].dtype) for n, one in wide.items()}
