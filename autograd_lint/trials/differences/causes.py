"""Say why a gradient is wrong. A cause is named only if undoing it would make the gradient right."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

import torch
from torch import Tensor

from autograd_lint.trials.differences.comparison import RELATIVE, Agreement, Comparison, Entry, compare
from autograd_lint.trials.differences.factors import factor_note
from autograd_lint.trials.differences.localization import arguments_at, scaled_by, wrong_region
from autograd_lint.trials.differences.slopes import Differences, one_hot
from autograd_lint.trials.differences.vector_map import vector
from autograd_lint.trials.errors import BackwardRaised, Inconclusive, Raised

_CANDIDATES_FOR_WORST = 3


class Mistake(Enum):
    """What is wrong with a gradient."""

    MISSING = auto()
    SWAPPED = auto()
    UNSCALED = auto()
    SIGN = auto()
    FACTOR = auto()
    TRANSPOSED = auto()
    CONJUGATE = auto()
    # None of the above.
    VALUE = auto()


@dataclass(frozen=True)
class Cause:
    """Why a gradient is wrong, and what to do about it."""

    kind: Mistake
    text: str
    help: str
    # The name of the input whose gradient this one is swapped with.
    partner: str | None = None
    # The element of the gradient that `text` names, if it names one.
    place: int | None = None
    # Whether `text` names a region or a missing factor.
    has_clue: bool = False


Repair = Callable[[Comparison], Tensor | None]


def explain(wrong: Comparison, nearby: Comparison | None) -> Cause:
    """Name the cause of a wrong gradient.

    `nearby` is the same comparison at another point. At a single one, any error may pass for a constant factor.
    """
    mapping = wrong.differences.mapping
    gradient = f"the gradient for `{wrong.name}`"
    if len(mapping.parts) > 1:
        gradient += f" from `{mapping.parts[wrong.part][0]}`"
    if wrong.entry:
        advice = "the error is small beside the other derivatives: look for a weak term that is missing or misplaced"
        return Cause(
            Mistake.VALUE, f"{gradient} is wrong: {_entry_text(wrong, wrong.entry)}", advice, place=wrong.entry.place
        )
    if not wrong.claimed.isfinite().all():
        text, place = worst_element(wrong)
        return Cause(Mistake.VALUE, f"{gradient} is not finite: {text}", "look for 0 / 0 and 0 * inf", place=place)
    if _ignores_grad_output(wrong):
        return Cause(
            Mistake.UNSCALED,
            f"{gradient} is not multiplied by the incoming gradient: it is not zero when that is",
            "multiply every term by the incoming gradient, which is 1 only for an unscaled final loss",
        )
    points = [wrong, nearby] if nearby and nearby.outcome is not Agreement.UNKNOWN else [wrong]

    def cures(repair: Repair) -> bool:
        with suppress(BackwardRaised, Inconclusive):
            return all((repaired := repair(one)) is not None and one.fits(repaired) for one in points)
        return False

    partner = _swap_partner(wrong, cures)
    if cures(lambda one: -one.claimed):
        alternative = f", or is swapped with that for `{partner}`" if partner else ""
        return Cause(Mistake.SIGN, f"{gradient} has the wrong sign{alternative}", "negate it", partner)
    if partner:
        text = f"{gradient} is swapped with that for `{partner}`, which receives it"
        return Cause(
            Mistake.SWAPPED, text, "return the gradients, and unpack the saved tensors, in forward's order", partner
        )
    if not wrong.claimed.any():
        return _missing(wrong)
    for kind, text, advice, repair in _suspects(wrong):
        if cures(repair):
            return Cause(kind, f"{gradient} {text}", advice)
    if all(one.wrong and _is_forward_derivative(one) for one in points):
        advice = (
            "backward repeats forward's linear map, where its transpose is due: `grad @ W.T` for `x @ W`, "
            "the inverse of a permutation, the conjugate of a complex factor"
        )
        return Cause(Mistake.TRANSPOSED, f"{gradient} is computed with a transposed Jacobian", advice)
    text, place = worst_element(wrong)
    clue, advice = _missing_factor(wrong, cures) or _region(wrong) or ("", _advice_without_cause(wrong, nearby))
    return Cause(Mistake.VALUE, f"{gradient} is wrong: {text}{clue}", advice, place=place, has_clue=bool(clue))


def _missing_factor(wrong: Comparison, cures: Callable[[Repair], bool]) -> tuple[str, str] | None:
    for given in wrong.differences.mapping.inputs:
        if cures(partial(scaled_by, name=given.name, power=1)):
            return f"; it lacks a factor of `{given.name}`", f"multiply it by `{given.name}`"
        if cures(partial(scaled_by, name=given.name, power=-1)):
            return f"; it is `{given.name}` times the true gradient", f"divide it by `{given.name}`"
    return None


def _region(wrong: Comparison) -> tuple[str, str] | None:
    if (region := wrong_region(wrong)) is None:
        return None
    is_zero = not wrong.claimed[region.mask.flatten()].any()
    return f"; only {region.text} is wrong{', and it is zero' if is_zero else ''}", region.help


def _advice_without_cause(wrong: Comparison, nearby: Comparison | None) -> str:
    if nearby and nearby.outcome is Agreement.AGREES:
        return "it is right for slightly different inputs: look for a special case, or a tie that has no derivative"
    if wrong.error_at(wrong.wrong[0]) < 0.01 * float(wrong.claimed.abs().max()):
        return "it is off by under 1% of its size: look for an approximation, or for half precision in backward"
    grad_output = wrong.differences.grad_output[wrong.differences.mapping.parts[wrong.part][1]]
    if grad_output.shape == wrong.claimed.shape and torch.allclose(grad_output, wrong.claimed):
        return "backward passes the incoming gradient straight through: multiply it by forward's derivative"
    return "derive this gradient again"


def _suspects(wrong: Comparison) -> Iterator[tuple[Mistake, str, str, Repair]]:
    if factor := _likeliest_factor(wrong):
        text = f"is off by a constant factor: it is {_ratio(factor)} times the true gradient"
        text += factor_note(factor, wrong.name, arguments_at(wrong))
        advice = f"divide it by {_ratio(factor)}" if abs(factor) > 1 else f"multiply it by {1 / factor:.4g}"
        yield Mistake.FACTOR, text, advice, lambda one: one.claimed / factor
    yield Mistake.TRANSPOSED, "is transposed", "swap its last two dimensions back", _transposed_back
    yield (
        Mistake.TRANSPOSED,
        "uses the incoming gradient transposed",
        "transpose the incoming gradient",
        _grad_output_transposed,
    )
    yield Mistake.CONJUGATE, "lacks a complex conjugate", "multiply by the conjugate of the derivative", _conjugated
    yield Mistake.CONJUGATE, "is the conjugate of the true gradient", "conjugate it", _conjugated_whole


def _likeliest_factor(wrong: Comparison) -> float:
    """Estimate the factor from the sharpest measurement. Prefer a whole number, or one over it, within the error."""
    pairs = [(float(wrong.claimed[place]), wrong.elements[place]) for place in wrong.wrong]
    for number, slope in wrong.directions.items():
        pairs.append((float(wrong.claimed @ wrong.differences.direction(wrong.index, number)), slope))
    measured = [(slope.noise / abs(slope.value), claim / slope.value) for claim, slope in pairs if claim * slope.value]
    if not measured:
        return 0.0
    error, factor = min(measured)
    simple = round(factor, 0) if abs(factor) > 1 else 1 / round(1 / factor, 0)
    return simple if abs(simple) != 1 and math.isclose(simple, factor, rel_tol=error) else factor


def _ratio(factor: float) -> str:
    inverse = 1 / abs(factor)
    if inverse > 1.5 and math.isclose(inverse, round(inverse), rel_tol=1e-4) and inverse < 1e4:
        return f"{factor:.4g} ({'-' * (factor < 0)}1/{round(inverse)})"
    return f"{factor:.6g}" if abs(factor - 1) < 1e-3 else f"{factor:.4g}"


def _missing(wrong: Comparison) -> Cause:
    mapping = wrong.differences.mapping
    given, output = mapping.inputs[wrong.index], mapping.parts[wrong.part][0]
    advice = "return its gradient, in the slot that it has among forward's arguments"
    how = "backward gives None" if wrong.is_none else "backward gives zeros"
    if not mapping.has_history:
        how = "no output requires grad"
        advice = (
            "look for a detach, or for tensors that a Function takes or returns inside a container (AGL401, AGL402)"
        )
    elif wrong.is_none and given.given.is_inside:
        advice = "if a Function takes it inside a container, give it to apply directly or use @autograd_lint.nested"
    return Cause(Mistake.MISSING, f"`{given.name}` gets no gradient: `{output}` depends on it, but {how}", advice)


def _ignores_grad_output(wrong: Comparison) -> bool:
    with suppress(BackwardRaised):
        residue = wrong.gradient_for(torch.zeros_like(wrong.differences.grad_output))
        return bool((residue.abs() > RELATIVE * wrong.claimed.abs().max()).any())
    return False


def _swap_partner(wrong: Comparison, cures: Callable[[Repair], bool]) -> str | None:
    """Name the input, trained or not, that receives this one's gradient and is itself wrong for it."""
    mapping = wrong.differences.mapping
    widened: dict[int, Differences] = {}

    def view(one: Comparison, other: int) -> Differences:
        if other in mapping.trainable:
            return one.differences
        if id(one) not in widened:
            widened[id(one)] = Differences(one.differences.mapping.all_trainable(), one.differences.precision)
        return widened[id(one)]

    for other, given in enumerate(mapping.inputs):
        if other != wrong.index and given.form.size == len(wrong.claimed):
            with suppress(Raised, Inconclusive):  # The function may refuse an input that requires grad.
                received = cures(lambda one: view(one, other).claimed(other, one.part))  # noqa: B023
                if received and compare(view(wrong, other), other, wrong.part).wrong:
                    return given.name
    return None


