"""Check an input that has a property, such as symmetry, along the steps that keep it."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from autograd_lint.trials.data.values import signed_noise
from autograd_lint.trials.differences.comparison import Agreement, Comparison
from autograd_lint.trials.differences.exemptions import SIGNIFICANT

Projection = Callable[[Tensor], Tensor]


def settle_within_properties(one: Comparison, step: float) -> bool:
    """Return whether the input has a property that a Function may rely on, and no step that keeps it shows a fault."""
    mapping = one.differences.mapping
    for text, project in properties_of(mapping.inputs[one.index].form.view(mapping.point[one.index])):
        if (agreement := _agreement(one, project, step)) is not Agreement.DIFFERS:
            one.outcome, one.within = agreement, text
            return True
    return False


def properties_of(x: Tensor) -> Iterator[tuple[str, Projection]]:
    """Yield each property that a tensor has, with a map from any step to one that keeps the property."""

    def close(first: Tensor, second: Tensor | float) -> bool:
        return bool(((first - second).abs() <= 1e-4 * x.abs().max()).all())

    if x.dim() == 0 or x.shape[-1] < 2 or not x.any():
        return
    if x.dim() >= 2 and x.shape[-1] == x.shape[-2]:
        if close(x, x.mH):
            yield "is symmetric", lambda step: step + step.mH
        if close(x, -x.mH):
            yield "is skew-symmetric", lambda step: step - step.mH
        if close(x.norm(dim=-1), 1) and close(x @ x.mH, torch.eye(x.shape[-1], device=x.device)):
            yield "is orthogonal", lambda step: x @ (step - step.mH)
        for half in (torch.tril, torch.triu):
            if torch.equal(half(x), x):
                yield "is triangular", half
    if close(x.norm(dim=-1), 1):
        yield "has rows of unit length", lambda step: step - x * (step * x.conj()).real.sum(-1, keepdim=True)
    if close(x.sum(-1), 1):
        yield "has rows that sum to 1", lambda step: step - step.mean(-1, keepdim=True)
    if not x.is_complex() and close(x.logsumexp(-1), 0):
        yield "has rows of log-probabilities", lambda step: step - (step * x.exp()).sum(-1, keepdim=True)


def _agreement(one: Comparison, project: Projection, step: float) -> Agreement:
    differences = one.differences
    form, units = differences.mapping.inputs[one.index].form, differences.units[one.index]
    agreement = Agreement.AGREES
    for seed in range(2):
        kept = project(form.view(signed_noise(len(units), seed + 100) * units.clamp(max=units.median())))
        direction = (torch.view_as_real(kept.resolve_conj()) if kept.is_complex() else kept).reshape(-1)
        slope = differences.slopes(one.index, direction, step)[one.part]
        claim = float(one.claimed @ direction)
        if one.judge(claim, slope, SIGNIFICANT * slope.size + one.floor) is Agreement.DIFFERS:
            return Agreement.DIFFERS
        if not slope.size or one.judge(claim, slope) is not Agreement.AGREES:
            agreement = Agreement.UNKNOWN
    return agreement
