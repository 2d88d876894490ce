"""Decide whether backward agrees with finite differences, element by element. `gradcheck` and `verify` share this.

A measured error is a fault. The trial then allows for what an author may have meant, and `gradcheck` does not.
"""

from collections.abc import Collection
from contextlib import suppress

import torch
from torch import Tensor

from autograd_lint.trials.data.results import ResultKey, Results, distance, norm
from autograd_lint.trials.data.values import epsilon, is_ordinary, same_values
from autograd_lint.trials.differences import exemptions
from autograd_lint.trials.differences.causes import Cause, Mistake, explain
from autograd_lint.trials.differences.comparison import Agreement, Comparison, compare, compare_nearby
from autograd_lint.trials.differences.evidence import too_little_evidence
from autograd_lint.trials.differences.properties import settle_within_properties
from autograd_lint.trials.differences.slopes import Differences, too_coarse
from autograd_lint.trials.differences.vector_map import VectorMap, vector
from autograd_lint.trials.errors import IgnoredOutput, Impossible, Inconclusive, Raised, Uninformative
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import Baseline, Widened, are_related
from autograd_lint.trials.replaying.draws import REDRAWN_ADVICE
from autograd_lint.trials.replaying.perturbations import perturbed_inputs
from autograd_lint.trials.replaying.replayer import PLAIN, Variation

# An input is checked element by element while that takes no more work than this, counted in elements copied.
_EXHAUSTIVE_WORK, _WORK_PER_TENSOR = 1_000_000, 2_000
# Rounding to float32 would leave far more noise than this share in the slope over a short step.
_UNBLURRED = 1e-6
# Gradients in float32 and in float64 that are within this share of each other come of the same computation.
_SAME = 1e-4
_EXACT_CAUSES = (Mistake.FACTOR, Mistake.SIGN, Mistake.SWAPPED, Mistake.TRANSPOSED)


def judge(baseline: Baseline, inputs: Collection[int], *, is_strict: bool = False) -> Fault | None:
    """Return a fault for each of these inputs whose gradient is wrong. Raise Inconclusive if that cannot be told.

    `is_strict` takes every difference for a fault, as gradcheck does: also a surrogate's, or one at a tie.
    """
    decide = _judge_strictly if is_strict else _judge
    precise = baseline.precise
    if precise is not None and _is_coarser_when_promoted(baseline, precise):
        with suppress(Inconclusive):
            return decide(baseline, None, inputs)
    fault = decide(baseline, precise, inputs)
    if fault is None or precise is None or are_related(precise.result, baseline.plain, "gradient"):
        return fault
    # A native backward that never asks for the dtype misreads the wider copies.
    gradients = [
        ResultKey("gradient", index) for index in baseline.trainable if ResultKey("gradient", index) in precise.result
    ]
    return fault if all(map(baseline.is_corroborated, gradients)) else decide(baseline, None, inputs)


def _is_coarser_when_promoted(baseline: Baseline, precise: Widened) -> bool:
    """Return whether a float32 call rounds its gradients only in float64.

    A kernel that knows two dtypes may take every other one for half precision.
    """
    if baseline.coarsest is not torch.float32:
        return False
    keys = [key for key in baseline.plain.keys() & precise.result.keys() if key.kind == "gradient"]
    if all(distance(baseline.plain[key], precise.result[key]) <= _SAME * norm(precise.result[key]) for key in keys):
        return False

    def nonlinearity(variation: Variation, whole: Results) -> float:
        """Measure by how much backward fails to commute with a factor, which in exact arithmetic it does."""
        scaled = baseline.result(variation, grad_outputs={n: 0.7 * one for n, one in baseline.grad_outputs.items()})
        return sum(distance(scaled.get(key, whole[key]), 0.7 * whole[key]) for key in keys)

    return nonlinearity(Variation(precision=precise.dtype), precise.result) > 10 * nonlinearity(PLAIN, baseline.plain)


def coarsest_type(baseline: Baseline, precise: Widened | None) -> torch.dtype:
    """Return the coarsest floating-point type that the call computes in, once its inputs are as precise as can be."""
    dtypes = precise.dtypes if precise else {baseline.coarsest}
    return max((dtype for dtype in dtypes if dtype.itemsize > 1), key=epsilon, default=torch.float64)