def _transposed_back(one: Comparison) -> Tensor | None:
    """Undo a transposition, also of a matrix that is not square and was reshaped to fit."""
    matrix = one.differences.mapping.inputs[one.index].form.view(one.claimed)
    if matrix.dim() < 2:
        return None
    return vector(matrix.reshape(matrix.mT.shape).mT)


def _grad_output_transposed(one: Comparison) -> Tensor | None:
    mapping = one.differences.mapping
    output = mapping.outputs[one.part]
    if len(mapping.parts) != len(mapping.outputs) or len(output.form.shape) < 2:
        return None
    grad_output = one.differences.grad_output_for(one.part)
    grad_output[output.span] = vector(output.form.view(grad_output[output.span]).mT)
    return one.gradient_for(grad_output)


def _is_forward_derivative(one: Comparison) -> bool:
    """Return whether backward multiplies by the Jacobian, and not by its transpose."""
    differences = one.differences
    span = differences.mapping.parts[one.part][1]
    step = differences.steps[0] * float(differences.units[one.index].median())
    if differences.grad_output[span].shape != one.claimed.shape or not step:
        return False
    with suppress(Raised, Inconclusive):  # The step may leave the function's domain.
        derivative = differences.rough(one.index, differences.grad_output[span], step)[span]
        gap = derivative - one.claimed
        explains_the_worst = abs(float(gap[one.wrong[0]])) < one.error_at(one.wrong[0]) / 10
        return explains_the_worst and bool(gap.norm() <= 3 * RELATIVE * one.claimed.norm())
    return False


