"""Why a backward that differs from finite differences may still be what its author meant.

gradcheck is asked about one function and reports every difference. `--verify` meets every Function of a program
unasked, and must not cry wolf.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress

import torch
from torch import Tensor

from autograd_lint.numeric.comparison import Comparison, Outcome
from autograd_lint.numeric.differences import signed_noise

# Below this share of the gradient's size, a difference may be an approximation.
_SIGNIFICANT = 0.02
_HALVINGS = 24


def deliberate(wrong: list[Comparison], comparisons: list[Comparison]) -> str | None:
    """A reason that holds for the Function as a whole, whatever its inputs."""
    for one in wrong:
        if _is_identity(one):
            return f"forward returns `{one.name}` unchanged, so another gradient is taken as deliberate"
        others = [other for other in comparisons if other.index == one.index and other is not one]
        if all(other.is_flat for other in others) and (one.is_flat or _is_staircase(one)):
            shape = "is flat" if one.is_flat else "has steps"
            return f"forward {shape} in `{one.name}`, so its gradient is taken as a deliberate surrogate"
        if _uses_tangent_space(one):
            return "it keeps the gradient of a unit quaternion in the tangent space, as Lie group libraries do"
    return None


def _is_identity(one: Comparison) -> bool:
    differences = one.differences
    subject = differences.subject
    span, at = subject.parts[one.part][1], subject.point[one.index]
    if len(subject.base[span]) != len(at):
        return False
    # Off the real point too: at 1, a square is no identity.
    shift = 1e-3 * differences.direction(one.index, 0)
    pairs = (subject.base[span], at), (subject.values(one.index, shift)[span], at + shift)
    return all(torch.allclose(output, given, rtol=1e-6, atol=0) for output, given in pairs)


def _is_staircase(one: Comparison) -> bool:
    """A quantiser is not quite flat if it takes its scale from the data, or has stairs finer than the step."""
    subject = one.differences.subject
    span, at = subject.parts[one.part][1], subject.point[one.index]
    if len(subject.base[span]) != len(at):
        return False
    sloped = [slope for slope in one.elements.values() if slope.size > one.floor]
    mostly_flat = 2 * len(sloped) <= len(one.elements)
    few_levels = 4 * len(torch.unique(subject.base[span])) <= len(torch.unique(at))
    passed = one.claimed != 0
    straight_through = torch.allclose(one.claimed[passed], one.differences.incoming[span][passed])
    likely = bool(passed.any()) and (mostly_flat or few_levels or straight_through)
    return likely and any(_jumps(one, number) for number in range(3))


def _jumps(one: Comparison, number: int) -> bool:
    """Halve a long step, keeping the half that moves an output more. Without a jump, as in relu, the move vanishes."""
    differences = one.differences
    span, direction = differences.subject.parts[one.part][1], differences.direction(one.index, number)

    def output(length: float) -> Tensor:
        return differences.subject.values(one.index, length * direction)[span].nan_to_num(0, 0, 0)

    with suppress(Exception):  # The step may leave the function's domain.
        start, first, last, moves = 0.0, output(0), output(1), []
        for halving in range(1, _HALVINGS):
            middle = output(start + 0.5**halving)
            left, right = float((middle - first).abs().max()), float((last - middle).abs().max())
            start, first, last = (start, first, middle) if left >= right else (start + 0.5**halving, middle, last)
            moves.append(max(left, right))
        return moves[-1] > max(moves[-4] / 2, 100 * differences.precision * float(first.abs().max()))
    return False


def _uses_tangent_space(one: Comparison) -> bool:
    """A rotation has one degree of freedom less than its quaternion, so such a gradient has a spare last place."""
    subject = one.differences.subject
    form, output = subject.inputs[one.index].form, subject.outputs[one.part]
    if _holds_quaternions(form.view(subject.point[one.index])) and not form.view(one.claimed)[..., -1].any():
        return True
    if not _holds_quaternions(output.form.view(subject.base[output.span])):
        return False
    incoming = torch.zeros_like(subject.base)
    output.form.view(incoming[output.span])[..., -1] = 1
    return all(gradient is None or not gradient.any() for gradient in subject.gradients(incoming))


def _holds_quaternions(x: Tensor) -> bool:
    """In each row, perhaps beside a translation and a scale."""
    if x.is_complex() or x.dim() == 0 or not 4 <= x.shape[-1] <= 8:
        return False
    lengths = x.reshape(-1, x.shape[-1]).unfold(1, 4, 1).norm(dim=-1)
    return bool(((lengths - 1).abs() < 1e-4).all(0).any())


def circumstantial(one: Comparison) -> str | None:
    """A reason that lies in these inputs, or in the size of the difference."""
    at = one.differences.subject.point[one.index]
    scale = max(slope.size for slope in one.elements.values())
    large = [place for place in one.wrong if one.error_at(place) > _SIGNIFICANT * scale]
    if not large:
        share = one.error_at(one.wrong[0]) / scale
        return f"the gradient for `{one.name}` is off by only {share:.2%}, which may be an approximation"
    if at.any() and not at[large].any():
        return f"the gradient for `{one.name}` differs only where that is zero, which may be padding or a convention"
    for constraint, project in _constraints(one):
        if not _differs_within(one, project):
            return f"`{one.name}` {constraint}, and its gradient differs only for steps that break that"
    return None


def _constraints(one: Comparison) -> Iterator[tuple[str, Callable[[Tensor], Tensor]]]:
    """Properties that the input has, and a Function may rely on. Each comes with a map onto the steps that keep it."""
    subject = one.differences.subject
    x = subject.inputs[one.index].form.view(subject.point[one.index])

    def close(first: Tensor, second: Tensor | float) -> bool:
        return bool(((first - second).abs() <= 1e-4 * x.abs().max()).all())

    if x.dim() == 0 or x.shape[-1] < 2 or not x.any():
        return
    if x.dim() >= 2 and x.shape[-1] == x.shape[-2]:
        if close(x, x.mH):
            yield "is symmetric", lambda step: step + step.mH
        if close(x, -x.mH):
            yield "is skew-symmetric", lambda step: step - step.mH
        if close(x.norm(dim=-1), 1) and close(x @ x.mH, torch.eye(x.shape[-1], device="cpu")):
            yield "is orthogonal", lambda step: x @ (step - step.mH)
    if close(x.norm(dim=-1), 1):
        yield "has rows of unit length", lambda step: step - x * (step * x.conj()).real.sum(-1, keepdim=True)
    if close(x.sum(-1), 1):
        yield "has rows that sum to 1", lambda step: step - step.mean(-1, keepdim=True)


def _differs_within(one: Comparison, project: Callable[[Tensor], Tensor]) -> bool:
    differences = one.differences
    form, units = differences.subject.inputs[one.index].form, differences.units[one.index]
    for seed in range(3):
        step = project(form.view(signed_noise(len(units), seed + 100) * units.median()))
        direction = (torch.view_as_real(step.resolve_conj()) if step.is_complex() else step).reshape(-1)
        slope = differences.slopes(one.index, direction, one.elements[one.wrong[0]].step)[one.part]
        if one.judge(float(one.claimed @ direction), slope, _SIGNIFICANT * slope.size + one.floor) is Outcome.DIFFERS:
            return True
    return False
