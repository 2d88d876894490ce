"""Exemptions: reasons why a backward that differs from finite differences may still be what its author meant.

Each is earned by a measurement of what forward and backward do. gradcheck grants none of them.
"""

import math
import statistics
from contextlib import suppress

import torch
from torch import Tensor

from autograd_lint.trials.data.values import HUGE, signed_noise
from autograd_lint.trials.differences.comparison import RELATIVE, Comparison
from autograd_lint.trials.errors import Inconclusive, Raised

# Below this share of the gradient's size, a difference is slight: no surrogate or convention is that close.
SIGNIFICANT = 0.02
_HALVINGS = 24
# How many streams of random numbers an average is taken over, and how many standard errors make a bias.
_STREAMS, _BIAS = 24, 4.5


def deliberate(one: Comparison, comparisons: list[Comparison]) -> str | None:
    """Return a reason that lies in the Function, whatever its inputs, if there is one."""
    if one.entry:
        return None
    if _is_identity(one):
        if _is_rearranged(one):
            return None
        return f"forward returns `{one.name}` unchanged, so another gradient is taken as deliberate"
    taken = "so its gradient is taken as a deliberate surrogate"
    others = [other for other in comparisons if other.index == one.index and other is not one]
    if one.is_flat and all(other.is_flat for other in others):
        return f"forward is flat in `{one.name}`, {taken}"
    if not one.claimed.any():
        return None
    if _is_clamp(one):
        return f"forward clamps `{one.name}`, {taken}"
    if _is_staircase(one):
        return f"forward has steps in `{one.name}`, {taken}"
    if _is_clipped(one):
        return f"backward is right for a small incoming gradient and clips a large one, {taken}"
    if _is_rounded(one):
        return f"backward rounds the incoming gradient, {taken}"
    return None


def _elementwise(one: Comparison) -> tuple[Tensor, Tensor] | None:
    """Return the input and the output, if they have as many elements."""
    mapping = one.differences.mapping
    at, output = mapping.point[one.index], mapping.base[mapping.parts[one.part][1]]
    return (at, output) if len(at) == len(output) else None


def _output(one: Comparison, shift: Tensor) -> Tensor:
    mapping = one.differences.mapping
    return mapping.values(one.index, shift)[mapping.parts[one.part][1]]


def _is_identity(one: Comparison) -> bool:
    if (both := _elementwise(one)) is None or not torch.allclose(*both, rtol=1e-6, atol=0):
        return False
    # Off the real point too: at 1, a square is no identity.
    shift = 1e-3 * one.differences.direction(one.index, 0)
    with suppress(Raised):
        return torch.allclose(_output(one, shift), both[0] + shift, rtol=1e-6, atol=0)
    return False


def _is_rearranged(one: Comparison) -> bool:
    """Return whether backward only reorders grad_output. An identity may scale, clip or smooth it, but not that."""
    grad_output = one.differences.grad_output[one.differences.mapping.parts[one.part][1]]
    return torch.allclose(one.claimed.sort().values, grad_output.sort().values)


def _flat_places(one: Comparison) -> list[int]:
    return [place for place in one.wrong if one.elements[place].size <= one.floor]


def _is_clamp(one: Comparison) -> bool:
    """Return whether forward clamps. Unlike a mask, a clamp lets an element through once it is inside the bound."""
    if (both := _elementwise(one)) is None or _flat_places(one) != one.wrong:
        return False
    at, output = both
    beyond = (at - output).sign()
    inside = output - beyond * 1e-3 * one.differences.units[one.index].median()
    with suppress(Raised):
        follows = torch.allclose(_output(one, inside - at)[one.wrong], inside[one.wrong], rtol=1e-5, atol=0)
        return follows and bool(beyond[one.wrong].all()) and not _is_rectifier(one, at, output)
    return False


def _is_rectifier(one: Comparison, at: Tensor, output: Tensor) -> bool:
    """Return whether the only bound is zero. A relu is there to stop the gradient, so its backward lost the mask."""
    if one.differences.mapping.bounds[one.index] is not None or not torch.allclose(output, at.relu(), atol=0):
        return False
    return torch.allclose(_output(one, 1e6 - at), torch.full_like(at, 1e6))


def _is_staircase(one: Comparison) -> bool:
    """Return whether forward has steps. A quantiser that takes its scale from the data is not quite flat."""
    likely = bool(_flat_places(one))
    if both := _elementwise(one):
        grad_output = one.differences.grad_output[one.differences.mapping.parts[one.part][1]]
        passed = one.claimed != 0
        few_levels = 4 * len(torch.unique(both[1])) <= len(torch.unique(both[0]))
        likely = likely or few_levels or torch.allclose(one.claimed[passed], grad_output[passed])
    return likely and jumps(one)


