"""Compare the call's own dtype with the most precise one that it accepts. NaN and Inf count."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

import torch
from torch import Tensor

from autograd_lint.tensors import predicates
from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.case import dtype_name
from autograd_lint.trials.checks.special_points import has_bounded_slope
from autograd_lint.trials.data.results import (
    GradOutputs,
    ResultKey,
    Results,
    distance,
    has_nan,
    is_finite,
    norm,
    pair,
    pieces,
)
from autograd_lint.trials.data.values import converted, epsilon
from autograd_lint.trials.errors import Inapplicable, Inconclusive, Raised
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import UNRELATED, Baseline, Widened
from autograd_lint.trials.replaying.replayer import PLAIN, Variation

# An error counts from this many times what rounding the inputs, the saved tensors and the result explains.
_MARGIN = 6
# And only from this share of the result: float32 solvers and long chains of operators lose less.
_NOTICEABLE = 5e-3
PRECISION_ADVICE = (
    "keep sums and accumulators in a wider dtype, such as float32, and round once at the end; "
    "if this dtype has a path of its own, check its formula"
)
NOT_FINITE_ADVICE = "look for 0 / 0, 0 * inf and the root or logarithm of 0, and keep those elements out with `where`"


def _trial_grad_outputs(baseline: Baseline) -> Iterator[GradOutputs]:
    """Yield grad_outputs of one sign, so that long sums grow, and those of the real pass without its loss scale."""
    yield {number: grad.abs().to(grad.dtype) for number, grad in baseline.grad_outputs.items()}
    real = baseline.case.recorded_results.grad_outputs if baseline.case.recorded_results else None
    if real and all(map(is_finite, real.values())) and (size := max(map(_largest, real.values()))):
        factor = 2.0 ** -max(math.ceil(math.log2(size)), -120)
        yield {n: converted(grad, torch.promote_types(grad.dtype, torch.float32)) * factor for n, grad in real.items()}


def _largest(tensor: Tensor) -> float:
    return max(float(flat.abs().max()) for (flat,) in pieces(tensor)) if tensor.numel() else 0.0


def try_finite(baseline: Baseline) -> Fault | None:
    """Look for NaN and Inf in the results of a call whose inputs have none."""
    floats = [given.values for given in baseline.inputs if is_inexact(given.original) and given.is_direct]
    if any(map(has_nan, floats)):
        raise Inapplicable
    slots = [slot for slot in baseline.plain if slot.kind == "gradient" or slot.number in baseline.grad_outputs]
    return in_outputs_or_else_gradients(slots, lambda slot: _not_finite(baseline, slot, floats))


def in_outputs_or_else_gradients(
    slots: Collection[ResultKey], check: Callable[[ResultKey], Fault | None]
) -> Fault | None:
    """Check each output, and then each gradient. A wrong output explains wrong gradients, so it ends the search."""
    outputs = joined(check(slot) for slot in slots if slot.kind == "output")
    return outputs or joined(check(slot) for slot in slots if slot.kind == "gradient")


def _not_finite(baseline: Baseline, slot: ResultKey, inputs: list[Tensor]) -> Fault | None:
    if is_finite(values := baseline.plain[slot]):
        return None
    if fault := _overflow(baseline, slot):
        return fault
    if slot.kind == "output" and not has_nan(values):
        return None  # A mask.
    if not all(map(is_finite, inputs)):
        raise Inapplicable
    # A call that nobody made may lie where the true result is not finite either.
    if baseline.case.is_derived and not (slot.kind == "gradient" and has_bounded_slope(baseline, slot)):
        raise Inapplicable
    if slot.kind == "gradient" and _is_too_large(baseline, slot):
        return None
    return baseline.fault("AGL113", slot, f"has {_non_number(values)}, from finite inputs", NOT_FINITE_ADVICE)


def _non_number(values: Tensor) -> str:
    return "NaN" if has_nan(values) else "Inf"


def _is_too_large(baseline: Baseline, slot: ResultKey) -> bool:
    """Return whether a gradient is finite for a smaller grad_output, which is what a loss scaler looks for."""
    small = {number: grad / 1024 for number, grad in baseline.grad_outputs.items()}
    return is_finite(baseline.result(PLAIN, grad_outputs=small)[slot])


def _overflow(baseline: Baseline, slot: ResultKey) -> Fault | None:
    """Return a fault if the precise result is a number that the call's own dtype could hold."""
    if baseline.precise is None or slot not in baseline.precise.result:
        return None
    own, precise = baseline.plain[slot], baseline.precise.result[slot]
    limit = torch.finfo(own.dtype).max / 2
    if own.shape != precise.shape or not any(
        ((b.abs() < limit) & ~a.isfinite()).any() for a, b in pieces(own, precise)
    ):
        return None
    if slot.kind == "gradient" and _is_too_large(baseline, slot):
        return None
    narrow, wide = dtype_name(baseline.coarsest), dtype_name(baseline.precise.dtype)
    text = f"has {_non_number(own)} in {narrow}, but is finite in {wide}"
    advice = "an intermediate overflows or rounds to 0: compute it in a wider dtype, or subtract the maximum before exp"
    return baseline.fault("AGL113", slot, text, advice)