def differences_of(baseline: Baseline, precise: Widened | None, *, repeats_draws: bool = False) -> Differences:
    """Return the finite differences of a call, in the precision of `precise` if that is given."""
    if epsilon(coarsest := coarsest_type(baseline, precise)) > epsilon(torch.float32):
        raise too_coarse(coarsest)
    variation = Variation(precision=precise.dtype if precise else None, repeats_draws=repeats_draws)
    mapping = VectorMap(baseline.replayer, variation, confined=baseline.case.on_accelerator)
    return Differences(mapping, at_best=epsilon(coarsest))


def _variables(mapping: VectorMap, inputs: Collection[int]) -> list[int]:
    return [n for n in mapping.trainable if mapping.inputs[n].form.size and mapping.inputs[n].number in inputs]


def _judge_strictly(baseline: Baseline, precise: Widened | None, inputs: Collection[int]) -> Fault | None:
    mapping = VectorMap(baseline.replayer, Variation(precision=precise.dtype if precise else None))
    # A forward that adds into a float32 buffer in a changing order repeats itself only as far as float32 goes.
    is_single = epsilon(coarsest_type(baseline, precise)) >= epsilon(torch.float32)
    is_blurred = is_single and not same_values(mapping.values(), mapping.base)
    differences = Differences(mapping, epsilon(torch.float32 if is_blurred else torch.float64))
    forms = [given.form for given in mapping.inputs] + [output.form for output in mapping.outputs]
    work = sum(_WORK_PER_TENSOR + form.size for form in forms) * len(mapping.trainable) ** 0.5
    comparisons = [
        compare(differences, index, part, every_element=mapping.inputs[index].form.size * work <= _EXHAUSTIVE_WORK)
        for index in _variables(mapping, inputs)
        for part in range(len(mapping.parts))
    ]
    first_wrong = {one.index: one for one in reversed(comparisons) if one.wrong}
    if causes := [(one, explain(one, compare_nearby(one))) for one in reversed(first_wrong.values())]:
        return _faults(baseline, causes)
    if unknown := next((one for one in comparisons if one.outcome is Agreement.UNKNOWN), None):
        raise Uninformative(
            f"finite differences for `{unknown.name}` do not settle, as at a kink, a jump or the edge of the "
            "domain, or under heavy rounding; try other values"
        )
    if not mapping.has_history:
        raise Inconclusive("no output requires grad, or moves with the inputs")
    return None


def _judge(baseline: Baseline, precise: Widened | None, inputs: Collection[int]) -> Fault | None:
    differences = differences_of(baseline, precise)
    mapping = differences.mapping
    parts = _parts_with_gradient(baseline, differences)
    pairs = [(index, part) for index in _variables(mapping, inputs) for part in parts]
    comparisons = [compare(differences, *pair, settles=settle_within_properties) for pair in pairs]
    comparisons = _sharpened(comparisons)
    baseline.constrained |= {mapping.inputs[one.index].number for one in comparisons if one.within}
    wrong = [one for one in comparisons if one.wrong]
    estimates = [one for one in wrong if baseline.warmup.backward_draws and exemptions.varies_with_backward_draws(one)]
    if estimates and (redrawn := _redrawn(baseline, precise, estimates[0])):
        return redrawn
    wrong = [one for one in wrong if not any(one is estimate for estimate in estimates)]
    if deliberate := _surrogate(baseline, wrong, comparisons):
        wrong = [one for one in wrong if _is_beside_surrogate(one, comparisons)]
    if estimates:
        deliberate = "backward draws random numbers of its own, so its gradient is taken as a deliberate estimate"
    doubts: list[str] = []
    if suited := next((one for one in wrong if _suits_real_loss(baseline, one)), None):
        doubts.append(
            f"the gradient for `{suited.name}` is right for the real loss, and may rely on a symmetry of that"
        )
        wrong = [one for one in wrong if not one.claimed.any()]
    causes: dict[int, tuple[Comparison, Cause]] = {}
    for one in wrong:
        try:
            if one.index not in causes and (cause := _examine(baseline, one)):
                causes[one.index] = one, cause
        except Impossible as reason:
            deliberate = deliberate or str(reason)
        except Uninformative as doubt:
            doubts.append(str(doubt))
    if causes:
        return _faults(baseline, list(causes.values()))
    if deliberate:
        raise Impossible(deliberate)
    if fault := _overlooked(baseline):
        return fault
    if reason_to_doubt := next(iter(doubts), None) or too_little_evidence(comparisons):
        raise Uninformative(reason_to_doubt)
    if ignored := [f"`{name}`" for part, (name, _) in enumerate(mapping.parts) if part not in parts]:
        raise IgnoredOutput(
            f"backward ignores the gradient of {', '.join(ignored)}, and is right only while no loss uses that; "
            "if none is meant to, call `ctx.mark_non_differentiable`"
        )
    return None


