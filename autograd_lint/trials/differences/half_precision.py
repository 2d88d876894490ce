"""Find a gradient with the wrong sign or a large wrong factor in a call that computes only in half precision.

Long steps along the signs of the gradient stand far above the rounding. They cannot show that a gradient is right.
"""

from collections.abc import Collection
from contextlib import suppress

import torch
from torch import Tensor

from autograd_lint.trials.case import dtype_name
from autograd_lint.trials.data.results import ResultKey, distance, norm, typical_size
from autograd_lint.trials.data.values import HUGE, epsilon, is_ordinary, is_packed, same_values
from autograd_lint.trials.errors import Inconclusive, Raised
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import PLAIN, Variation

# Relative to a typical element. The slopes over both must agree within this share, as must the rounding allow.
_STEPS, _AGREEMENT = (0.04, 0.1), 0.08
# A forward is taken for smooth if its changes over the two steps are proportional within this share.
_SMOOTH = 0.2
_LEAST_FACTOR, _SMALL_GRADIENT = 1.35, 2**-5


def find_gross_errors(baseline: Baseline, inputs: Collection[int]) -> Fault | None:
    """Return a fault for each of these inputs whose gradient is far off. A surrogate's is left alone."""
    faults = []
    for number in baseline.grad_outputs if not baseline.warmup.backward_draws else ():
        with suppress(Raised, Inconclusive):
            faults += _faults_from_output(baseline, number, inputs)
    return joined(faults)


def _faults_from_output(baseline: Baseline, number: int, inputs: Collection[int]) -> list[Fault]:
    weights = {n: one if n == number else torch.zeros_like(one) for n, one in baseline.grad_outputs.items()}
    gradients = baseline.result(PLAIN, grad_outputs=weights)
    small = baseline.result(PLAIN, grad_outputs={n: one * _SMALL_GRADIENT for n, one in weights.items()})
    output, faults = baseline.plain[ResultKey("output", number)], []
    for index in inputs:
        given, key = baseline.inputs[index], ResultKey("gradient", index)
        if key not in gradients.keys() & small.keys() or output.is_complex() or given.values.is_complex():
            continue
        # The identity's gradient is changed on purpose, and so is one that is clipped.
        is_identity = output.shape == given.values.shape and same_values(output.float(), given.values.float())
        is_linear = distance(small[key].float() / _SMALL_GRADIENT, gradients[key]) <= _AGREEMENT * norm(gradients[key])
        if is_identity or not is_linear or not is_ordinary(given.original) or is_packed(given.values.dtype):
            continue
        ratio = _slope_ratio(baseline, index, number, gradients[key].float())
        if ratio is not None and not 1 / _LEAST_FACTOR < ratio < _LEAST_FACTOR:
            text = (
                f"is wrong: along it, the slope by backward is about {ratio:.2g} times that by finite differences, "
                f"which rounding to {dtype_name(baseline.coarsest)} does not explain"
            )
            faults.append(baseline.fault("AGL601", key, text, "look for a wrong sign, factor or term"))
    return faults


def _slope_ratio(baseline: Baseline, index: int, number: int, gradient: Tensor) -> float | None:
    """Return backward's slope over forward's, or None unless two steps give the same clear answer."""
    values, key = baseline.inputs[index].values, ResultKey("output", number)
    at, weights = values.float(), baseline.grad_outputs[number].float()
    # Zeros may be padding or lie on a kink, and huge values are masks.
    movable = (at != 0) & (at.abs() < HUGE)
    if not movable.any():
        return None
    low, high = at[movable].min(), at[movable].max()
    direction = gradient.nan_to_num().sign() * at.abs().clamp(max=typical_size(values))
    rounding = epsilon(baseline.coarsest) / 2 * norm(weights * baseline.plain[key].float().where(weights != 0, 0))
    ratios, changes = [], []
    for step in _STEPS:
        points = [
            (at + sign * step * direction).clamp(low, high).where(movable, at).to(values.dtype) for sign in (1, -1)
        ]
        ahead, behind = (baseline.replayer.result(Variation(values={index: point}), None)[key] for point in points)
        if ahead.shape != weights.shape or behind.shape != weights.shape:
            return None
        changes.append((ahead.float() - behind.float()).where(weights != 0, 0) / step)
        measured = float((weights * changes[-1]).sum()) * step
        claimed = float((gradient * (points[0].float() - points[1].float())).where(movable, 0).sum())
        if not rounding < _AGREEMENT * abs(measured):
            return None
        ratios.append(claimed / measured)
    is_smooth = distance(*changes) <= _SMOOTH * norm(changes[1])
    return ratios[1] if is_smooth and abs(ratios[0] - ratios[1]) <= _AGREEMENT * abs(ratios[1]) else None