def try_precision(baseline: Baseline) -> Fault | None:
    """Compare the results with those in a wider dtype, and allow what rounding explains."""
    if any(fault.code == "AGL113" and fault.method == "forward" for fault in baseline.faults):
        raise Inapplicable
    # In float32, the derivative trial holds a large call's own gradients against float64. That leaves its outputs.
    is_single = epsilon(baseline.coarsest) <= epsilon(torch.float32)
    if is_single and baseline.smaller and try_precision(baseline.smaller) is None and _outputs_are_precise(baseline):
        return None
    if (precise := baseline.precise) is None:
        raise Inapplicable
    if fault := _imprecise(baseline, precise, baseline.grad_outputs, baseline.plain, precise.result):
        return fault
    for grad_outputs in _trial_grad_outputs(baseline):
        own, exact = (
            baseline.result(one, grad_outputs=grad_outputs) for one in (PLAIN, Variation(precision=precise.dtype))
        )
        if fault := _imprecise(baseline, precise, grad_outputs, own, exact):
            return fault
    return None


def _outputs_are_precise(baseline: Baseline) -> bool:
    with suppress(Raised, Inconclusive):
        exact = baseline.replayer.result(Variation(precision=torch.float64), None)
        slots = [slot for slot in exact if slot.number in baseline.grad_outputs]
        return all(distance(baseline.plain[slot], exact[slot]) <= _NOTICEABLE * norm(exact[slot]) for slot in slots)
    return False


def _imprecise(
    baseline: Baseline, precise: Widened, grad_outputs: GradOutputs, own: Results, exact: Results
) -> Fault | None:
    rounding = epsilon(baseline.coarsest) / 2
    errors = {}
    for slot, values in exact.items():
        if is_inexact(values) and (slot.kind == "gradient" or slot.number in grad_outputs):
            if baseline.is_reported(slot, "AGL113"):
                continue
            error, size = distance(*pair(own, exact, slot)), norm(values)
            # Where the terms cancel to nothing, their rounding is all that is left.
            noticeable = max(_MARGIN * rounding, _NOTICEABLE) * size
            if noticeable < error < 100 * size and _negligible(baseline, slot, grad_outputs) < error:
                errors[slot] = error
    if not errors:
        return None
    # TF32 truncates, so it loses a whole spacing where rounding to the nearest loses half of one.
    rounding = max(rounding, baseline.rounding if baseline.uses_tf32 else 0)
    explained = explained_by_rounding(baseline, Variation(precision=precise.dtype), grad_outputs, exact, rounding)

    def unexplained(slot: ResultKey) -> Fault | None:
        share = errors[slot] / norm(exact[slot])
        if errors[slot] <= _MARGIN * explained[slot] or (share >= UNRELATED and not baseline.is_corroborated(slot)):
            return None
        # Random numbers differ from one dtype to another.
        if baseline.warmup.forward_draws or baseline.warmup.backward_draws or baseline.draws_privately:
            raise Inapplicable
        excused = max(explained[slot] / norm(exact[slot]), 1e-4)
        text = (
            f"is off by {share:.1%} in {dtype_name(baseline.coarsest)}, against "
            f"{dtype_name(precise.dtype)}; rounding explains {excused:.2%} at most"
        )
        return baseline.fault("AGL605", slot, text, PRECISION_ADVICE)

    return in_outputs_or_else_gradients(errors, unexplained)


def _negligible(baseline: Baseline, slot: ResultKey, grad_outputs: GradOutputs) -> float:
    """Return what float32 loses of the numbers that go in. A saturated loss, or its gradient, can be that small."""
    given = (
        grad_outputs.values()
        if slot.kind == "gradient"
        else [baseline.inputs[index].values for index in baseline.trainable]
    )
    count = baseline.plain[slot].numel() if slot in baseline.plain else 1
    return _MARGIN * epsilon(torch.float32) * max(map(norm, given), default=0) * math.sqrt(count)


def explained_by_rounding(
    baseline: Baseline, variation: Variation, grad_outputs: GradOutputs, exact: Results, rounding: float
) -> dict[ResultKey, float]:
    """Return how far each exact result moves when what goes in, what is saved and what comes out are rounded."""
    others = [baseline.perturbed(variation, grad_outputs, rounding, number) for number in range(2)]
    with suppress(Raised):  # Under any hooks, saved tensors lose their attributes.
        others.append(
            baseline.result(variation, partial(_saving_rounded, baseline.coarsest), grad_outputs=grad_outputs)
        )
    explained = {}
    for slot, values in exact.items():
        if is_inexact(values):
            stored = distance(values.to(baseline.plain.get(slot, values).dtype), values)
            explained[slot] = max(distance(*pair(other, exact, slot)) for other in others) + stored
    return explained


def _saving_rounded(dtype: torch.dtype, method: str) -> AbstractContextManager[object]:
    def pack(tensor: Tensor) -> Tensor:
        if type(tensor) in predicates.PLAIN and tensor.is_floating_point():
            return tensor.detach().to(dtype).to(tensor.dtype)
        return tensor

    return torch.autograd.graph.saved_tensors_hooks(pack, lambda kept: kept) if method == "forward" else nullcontext()