def _sharpened(comparisons: list[Comparison]) -> list[Comparison]:
    """Look again with short steps if the call makes a float32 tensor, such as a mask, that blurs no output."""
    differences = comparisons[0].differences
    if differences.is_double or any(one.outcome is not Agreement.AGREES for one in comparisons):
        return comparisons
    try:
        sharp = Differences(differences.mapping)
    except Inconclusive:  # It repeats itself only as far as float32 goes.
        return comparisons

    def sharpened(old: Comparison) -> Comparison:
        slope = sharp.along(old.index, 0, sharp.steps[0])[old.part]
        if not slope.noise < _UNBLURRED * slope.size:
            return old
        new = compare(sharp, old.index, old.part, settles=settle_within_properties)
        return new if new.wrong else old

    return list(map(sharpened, comparisons)) if sharp.is_double else comparisons


def _faults(baseline: Baseline, causes: list[tuple[Comparison, Cause]]) -> Fault | None:
    faults, partners = [], set()
    for one, cause in causes:
        # Two gradients that are swapped are one fault.
        if one.name not in partners or cause.partner is None:
            slot = ResultKey("gradient", one.differences.mapping.inputs[one.index].number)
            fault = Fault(
                "AGL406" if cause.kind is Mistake.UNSCALED else "AGL601",
                cause.text,
                cause.help,
                position=baseline.position(slot),
                involves_saving=cause.kind is Mistake.SWAPPED,
                is_missing_gradient=cause.kind is Mistake.MISSING,
                names_cause=cause.has_clue or cause.kind is not Mistake.VALUE,
                subject=baseline.name(slot),
                element=(slot, one.wrong[0] if cause.place is None else cause.place),
            )
            faults.append(fault)
            partners.add(cause.partner)
    return joined(faults)


def _surrogate(baseline: Baseline, wrong: list[Comparison], comparisons: list[Comparison]) -> str | None:
    if not baseline.case.allows_surrogates:
        return None
    return next(filter(None, (exemptions.deliberate(one, comparisons) for one in wrong)), None)


def _is_beside_surrogate(one: Comparison, comparisons: list[Comparison]) -> bool:
    """Return whether an error stands although another input has a surrogate: it is missing, or has an exact cause."""
    if one.is_flat or exemptions.jumps(one) or exemptions.deliberate(one, comparisons):
        return False
    return one.is_none or explain(one, compare_nearby(one)).kind in _EXACT_CAUSES


def _overlooked(baseline: Baseline) -> Fault | None:
    """Find a trainable tensor inside an argument, which autograd does not see and backward does not serve either."""
    hidden = [index for index, given in enumerate(baseline.inputs) if given.trains and not given.is_direct]
    neglected = [
        index for index in hidden if index not in baseline.trainable and is_ordinary(baseline.inputs[index].original)
    ]

    def matter(indices: list[int]) -> bool:
        values = perturbed_inputs(
            baseline.inputs, dict.fromkeys(indices, 0.5), 0, confined=baseline.case.on_accelerator
        )
        with suppress(Raised):
            outputs = {slot: one for slot, one in baseline.plain.items() if slot.kind == "output"}
            return baseline.differing(baseline.replayer.result(Variation(values=values), None), outputs) is not None
        return False

    if not neglected or not matter(neglected):
        return None
    given = baseline.inputs[next((index for index in neglected if matter([index])), neglected[0])]
    text = f"`{given.name}` gets no gradient, although it requires one and the output depends on it"
    # Beside others that do get one, it is not meant as a constant.
    if len(neglected) == len(hidden):
        raise Inconclusive(text)
    advice = "differentiate for it in backward like the others, or give it to apply and return its gradient"
    return Fault("AGL601", text, advice, position=given.position, is_missing_gradient=True, subject=given.name)


