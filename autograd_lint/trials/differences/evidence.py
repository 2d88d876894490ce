"""Decide whether a comparison that found no error could have found one."""

from torch import Tensor

from autograd_lint.trials.differences.comparison import RELATIVE, Agreement, Comparison, compare_nearby


def too_little_evidence(comparisons: list[Comparison]) -> str | None:
    """Return why these comparisons might have missed an error, or None if they are conclusive."""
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
    """Return whether the input has no effect, here or nearby, and backward says so: a bias before a normalisation."""

    def is_nothing(there: Comparison) -> bool:
        scale = there.differences.natural_slope(there.index, there.part)
        blurs = [slope.noise for slope in there.elements.values()]
        is_sharp = min(blurs, default=0) <= RELATIVE * scale
        return there.is_flat and is_sharp and float(there.claimed.abs().max()) <= RELATIVE * scale

    return not one.is_none and is_nothing(one) and (nearby := compare_nearby(one)) is not None and is_nothing(nearby)


def _is_uniform(values: Tensor) -> bool:
    return bool(len(values) and (values == values[0]).all() and (len(values) > 1 or float(values[0]) in (0, 1)))
