"""Where in a gradient finite differences see the error, and which input would make up for it."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from autograd_lint.trials.differences.comparison import Agreement, Comparison
from autograd_lint.trials.differences.factors import named_arguments
from autograd_lint.trials.differences.regions import Region, find_region
from autograd_lint.trials.errors import Inconclusive, Raised


def wrong_region(wrong: Comparison) -> Region | None:
    """Return the region of a wrong gradient that holds all its error, if one does.

    One slope along a direction clears any number of elements, so the cost does not grow with the input.
    """
    differences = wrong.differences
    form = differences.mapping.inputs[wrong.index].form
    if form.dtype.is_complex:
        return None
    claimed, step = wrong.claimed, wrong.elements[wrong.wrong[0]].step

    def is_right(mask: Tensor) -> bool:
        direction = differences.direction(wrong.index, 0) * mask.flatten()
        slope = differences.slopes(wrong.index, direction, step)[wrong.part]
        return wrong.judge(float(claimed.where(mask.flatten(), 0) @ direction), slope) is Agreement.AGREES

    known = torch.zeros(form.size, dtype=torch.bool)
    known[wrong.wrong] = True
    with suppress(Raised, Inconclusive):
        return find_region(known.view(form.shape), is_right, arguments_at(wrong))
    return None


def arguments_at(comparison: Comparison) -> dict[str, Any]:
    """Return the call's numbers and tensors by name, with the values that they have at the point of a comparison."""
    mapping = comparison.differences.mapping
    moved = {one.name: one.form.view(at) for one, at in zip(mapping.inputs, mapping.point, strict=True)}
    return named_arguments(mapping.case) | moved


def scaled_by(comparison: Comparison, name: str, power: int) -> Tensor | None:
    """Return the gradient times a power of a real input, or None if their shapes do not fit."""
    form = comparison.differences.mapping.inputs[comparison.index].form
    factor = arguments_at(comparison)[name]
    pairs = zip(reversed(factor.shape), reversed(form.shape), strict=False)
    fits = factor.dim() <= len(form.shape) and all(own in (1, extent) for own, extent in pairs)
    if not fits or factor.is_complex() or form.dtype.is_complex:
        return None
    scaled: Tensor = form.view(comparison.claimed) * factor**power
    return scaled.reshape(-1)