def _examine(baseline: Baseline, one: Comparison) -> Cause | None:
    """Return the cause of a difference, or None if the call's own rounding is larger. Raise if it may be no fault."""
    if not one.claimed.any() and (baseline.changes_state or baseline.warmup.backward_writes):
        raise Uninformative(f"backward returns no gradient for `{one.name}`, but stores something that may be it")
    if doubt := exemptions.circumstantial(one):
        raise Uninformative(doubt)
    nearby = compare_nearby(one)
    if not nearby or not nearby.wrong or exemptions.circumstantial(nearby):
        raise Uninformative(f"the gradient for `{one.name}` differs here but not nearby, as at a tie")
    cause = explain(one, nearby)
    if cause.kind is not Mistake.VALUE:
        return cause
    # A kernel for half precision may round inside, whatever it is given. The real call loses as much anyway.
    is_half = epsilon(baseline.coarsest) > epsilon(torch.float32)
    if is_half and exemptions.share_of_error(one) <= 2 * epsilon(baseline.coarsest):
        return None
    if baseline.warmup.forward_draws and baseline.case.allows_surrogates and exemptions.is_right_on_average(one):
        raise Impossible(f"forward draws a sample, and the gradient for `{one.name}` is right only on average")
    return cause


def _suits_real_loss(baseline: Baseline, one: Comparison) -> bool:
    """Return whether backward is right for the real grad_output, whose values all differ, although not for ours.

    A factorisation is not unique, and its backward is meant for losses that do not care which they get.
    """
    real = baseline.case.recorded_results.grad_outputs if baseline.case.recorded_results else None
    mapping = one.differences.mapping
    output = mapping.outputs[one.part]
    if not real or output.number not in real or len(mapping.parts) != len(mapping.outputs):
        return False
    grad_output = torch.zeros_like(mapping.base)
    for other in mapping.outputs:
        if other.number in real:
            grad_output[other.span] = vector(real[other.number])
    if len(grad_output[output.span].unique()) < max(8, int(grad_output[output.span].count_nonzero()) // 4):
        return False
    differences = Differences(mapping, one.differences.precision, grad_output / grad_output.abs().max())
    again = compare(differences, one.index, one.part, settles=settle_within_properties)
    return not again.wrong and not again.is_flat


def _redrawn(baseline: Baseline, precise: Widened | None, wrong: Comparison) -> Fault | None:
    if not baseline.warmup.forward_draws:
        return None
    again = compare(differences_of(baseline, precise, repeats_draws=True), wrong.index, wrong.part)
    if again.outcome is not Agreement.AGREES:
        return None
    text = f"the gradient for `{wrong.name}` is right only if backward draws the random numbers that forward drew"
    return Fault("AGL607", text, f"save what was drawn; or {REDRAWN_ADVICE}")


def _parts_with_gradient(baseline: Baseline, differences: Differences) -> list[int]:
    """Return the outputs to check. A statistic whose gradient backward ignores counts if the real loss used it."""
    mapping = differences.mapping

    def given(source: Differences, part: int) -> list[Tensor]:
        return [one for index in source.mapping.trainable if (one := source.claimed(index, part)) is not None]

    def answered(source: Differences) -> list[int]:
        return [part for part in range(len(mapping.parts)) if any(gradient.any() for gradient in given(source, part))]

    if not baseline.case.allows_surrogates:
        return list(range(len(mapping.parts)))
    if parts := answered(differences):
        used = (baseline.case.recorded_results.grad_outputs if baseline.case.recorded_results else None) or {}
        is_separate = len(mapping.parts) == len(mapping.outputs)
        return sorted(
            {*parts, *(part for part, one in enumerate(mapping.outputs) if is_separate and one.number in used)}
        )
    if not any(at.any() for at in mapping.point):
        raise Uninformative("its inputs are all zeros")
    # A derived call comes of one that had a gradient, and a test is not written for a layer that gives zeros.
    if baseline.case.is_derived or (baseline.case.recorded_results is None and given(differences, 0)):
        return list(range(len(mapping.parts)))
    # A guard on the wrong flag, or a gradient in the wrong slot, shows once every input is trained.
    with suppress(Raised, Inconclusive):
        if parts := answered(Differences(mapping.all_trainable(), differences.precision)):
            return parts
    if given(differences, 0):
        raise Uninformative("backward gives only zeros on these inputs")
    raise Impossible("backward gives no gradient at all, which is taken as deliberate")
