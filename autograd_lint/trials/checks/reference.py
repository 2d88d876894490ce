"""Compare outputs and gradients with those of a plain torch function, allowing what rounding explains."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.text import plural
from autograd_lint.trials.case import dtype_name
from autograd_lint.trials.checks.precision import PRECISION_ADVICE, in_outputs_or_else_gradients
from autograd_lint.trials.data.results import (
    NO_DEVIATION,
    Deviation,
    ResultKey,
    Results,
    deviation,
    distance,
    element,
    is_finite,
    norm,
    numbers,
    pair,
    typical_size,
)
from autograd_lint.trials.data.values import HUGE, converted, epsilon
from autograd_lint.trials.differences.factors import factor_note, named_arguments
from autograd_lint.trials.differences.regions import Region, find_region
from autograd_lint.trials.errors import Inapplicable, Inconclusive, Raised, Unsupported
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import Variation
from autograd_lint.trials.reporting.kernel_lines import first_difference

# An error counts from this many times the measured one: on average, and in the worst element.
_MARGINS = Deviation(largest=8, mean=5)
# Fast intrinsics, and a long sum in float32, lose this share at any precision.
_FLOOR = 2e-5
# Terms that cancel leave this many roundings of their own size.
_RESIDUE = 16


def try_reference(baseline: Baseline) -> Fault | None:
    if baseline.case.reference is None:
        raise Inapplicable
    if any(fault.code in ("AGL113", "AGL605") and fault.method == "forward" for fault in baseline.faults):
        raise Inapplicable
    baseline.require_memory(3)
    variation, exact = exact_results(baseline)
    slots = [slot for slot in {**exact, **baseline.plain} if slot.kind == "gradient" or slot in exact]
    # A reference with parameters of its own says nothing of the function's. The derivative trial takes those.
    captured = [index for index in baseline.trainable if baseline.inputs[index].is_captured]
    baseline.unreferenced = [index for index in captured if ResultKey("gradient", index) not in exact]
    slots = [slot for slot in slots if slot.kind == "output" or slot.number not in baseline.unreferenced]

    @cache
    def rounded_references() -> list[Results]:
        return _rounded_references(baseline, variation, _rounding(baseline))

    def check(slot: ResultKey) -> Fault | None:
        own, wanted = pair(baseline.plain, exact, slot)
        if own.shape != wanted.shape:
            text = f"has shape {list(own.shape)}, but the reference's has {list(wanted.shape)}"
            return baseline.fault("AGL601", slot, text, "make the two compute the same thing")
        if not deviation(own, wanted, _FLOOR if is_inexact(wanted) else 0).largest:
            return None
        apart = deviation(own, wanted, max(_FLOOR, _rounding(baseline) / 2) if is_inexact(wanted) else 0)
        if not apart.largest or baseline.is_reported(slot, "AGL113", "AGL605") or _is_residue(baseline, slot, exact):
            return None
        noises = [
            deviation(*pair(other, exact, slot)) for other in rounded_references() if slot in other or slot in exact
        ]
        noise = Deviation(*map(max, NO_DEVIATION, *(one for one in noises if math.isfinite(one.largest)), NO_DEVIATION))
        if any(error > margin * usual for error, margin, usual in zip(apart, _MARGINS, noise, strict=True)):
            return _fault(baseline, slot, own, wanted, _MARGINS.largest * noise.largest)
        return None

    return in_outputs_or_else_gradients(slots, check)


def _rounding(baseline: Baseline) -> float:
    return max(baseline.rounding, epsilon(torch.float32))


def _is_residue(baseline: Baseline, slot: ResultKey, exact: Results) -> bool:
    """Return whether a gradient is what rounding leaves of terms that cancel, as in a softmax over one element."""
    if slot.kind != "gradient":
        return False
    own, wanted = pair(baseline.plain, exact, slot)
    others = [one for other, one in exact.items() if other.kind == "gradient"]
    typical = max(map(typical_size, others if any(map(norm, others)) else baseline.grad_outputs.values()))
    allowed = _RESIDUE * _rounding(baseline) * typical * math.sqrt(own.numel())
    return is_finite(own) and norm(wanted) <= 1e-12 * typical and norm(own) <= allowed


def exact_results(baseline: Baseline) -> tuple[Variation, Results]:
    """Run the reference in float64, or in float32 if it or the device refuses that."""
    failure: Exception | None = None
    for precision in (torch.float64, torch.float32):
        variation = Variation(precision=precision, function=baseline.case.reference)
        try:
            _require_same_outputs(baseline, baseline.replayer.result(variation, None))
            return variation, baseline.result(variation)
        except (Raised, Unsupported) as error:
            failure = error
    raise Inconclusive(f"the reference's {failure}")


def _require_same_outputs(baseline: Baseline, exact: Results) -> None:
    count = sum(slot.kind == "output" for slot in exact)
    if count > len(baseline.warmup.names) or max(baseline.grad_outputs) >= count:
        raise Inconclusive(
            f"it returns {plural(len(baseline.warmup.names), 'tensor')}, but the reference returns {count}"
        )
    for number, grad in baseline.grad_outputs.items():
        if (shape := exact[ResultKey("output", number)].shape) != grad.shape:
            name = baseline.warmup.names[number]
            raise Inconclusive(f"`{name}` has shape {list(grad.shape)}, but the reference's has {list(shape)}")


def _rounded_references(baseline: Baseline, variation: Variation, rounding: float) -> list[Results]:
    """Return what the reference gives on inputs that are off by a rounding, and in the call's own dtypes."""
    others = [baseline.perturbed(variation, baseline.grad_outputs, rounding, number) for number in range(3)]
    with suppress(Raised):  # Not every operator has every dtype.
        others.append(baseline.result(Variation(function=variation.function)))
    return others


