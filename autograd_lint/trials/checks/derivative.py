"""Compare backward with finite differences, in the most precise dtype that the call accepts.

An ordinary call is judged element by element. A large one is judged so through a smaller call, and at its full size
along a random direction. So is one whose products are in TF32, which is too coarse for single elements.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.checks.special_points import has_ties, wrong_along_ties
from autograd_lint.trials.data.results import ResultKey, norm
from autograd_lint.trials.data.values import epsilon, is_ordinary
from autograd_lint.trials.differences.comparison import RELATIVE
from autograd_lint.trials.differences.directional import Direction, DirectionalCheck, Discrepancy
from autograd_lint.trials.differences.half_precision import find_gross_errors
from autograd_lint.trials.differences.judge import coarsest_type, judge
from autograd_lint.trials.differences.slopes import too_coarse
from autograd_lint.trials.errors import (
    IgnoredOutput,
    Impossible,
    Inapplicable,
    Inconclusive,
    Raised,
    TooCoarse,
    TooLarge,
    Uninformative,
)
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import Variation
from autograd_lint.trials.replaying.smaller import LARGE

# Along a direction, a gradient in float32 is off by no more than this share, and one with TF32 products by that.
_CLOSE, _CLOSE_IN_TF32 = 2e-5, 0.02
# Up to this many elements, a large call that is in doubt is judged element by element after all.
_AFFORDABLE = 8 * LARGE


def try_derivative(baseline: Baseline, skipped: Collection[str] = ()) -> Fault | None:
    """Check the gradient for each trainable input that no reference covers, unless its subject is `skipped`."""
    inputs = baseline.trainable if baseline.case.reference is None else baseline.unreferenced
    inputs = [
        n
        for n in inputs
        if baseline.inputs[n].values.numel() and not baseline.is_reported(ResultKey("gradient", n), "AGL113")
    ]
    inputs = [n for n in inputs if baseline.name(ResultKey("gradient", n)) not in skipped]
    if not inputs or _is_explained(baseline):
        raise Inapplicable
    try:
        if baseline.is_large:
            return _judge_large(baseline, inputs)
        return (_judge_derived if baseline.case.is_derived else _judge_ordinary)(baseline, inputs)
    except Impossible as reason:
        if isinstance(reason, TooCoarse) and (fault := _gross_errors(baseline, inputs)):
            return fault
        if baseline.case.reference or isinstance(reason, IgnoredOutput):
            raise
        if baseline.case.recorded_results is not None or baseline.case.is_derived:
            raise Impossible(f"{reason}: `register_reference` can say what it should be") from None
        raise Impossible(f"{reason}: give verify() a reference, or call `register_reference`") from None


def screen_derivative(baseline: Baseline, skipped: Collection[str] = ()) -> Fault | None:
    """Check the gradients along one direction, and element by element only if that leaves any doubt.

    It is for a call like one that has been checked in full, so an output that backward ignores is no news.
    """
    inputs = [n for n in baseline.trainable if baseline.name(ResultKey("gradient", n)) not in skipped]
    if inputs and baseline.case.reference is None and not baseline.case.ranks and not _is_explained(baseline):
        with suppress(Raised, Inconclusive):
            directions = _Directions(baseline)
            found = (directions.compare_cheaply(n) for n in inputs if baseline.inputs[n].values.numel())
            if all(one and one.measured and one.share <= _CLOSE for one in found) and directions.is_complete:
                return None
    with suppress(IgnoredOutput):
        return try_derivative(baseline, skipped)
    return None


def _gross_errors(baseline: Baseline, inputs: Collection[int]) -> Fault | None:
    """Try a smaller call first, whose fault the call itself must then confirm."""
    if baseline.is_large and (baseline.smaller is None or find_gross_errors(baseline.smaller, inputs) is None):
        return None
    baseline.require_memory(4)
    return find_gross_errors(baseline, inputs)


def _is_explained(baseline: Baseline) -> bool:
    """Return whether this very call is one of those that another trial has found to go wrong."""
    if any(fault.code == "AGL113" and fault.method == "forward" for fault in baseline.faults):
        return True
    direct = [given for given in baseline.inputs if given.is_direct]
    strided = {given.name for given in direct if not given.is_dense}
    if any(fault.code == "AGL603" and fault.subject in strided for fault in baseline.faults):
        return True
    return "AGL604" in baseline.found and any(is_inexact(given.original) and not given.trains for given in direct)


def _judge_ordinary(baseline: Baseline, inputs: Collection[int]) -> Fault | None:
    if baseline.precise is None and baseline.uses_tf32:
        # A quantiser ignores low bits too. Its slopes are not clear, so it is left to the judge of elements.
        directions = _Directions(baseline)
        found = {index: directions.compare(index, *Direction) for index in inputs}
        if directions.is_complete and all(one is not None and one.measured for one in found.values()):
            return joined(_fault(baseline, n, one) for n, one in found.items() if one and one.share > _CLOSE_IN_TF32)
    return judge(baseline, inputs)


def _judge_derived(baseline: Baseline, inputs: Collection[int]) -> Fault | None:
    """The search makes ties on purpose. There single elements have no slope, but equal ones together have."""
    tied = [index for index in inputs if has_ties(baseline, index)]
    try:
        fault = _judge_ordinary(baseline, inputs)
    except Uninformative:
        if not tied:
            raise
        fault = None
    return fault or joined(wrong_along_ties(baseline, index) for index in tied)


def _judge_large(baseline: Baseline, inputs: Collection[int]) -> Fault | None:
    smaller, fault, ignored = baseline.smaller, None, None
    if smaller is not None:
        try:
            fault = _judge_ordinary(smaller, inputs)
        except IgnoredOutput as reason:
            ignored = reason
        except Impossible:
            raise
        except (Raised, Inconclusive):  # Its slice of the values may be too plain, or outside the domain.
            smaller = None
    directions = _Directions(baseline)
    found = {index: directions.compare_cheaply(index) for index in inputs}
    if smaller is None:
        if directions.is_complete and all(one and one.measured and one.share <= _CLOSE for one in found.values()):
            return None
        return judge(baseline, inputs)
    doubtful = [index for index, one in found.items() if one is None or one.share > _CLOSE]
    if doubtful and baseline.size <= _AFFORDABLE and fault is None:
        with suppress(TooLarge):
            return judge(baseline, inputs)
    named = {one.subject: one for one in (fault.all if fault else ())}
    faults = [_at_full_size(baseline, smaller, directions, index, named) for index in doubtful]
    # A slice of indices may break a promise of the caller's. Without any, the smaller call is a fair one.
    if all(is_inexact(given.original) for given in baseline.inputs):
        faults += named.values()
    if any(faults):
        return joined(
            replace(one, call=smaller.case.describe()) if one in named.values() else one for one in faults if one
        )
    if unclear := [index for index in doubtful if found[index] is None or index in smaller.constrained]:
        raise Uninformative(
            f"finite differences for `{baseline.inputs[unclear[0]].name}` do not settle at the full size"
        )
    if fault is not None:
        return judge(baseline, inputs)
    if ignored:
        raise ignored
    return None


def _at_full_size(
    baseline: Baseline, smaller: Baseline, directions: "_Directions", index: int, named: dict[str, Fault]
) -> Fault | None:
    """Return the fault of an input whose gradient is off along one direction, if other directions confirm that."""
    if index in smaller.constrained:
        return None
    found = directions.compare(index, Direction.RANDOM_WITHOUT_ZEROS, Direction.UPHILL)
    allowed = _CLOSE_IN_TF32 if baseline.uses_tf32 else max(2 * RELATIVE, 4 * epsilon(baseline.coarsest))
    if found is None or found.share <= allowed:
        return None
    if known := named.get(baseline.name(ResultKey("gradient", index))):
        return known
    advice = f"it is right in a call with {smaller.case.describe()}: look at the grid, the masks and 32-bit offsets"
    return replace(_fault(baseline, index, found), help=advice)


def _fault(baseline: Baseline, index: int, found: Discrepancy) -> Fault:
    text = (
        f"is wrong: along one direction the derivative is {found.claimed:.4g} by backward, "
        f"but {found.measured:.4g} by finite differences"
    )
    return baseline.fault("AGL601", ResultKey("gradient", index), text, "derive this gradient again")


class _Directions:
    """Compares gradients along directions, one output at a time, so that a large output cannot hide a small one."""

    def __init__(self, baseline: Baseline) -> None:
        self._baseline, self._is_half = baseline, epsilon(baseline.coarsest) > epsilon(torch.float32)
        if self._is_half and epsilon(coarsest := coarsest_type(baseline, baseline.precise)) > epsilon(torch.float32):
            raise too_coarse(coarsest)
        self._check = DirectionalCheck(baseline)
        # False if some input or output is one that only the judge of elements can deal with.
        self.is_complete = all(given.is_direct or not given.trains for given in baseline.inputs)

    def compare_cheaply(self, index: int) -> Discrepancy | None:
        """Try the gradient that is at hand, and only then one in a wider dtype."""
        found = self._worst(index, [Direction.RANDOM], is_widened=self._is_half)
        if found is not None and found.share > _CLOSE and not self._is_half and self._baseline.precise:
            return self._worst(index, [Direction.RANDOM], is_widened=True)
        return found

    def compare(self, index: int, *directions: Direction) -> Discrepancy | None:
        """Return the worst discrepancy along these directions, or None if some slope is not clear."""
        return self._worst(index, directions, is_widened=self._baseline.precise is not None)

    def _worst(self, index: int, directions: Collection[Direction], *, is_widened: bool) -> Discrepancy | None:
        if not is_ordinary(self._baseline.inputs[index].original):
            return None
        found = [
            self._check.compare(index, direction, number, gradient)
            for number, gradient in self._gradients(index, is_widened=is_widened)
            for direction in directions
        ]
        return (
            None
            if None in found or not found
            else max(filter(None, found), key=lambda one: (one.share, abs(one.measured)))
        )

    def _gradients(self, index: int, *, is_widened: bool) -> Iterator[tuple[int, Tensor | None]]:
        baseline, slot = self._baseline, ResultKey("gradient", index)
        precise = baseline.precise if is_widened else None
        for number in baseline.grad_outputs:
            if len(baseline.grad_outputs) == 1:
                yield number, (precise.result if precise else baseline.plain).get(slot)
                continue
            grad_outputs = {
                other: one if other == number else torch.zeros_like(one) for other, one in baseline.grad_outputs.items()
            }
            result = baseline.result(Variation(precision=precise.dtype if precise else None), grad_outputs=grad_outputs)
            if any(norm(one) for other, one in result.items() if other.kind == "gradient"):
                yield number, result.get(slot)
            else:
                self.is_complete = False
