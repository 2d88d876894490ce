"""Compare backward with finite differences, in the most precise dtype that the call accepts."""

from contextlib import suppress

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.bench import Bench, Widened, are_related
from autograd_lint.trials.checks.recompute import REDRAWN_ADVICE
from autograd_lint.trials.differences import excuses
from autograd_lint.trials.differences.causes import explain
from autograd_lint.trials.differences.comparison import RELATIVE, Agreement, Comparison, compare, compare_nearby
from autograd_lint.trials.differences.properties import settle_within_properties
from autograd_lint.trials.differences.slopes import Differences, too_coarse
from autograd_lint.trials.differences.vector_map import VectorMap, vector
from autograd_lint.trials.errors import Impossible, Inapplicable, Raised, Unchecked, Uninformative
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.nearby import shaken_inputs
from autograd_lint.trials.replay import Variation
from autograd_lint.trials.results import Slot
from autograd_lint.trials.values import epsilon, is_ordinary


def try_derivative(bench: Bench) -> Fault | None:
    if bench.case.reference is not None or _is_explained(bench):
        raise Inapplicable
    precise = bench.precise
    fault = _judge(bench, precise)
    if fault is None or precise is None or are_related(precise.result, bench.plain, "gradient"):
        return fault
    # A native backward that never asks for the dtype misreads the wider copies.
    gradients = [Slot("gradient", index) for index in bench.trainable if Slot("gradient", index) in precise.result]
    return fault if all(map(bench.is_corroborated, gradients)) else _judge(bench, None)


def _is_explained(bench: Bench) -> bool:
    """Whether this very call is one of those that another trial has found to go wrong."""
    direct = [given for given in bench.inputs if given.is_direct]
    if "AGL603" in bench.found and not all(given.is_dense for given in direct):
        return True
    return "AGL604" in bench.found and any(is_inexact(given.original) and not given.trains for given in direct)


def _differences(bench: Bench, precise: Widened | None, *, repeats_draws: bool = False) -> Differences:
    dtypes = precise.dtypes if precise else {bench.coarsest}
    coarsest = max((dtype for dtype in dtypes if dtype.itemsize > 1), key=epsilon, default=torch.float64)
    if epsilon(coarsest) > epsilon(torch.float32):
        raise too_coarse(coarsest)
    variation = Variation(precision=precise.dtype if precise else None, repeats_draws=repeats_draws)
    mapping = VectorMap(bench.replayer, variation, confined=bench.case.conditions.on_accelerator)
    return Differences(mapping, at_best=epsilon(coarsest))


def _judge(bench: Bench, precise: Widened | None) -> Fault | None:
    differences = _differences(bench, precise)
    mapping = differences.mapping
    inputs = [index for index in mapping.trainable if mapping.inputs[index].form.size]
    parts = _parts_with_gradient(bench, differences)
    comparisons = [
        compare(differences, index, part, settles=settle_within_properties) for index in inputs for part in parts
    ]
    wrong = [one for one in comparisons if one.wrong]
    if wrong and bench.survey.backward_draws:
        return _with_random_backward(bench, precise, wrong[0])
    surrogate = _surrogate(bench, wrong, comparisons)
    if surrogate:
        wrong = [one for one in wrong if _is_beside_surrogate(one, comparisons)]
    doubts: list[str | None] = []
    if suited := next((one for one in wrong if _suits_real_loss(bench, one)), None):
        doubts.append(
            f"the gradient for `{suited.name}` is right for the real loss, and may rely on a symmetry of that"
        )
        wrong = [one for one in wrong if not one.claimed.any()]
    for one in wrong:
        found = _examine(bench, one)
        if isinstance(found, Fault):
            return found
        doubts.append(found)
    if surrogate:
        raise Impossible(surrogate)
    if fault := _overlooked(bench):
        return fault
    if doubt := next(filter(None, doubts), None) or _too_little_evidence(comparisons):
        raise Uninformative(doubt)
    if ignored := [f"`{name}`" for part, (name, _) in enumerate(mapping.parts) if part not in parts]:
        bench.remark = f"except for {', '.join(ignored)}, whose gradient backward ignores"
    return None


def _surrogate(bench: Bench, wrong: list[Comparison], comparisons: list[Comparison]) -> str | None:
    if not bench.case.allows_surrogates:
        return None
    return next(filter(None, (excuses.deliberate(one, comparisons) for one in wrong)), None)


