"""What still holds where forward may have a kink: at a tie, and at zero. The search makes calls at such points."""

from contextlib import suppress

import torch
from torch import Tensor

from autograd_lint.trials.data.results import ResultKey, Results, is_finite
from autograd_lint.trials.data.values import epsilon, is_ordinary, on_host, signed_noise
from autograd_lint.trials.errors import Inconclusive, Raised
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import Variation

# Relative steps that are long enough for float32, and by what share of its terms a slope must be off.
_STEPS, _SIGNIFICANT = (4e-3, 1e-3), 0.1
# Ever shorter steps, down to below any epsilon that guards a division.
_LADDER = (1e-2, 1e-4, 1e-6, 1e-9, 1e-14, 1e-16)


def _real_values(baseline: Baseline, index: int) -> Tensor | None:
    given = baseline.inputs[index]
    return on_host(given.values).double() if is_ordinary(given.original) and not given.values.is_complex() else None


def _outputs(baseline: Baseline, index: int, values: Tensor) -> Results:
    precision = baseline.precise.dtype if baseline.precise else None
    variation = Variation(values={index: values.to(baseline.inputs[index].values.device)}, precision=precision)
    found = baseline.replayer.result(variation, None)
    return {slot: on_host(one).real.double() for slot, one in found.items() if slot.number in baseline.grad_outputs}


def has_bounded_slope(baseline: Baseline, slot: ResultKey) -> bool:
    """Return whether the outputs move in proportion to a step, where a gradient is not finite.

    Then a finite subgradient exists, as for a norm at zero. For a root at zero, or at a jump, none does.
    """
    if (at := _real_values(baseline, slot.number)) is None:
        return False
    direction = signed_noise(at.numel(), 0).view(at.shape) * ~on_host(baseline.plain[slot]).isfinite()
    with suppress(Raised, Inconclusive):
        start = _outputs(baseline, slot.number, at)

        def move(step: float) -> float:
            found = _outputs(baseline, slot.number, at + step * direction)
            return (
                sum(float((found[key] - start[key]).norm()) for key in start)
                if all(map(is_finite, found.values()))
                else 1e300
            )

        moves = [max(move(step), move(-step)) for step in _LADDER]
        pairs = zip(_LADDER, _LADDER[1:], moves, moves[1:], strict=False)
        shrinks = [short <= 3 * long * (less / more) for more, less, long, short in pairs if short]
        return bool(shrinks) and max(moves) < 1e300 and (shrinks[0] or shrinks[-1])
    return False


def has_ties(baseline: Baseline, index: int) -> bool:
    """Return whether a third or more of an input's elements repeat another, unless it is constant or a mask."""
    values = _real_values(baseline, index)
    return values is not None and 3 < 3 * len(values[values != 0].unique()) <= 2 * int(values.count_nonzero())


def wrong_along_ties(baseline: Baseline, index: int) -> Fault | None:
    """Move equal elements together. However a maximum shares its gradient among them, the sum must be right."""
    at, slot = _real_values(baseline, index), ResultKey("gradient", index)
    results = baseline.precise.result if baseline.precise else baseline.plain
    is_coarse = baseline.precise is None and baseline.rounding > epsilon(torch.float32)
    if at is None or slot not in results or is_coarse or any(one.is_complex() for one in results.values()):
        return None
    levels, places = at.unique(return_inverse=True)
    weights = {number: on_host(one).double() for number, one in baseline.grad_outputs.items()}

    def slope(shift: Tensor, step: float) -> float:
        ahead, behind = (_outputs(baseline, index, at + sign * step * shift) for sign in (1, -1))
        return sum(float(((ahead[key] - behind[key]) * weights[key.number]).sum()) for key in ahead) / (2 * step)

    gradient = on_host(results[slot]).double()
    summed = torch.zeros_like(levels).index_add(0, places.view(-1), gradient.reshape(-1))
    # Along the signs of the gradient nothing cancels.
    shift = (levels.abs() * summed.sign() * signed_noise(len(levels), 0).abs())[places]
    claimed, (coarse, fine) = float((gradient * shift).sum()), (slope(shift, step) for step in _STEPS)
    error, size = abs(claimed - fine), float((gradient * shift).norm())
    if not (error > _SIGNIFICANT * max(size, abs(claimed)) and abs(coarse - fine) < 0.01 * min(error, abs(fine))):
        return None
    text = (
        f"is wrong at a tie: when the equal elements move together, the derivative is {claimed:.4g} by backward, "
        f"but {fine:.4g} by finite differences"
    )
    return baseline.fault(
        "AGL601", slot, text, "give the gradient to one of the tied elements, or divide it among them"
    )