def _conjugated(one: Comparison) -> Tensor | None:
    """Repair a backward that computes `grad * f'` where `grad * conj(f')` is due."""
    mapping = one.differences.mapping
    if not mapping.inputs[one.index].form.dtype.is_complex:
        return None
    grad_output = one.differences.grad_output_for(one.part)
    for output in mapping.outputs:
        if output.form.dtype.is_complex:
            grad_output[output.span][1::2] *= -1
    gradient = one.gradient_for(grad_output)
    gradient[1::2] *= -1
    return gradient


def _conjugated_whole(one: Comparison) -> Tensor | None:
    form = one.differences.mapping.inputs[one.index].form
    return vector(form.view(one.claimed).conj()) if form.dtype.is_complex else None


def worst_element(wrong: Comparison) -> tuple[str, int]:
    """Describe the entry of the Jacobian that is furthest off, among those seen, and return its input's place too."""
    entries = []
    with suppress(BackwardRaised):
        entries = [_worst_in_column(wrong, place) for place in wrong.wrong[:_CANDIDATES_FOR_WORST]]
    if entries := [one for one in entries if not math.isclose(one.claimed, one.measured, rel_tol=RELATIVE / 10)]:
        worst = max(entries, key=lambda entry: abs(entry.claimed - entry.measured))
        return _entry_text(wrong, worst), worst.place
    place, form = wrong.wrong[0], wrong.differences.mapping.inputs[wrong.index].form
    return (
        f"it is not linear in the incoming gradient; for a random one, `{form.element(wrong.name, place)}` gets "
        f"{float(wrong.claimed[place]):.6g} from backward and {wrong.elements[place].value:.6g} numerically"
    ), place


def _entry_text(wrong: Comparison, entry: Entry) -> str:
    mapping = wrong.differences.mapping
    output = next(output for output in mapping.outputs if entry.row < output.span.stop)
    of = output.form.element(output.name, entry.row - output.span.start)
    by = mapping.inputs[wrong.index].form.element(wrong.name, entry.place)
    return f"d {of} / d {by} is {entry.claimed:.6g} by backward, but {entry.measured:.6g} by finite differences"


def _worst_in_column(wrong: Comparison, place: int) -> Entry:
    differences, slope = wrong.differences, wrong.elements[place]
    step = slope.step * float(differences.units[wrong.index][place])
    column, _ = differences.derivative(wrong.index, one_hot(wrong.claimed, place), step)
    return wrong.worst_entry(place, column, differences.grad_output, float(wrong.claimed[place]) - slope.value)