def _is_beside_surrogate(one: Comparison, comparisons: list[Comparison]) -> bool:
    """A surrogate changes what the other gradients should be, but it excuses no missing one, and no exact cause."""
    if one.is_flat or excuses.jumps(one) or excuses.deliberate(one, comparisons):
        return False
    return one.is_none or explain(one, compare_nearby(one)).kind in ("factor", "sign", "swapped", "transposed")


def _overlooked(bench: Bench) -> Fault | None:
    """A trainable tensor inside an argument, which autograd does not see, and which backward does not serve either."""
    hidden = [index for index, given in enumerate(bench.inputs) if given.trains and not given.is_direct]
    neglected = [
        index for index in hidden if index not in bench.trainable and is_ordinary(bench.inputs[index].original)
    ]

    def matter(indices: list[int]) -> bool:
        values = shaken_inputs(
            bench.inputs, dict.fromkeys(indices, 0.5), 0, confined=bench.case.conditions.on_accelerator
        )
        with suppress(Raised):
            outputs = {slot: one for slot, one in bench.plain.items() if slot.kind == "output"}
            return bench.differing(bench.replayer.result(Variation(values=values), None), outputs) is not None
        return False

    if not neglected or not matter(neglected):
        return None
    given = bench.inputs[next((index for index in neglected if matter([index])), neglected[0])]
    text = f"`{given.name}` gets no gradient, although it requires one and the output depends on it"
    # Beside others that do get one, it is not meant as a constant.
    if len(neglected) == len(hidden):
        raise Unchecked(text)
    advice = "differentiate for it in backward like the others, or give it to apply and return its gradient"
    return Fault("AGL601", text, advice, position=given.position, is_missing_gradient=True)


def _examine(bench: Bench, one: Comparison) -> Fault | str | None:
    """A fault, or why the difference may be none."""
    if not one.claimed.any() and (bench.changes_state or bench.survey.backward_writes):
        return f"backward returns no gradient for `{one.name}`, but stores something that may be it"
    doubt = excuses.circumstantial(one)
    is_slight = excuses.share_of_error(one) <= excuses.SIGNIFICANT
    if doubt and not is_slight:
        return doubt
    nearby = compare_nearby(one)
    if not nearby or not nearby.wrong or (not is_slight and excuses.circumstantial(nearby)):
        return doubt or f"the gradient for `{one.name}` differs here but not nearby, as at a tie"
    cause = explain(one, nearby)
    # Small is no excuse where a cause fits exactly.
    if is_slight and (cause.kind != "factor" or excuses.share_of_error(one) < 2 * RELATIVE):
        return doubt
    code = "AGL406" if cause.kind == "unscaled" else "AGL601"
    position = one.differences.mapping.inputs[one.index].given.position
    return Fault(
        code,
        cause.text,
        cause.help,
        position=position,
        involves_saving=cause.kind == "swapped",
        is_missing_gradient=cause.kind == "missing",
    )