def jumps(one: Comparison) -> bool:
    # A long step may leave the function's domain.
    return any(_jumps(one, length * one.differences.direction(one.index, n)) for n, length in enumerate((1, 1, 0.1)))


def _jumps(one: Comparison, direction: Tensor) -> bool:
    """Halve a long step, keeping the half that moves an output more. Without a jump, as in relu, the move vanishes."""

    def output(length: float) -> Tensor:
        return _output(one, length * direction).nan_to_num(0, 0, 0)

    with suppress(Raised, Inconclusive):
        start, first, last, moves = 0.0, output(0), output(1), []
        for halving in range(1, _HALVINGS):
            middle = output(start + 0.5**halving)
            left, right = float((middle - first).abs().max()), float((last - middle).abs().max())
            start, first, last = (start, first, middle) if left >= right else (start + 0.5**halving, middle, last)
            moves.append(max(left, right))
        return moves[-1] > max(moves[-4] / 2, 100 * one.differences.precision * float(first.abs().max()))
    return False


def _is_clipped(one: Comparison) -> bool:
    small = 2.0**-24
    with suppress(Raised):
        return one.fits(one.gradient_for(small * one.differences.grad_output_for(one.part)) / small)
    return False


def _is_rounded(one: Comparison) -> bool:
    """Return whether backward is nearly right, and yet is not linear in grad_output, as every formula is."""
    if one.error_at(one.wrong[0]) > 0.25 * float(one.claimed.abs().max()):
        return False
    grad_output = one.differences.grad_output_for(one.part)
    share = grad_output * (signed_noise(len(grad_output), 7).abs() - 1.25)
    with suppress(Raised):
        summed = one.gradient_for(share) + one.gradient_for(grad_output - share)
        return bool((summed - one.gradient_for(grad_output)).norm() > RELATIVE * summed.norm())
    return False


def share_of_error(one: Comparison) -> float:
    scale = max(slope.size for slope in one.elements.values())
    return one.error_at(one.wrong[0]) / scale if scale else float("inf")


def circumstantial(one: Comparison) -> str | None:
    """Return a reason that lies in these inputs, if there is one."""
    at = one.differences.mapping.point[one.index]
    scale = max(slope.size for slope in one.elements.values())
    large = [place for place in one.wrong if one.error_at(place) > SIGNIFICANT * scale]
    if not large:
        return None
    if len(at) >= 8 and at.unique().tolist() == [0, 1]:
        return f"`{one.name}` holds only 0 and 1, and its gradient may be meant as a surrogate for such events"
    if at.any() and not at[large].any():
        return f"the gradient for `{one.name}` differs only where that is zero, which may be padding or a convention"
    return None


def varies_with_backward_draws(one: Comparison) -> bool:
    """Return whether other random numbers in backward move the gradient by about as much as it is off."""
    differences, spread = one.differences, 0.0
    for stream in range(1, 5):
        redrawn = differences.mapping.with_streams(backward=stream).gradients(differences.grad_output_for(one.part))
        if (gradient := redrawn[one.index]) is not None:
            change = (gradient - one.claimed).where(differences.units[one.index] > 0, 0)
            spread = max(spread, float(change.abs().max()))
    return one.error_at(one.wrong[0]) <= 4 * spread


def is_right_on_average(one: Comparison) -> bool:
    """Return whether the gradient of a sampler is wrong for each stream of random numbers, but shows no bias.

    That is so for implicit reparameterisation. The loss is quadratic, since a linear one forgives a lost dropout mask.
    """
    differences, index = one.differences, one.index
    at, units = differences.mapping.point[index], differences.units[index]
    step, weights = differences.steps[0], differences.grad_output_for(one.part)
    with suppress(Raised, Inconclusive):
        for direction in (units * at.sign(), differences.direction(index, 0)):
            errors = []
            for stream in range(1, _STREAMS + 1):
                mapping = differences.mapping.with_streams(forward=stream)
                ahead, behind = (mapping.values(index, sign * step * direction) for sign in (1, -1))
                usable = (ahead.abs() < HUGE) & (behind.abs() < HUGE)
                grad_output = (weights.abs() * (ahead + behind) / 2).where(usable, 0)
                if (gradient := mapping.gradients(grad_output)[index]) is None:
                    return False
                errors.append(
                    float(gradient @ direction - grad_output @ (ahead - behind).where(usable, 0) / (2 * step))
                )
            if not all(map(math.isfinite, errors)):
                return False
            if abs(statistics.fmean(errors)) >= _BIAS * statistics.stdev(errors) / _STREAMS**0.5:
                return False
        return True
    return False