def _fault(baseline: Baseline, slot: ResultKey, own: Tensor, wanted: Tensor, allowed: float) -> Fault:
    size, error = norm(wanted), distance(own, wanted)
    if _is_right_when_precise(baseline, slot, wanted, error):
        text = (
            f"is off by {error / size:.2%} in {dtype_name(baseline.coarsest)}, which is more than "
            "rounding explains, although it agrees with the reference in a wider dtype"
        )
        return baseline.fault("AGL605", slot, text, PRECISION_ADVICE)
    flat, expected = (converted(numbers(one), torch.float64) for one in (own, wanted))
    name = baseline.inputs[slot.number].name if slot.kind == "gradient" else ""
    cause, advice = _cause(flat, expected, wanted, allowed, name, named_arguments(baseline.case))
    if slot.kind == "output" and len(flat) >= 8 and 4 * len(torch.unique(flat)) <= len(torch.unique(expected)):
        advice = (
            "if forward is a step and backward a surrogate, let the reference be `smooth + (step - smooth).detach()`"
        )
    fault = baseline.fault("AGL601", slot, cause, advice or "compare the kernel's formula with the reference's")
    return replace(fault, names_cause=advice is not None, element=(slot, first_difference(own, wanted)))


def _is_right_when_precise(baseline: Baseline, slot: ResultKey, wanted: Tensor, error: float) -> bool:
    if baseline.precise is None or slot not in baseline.precise.result or not norm(wanted):
        return False
    return distance(baseline.precise.result[slot], wanted) < error / 20


def _cause(
    own: Tensor, wanted: Tensor, model: Tensor, allowed: float, name: str, arguments: dict[str, Any]
) -> tuple[str, str | None]:
    """Describe the difference, with advice if it has a cause that can be named."""
    own = own.to(wanted.device)
    both_masks = (own.abs() >= HUGE) & (wanted.abs() >= HUGE) | (own.isnan() & wanted.isnan())
    own, wanted = own.masked_fill(both_masks, 0), wanted.masked_fill(both_masks, 0)
    errors = (own - wanted).abs().nan_to_num(math.inf)
    if not own.any():
        return "is None or zero, where the reference's is not", "compute it, and return it in its own slot"
    factor = float(own @ wanted / (wanted @ wanted))
    if len(own) > 1 and float((own - factor * wanted).norm()) < float(errors.norm()) / 10:
        if math.isclose(factor, -1, rel_tol=0.02):
            return "has the wrong sign, against the reference", "negate it"
        note = factor_note(factor, name, arguments)
        return (
            f"is off by a constant factor: it is {factor:.4g} times the reference's{note}",
            f"divide it by {factor:.4g}",
        )
    place = int(errors.argmax())
    wrong = errors > max(allowed, float(errors[place]) / 100 if errors.isfinite().all() else 0)
    worst = element("element ", model.shape, place, is_complex=model.is_complex()).strip()
    text = f"differs from the reference: {worst} is {float(own[place]):.6g}, not {float(wanted[place]):.6g}"
    if not model.is_complex() and (region := _region(wrong.view(model.shape).cpu(), arguments)):
        return f"{text}; only {region.text} differs", region.help
    return f"{text}; {int(wrong.sum())} of {len(wrong)} differ", None


def _region(wrong: Tensor, arguments: dict[str, Any]) -> Region | None:
    return find_region(wrong, lambda mask: not (wrong & mask).any(), arguments)