def _suits_real_loss(bench: Bench, one: Comparison) -> bool:
    """A factorisation is not unique, and its backward is meant for losses that do not care which they get.

    It is no accident if backward is right for an incoming gradient that has all different values, and wrong for ours.
    """
    real = bench.case.witness.incoming if bench.case.witness else None
    mapping = one.differences.mapping
    output = mapping.outputs[one.part]
    if not real or output.number not in real or len(mapping.parts) != len(mapping.outputs):
        return False
    incoming = torch.zeros_like(mapping.base)
    for other in mapping.outputs:
        if other.number in real:
            incoming[other.span] = vector(real[other.number])
    if len(incoming[output.span].unique()) < max(8, int(incoming[output.span].count_nonzero()) // 4):
        return False
    differences = Differences(mapping, one.differences.precision, incoming / incoming.abs().max())
    again = compare(differences, one.index, one.part, settles=settle_within_properties)
    return not again.wrong and not again.is_flat


def _with_random_backward(bench: Bench, precise: Widened | None, wrong: Comparison) -> Fault:
    if bench.survey.forward_draws:
        again = compare(_differences(bench, precise, repeats_draws=True), wrong.index, wrong.part)
        if again.outcome is Agreement.AGREES:
            text = (
                f"the gradient for `{wrong.name}` is right only if backward draws the random numbers that forward drew"
            )
            return Fault("AGL607", text, f"save what was drawn; or {REDRAWN_ADVICE}")
    raise Impossible("backward draws random numbers of its own, so its gradient is taken as a deliberate estimate")


def _parts_with_gradient(bench: Bench, differences: Differences) -> list[int]:
    """Statistics are often returned with no thought of a gradient. They count if the real loss used them."""
    mapping = differences.mapping

    def given(source: Differences, part: int) -> list[Tensor]:
        return [one for index in source.mapping.trainable if (one := source.claimed(index, part)) is not None]

    def answered(source: Differences) -> list[int]:
        return [part for part in range(len(mapping.parts)) if any(gradient.any() for gradient in given(source, part))]

    if not bench.case.allows_surrogates:
        return list(range(len(mapping.parts)))
    if parts := answered(differences):
        used = (bench.case.witness.incoming if bench.case.witness else None) or {}
        is_separate = len(mapping.parts) == len(mapping.outputs)
        return sorted(
            {*parts, *(part for part, one in enumerate(mapping.outputs) if is_separate and one.number in used)}
        )
    if not any(at.any() for at in mapping.point):
        raise Uninformative("its inputs are all zeros")
    # A derived call comes of one that had a gradient, and a test is not written for a layer that gives zeros.
    if bench.case.is_derived or (bench.case.witness is None and given(differences, 0)):
        return list(range(len(mapping.parts)))
    # A guard on the wrong flag, or a gradient in the wrong slot, shows once every input is trained.
    with suppress(Raised, Unchecked):
        if parts := answered(Differences(mapping.all_trainable(), differences.precision)):
            return parts
    if given(differences, 0):
        raise Uninformative("backward gives only zeros on these inputs")
    raise Impossible("backward gives no gradient at all, which is taken as deliberate")


def _too_little_evidence(comparisons: list[Comparison]) -> str | None:
    """No difference was seen. Whether one would have been."""
    differences = comparisons[0].differences
    mapping = differences.mapping
    if not any(mapping.point[index].any() for index in mapping.trainable):
        return "its inputs are all zeros"
    right = [one for one in comparisons if not one.wrong]
    for one in right:
        if not differences.units[one.index].any():
            return f"`{one.name}` has too few values to step between, and on an accelerator no step leaves their range"
        if _is_doubtful(one, comparisons) and not all(other.is_flat for other in comparisons) and _cancels(one):
            continue
        if one.outcome is Agreement.UNKNOWN and one.within:
            return f"`{one.name}` {one.within}, and finite differences that keep it so do not settle"
        if one.outcome is Agreement.UNKNOWN:
            return f"finite differences for `{one.name}` do not settle, as at a kink or a jump, or under heavy rounding"
        same_input = [other for other in comparisons if other.index == one.index]
        if all(other.is_flat for other in same_input) and not all(other.is_none for other in same_input):
            return f"no output moves with `{one.name}` on these inputs"
    # Zeros and ones, as in a fresh bias or gain, make many a wrong formula right.
    if uniform := [given.name for given, at in zip(mapping.inputs, mapping.point, strict=True) if _is_uniform(at)]:
        for one in right:
            if not one.within and (nearby := compare_nearby(one)) and nearby.wrong:
                return f"the elements of `{uniform[0]}` are all equal, and the gradient differs nearby"
    return None


def _is_doubtful(one: Comparison, comparisons: list[Comparison]) -> bool:
    same_input = [other for other in comparisons if other.index == one.index]
    return one.outcome is Agreement.UNKNOWN or all(other.is_flat for other in same_input)


def _cancels(one: Comparison) -> bool:
    """Whether the input has no effect, here or nearby, and backward says so: a bias before a normalisation."""

    def is_nothing(there: Comparison) -> bool:
        scale = there.differences.natural_slope(there.index, there.part)
        blurs = [slope.noise for slope in there.elements.values()]
        is_sharp = min(blurs, default=0) <= RELATIVE * scale
        return there.is_flat and is_sharp and float(there.claimed.abs().max()) <= RELATIVE * scale

    return not one.is_none and is_nothing(one) and (nearby := compare_nearby(one)) is not None and is_nothing(nearby)


def _is_uniform(values: Tensor) -> bool:
    return bool(len(values) and (values == values[0]).all() and (len(values) > 1 or float(values[0]) in (0, 1)))
