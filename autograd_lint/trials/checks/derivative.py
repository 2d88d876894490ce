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
from autograd_lint.trials.bench import Bench
from autograd_lint.trials.differences.comparison import RELATIVE
from autograd_lint.trials.differences.directional import Direction, DirectionalCheck, Discrepancy
from autograd_lint.trials.differences.judge import coarsest_type, judge
from autograd_lint.trials.differences.slopes import too_coarse
from autograd_lint.trials.errors import (
    IgnoredOutput,
    Impossible,
    Inapplicable,
    Raised,
    TooLarge,
    Unchecked,
    Uninformative,
)
from autograd_lint.trials.faults import Fault, joined
from autograd_lint.trials.replay import Variation
from autograd_lint.trials.results import Slot, norm
from autograd_lint.trials.smaller import LARGE
from autograd_lint.trials.values import epsilon, is_ordinary

# Along a direction, a gradient in float32 is off by no more than this share, and one with TF32 products by that.
_CLOSE, _CLOSE_IN_TF32 = 2e-5, 0.02
# Up to this many elements, a large call that is in doubt is judged element by element after all.
_AFFORDABLE = 8 * LARGE


def try_derivative(bench: Bench) -> Fault | None:
    """Check the gradient for each trainable input that no reference covers."""
    inputs = bench.trainable if bench.case.reference is None else bench.unreferenced
    inputs = [
        n for n in inputs if bench.inputs[n].values.numel() and not bench.is_reported(Slot("gradient", n), "AGL113")
    ]
    if not inputs or _is_explained(bench):
        raise Inapplicable
    try:
        return _judge_large(bench, inputs) if bench.is_large else _judge_ordinary(bench, inputs)
    except Impossible as reason:
        # Only a test can give a reference, and it does not help with an ignored output.
        if bench.case.witness is not None or bench.case.reference or isinstance(reason, IgnoredOutput):
            raise
        raise Impossible(f"{reason}: give verify() a reference") from None


def _is_explained(bench: Bench) -> bool:
    """Return whether this very call is one of those that another trial has found to go wrong."""
    if any(fault.code == "AGL113" and fault.method == "forward" for fault in bench.faults):
        return True
    direct = [given for given in bench.inputs if given.is_direct]
    strided = {given.name for given in direct if not given.is_dense}
    if any(fault.code == "AGL603" and fault.subject in strided for fault in bench.faults):
        return True
    return "AGL604" in bench.found and any(is_inexact(given.original) and not given.trains for given in direct)


def _judge_ordinary(bench: Bench, inputs: Collection[int]) -> Fault | None:
    if bench.precise is None and bench.uses_tf32:
        # A quantiser ignores low bits too. Its slopes are not clear, so it is left to the judge of elements.
        directions = _Directions(bench)
        found = {index: directions.compare(index, *Direction) for index in inputs}
        if directions.is_complete and all(one is not None and one.measured for one in found.values()):
            return joined(_fault(bench, n, one) for n, one in found.items() if one and one.share > _CLOSE_IN_TF32)
    return judge(bench, inputs)


def _judge_large(bench: Bench, inputs: Collection[int]) -> Fault | None:
    smaller, fault, ignored = bench.smaller, None, None
    if smaller is not None:
        try:
            fault = _judge_ordinary(smaller, inputs)
        except IgnoredOutput as reason:
            ignored = reason
        except Impossible:
            raise
        except (Raised, Unchecked):  # Its slice of the values may be too plain, or outside the domain.
            smaller = None
    directions = _Directions(bench)
    found = {index: directions.compare_cheaply(index) for index in inputs}
    if smaller is None:
        if directions.is_complete and all(one and one.measured and one.share <= _CLOSE for one in found.values()):
            return None
        return judge(bench, inputs)
    doubtful = [index for index, one in found.items() if one is None or one.share > _CLOSE]
    if doubtful and bench.size <= _AFFORDABLE and fault is None:
        with suppress(TooLarge):
            return judge(bench, inputs)
    named = {one.subject: one for one in (fault.all if fault else ())}
    faults = [_at_full_size(bench, smaller, directions, index, named) for index in doubtful]
    # A slice of indices may break a promise of the caller's. Without any, the smaller call is a fair one.
    if all(is_inexact(given.original) for given in bench.inputs):
        faults += named.values()
    if any(faults):
        return joined(
            replace(one, call=smaller.case.describe()) if one in named.values() else one for one in faults if one
        )
    if unclear := [index for index in doubtful if found[index] is None or index in smaller.constrained]:
        raise Uninformative(f"finite differences for `{bench.inputs[unclear[0]].name}` do not settle at the full size")
    if fault is not None:
        return judge(bench, inputs)
    if ignored:
        raise ignored
    return None


def _at_full_size(
    bench: Bench, smaller: Bench, directions: "_Directions", index: int, named: dict[str, Fault]
) -> Fault | None:
    """Return the fault of an input whose gradient is off along one direction, if other directions confirm that."""
    if index in smaller.constrained:
        return None
    found = directions.compare(index, Direction.RANDOM_WITHOUT_ZEROS, Direction.UPHILL)
    allowed = _CLOSE_IN_TF32 if bench.uses_tf32 else max(2 * RELATIVE, 4 * epsilon(bench.coarsest))
    if found is None or found.share <= allowed:
        return None
    if known := named.get(bench.name(Slot("gradient", index))):
        return known
    advice = f"it is right in a call with {smaller.case.describe()}: look at the grid, the masks and 32-bit offsets"
    return replace(_fault(bench, index, found), help=advice)


def _fault(bench: Bench, index: int, found: Discrepancy) -> Fault:
    text = (
        f"is wrong: along one direction the derivative is {found.claimed:.4g} by backward, "
        f"but {found.measured:.4g} by finite differences"
    )
    return bench.fault("AGL601", Slot("gradient", index), text, "derive this gradient again")


class _Directions:
    """Compares gradients along directions, one output at a time, so that a large output cannot hide a small one."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._is_half = bench, epsilon(bench.coarsest) > epsilon(torch.float32)
        if self._is_half and epsilon(coarsest := coarsest_type(bench, bench.precise)) > epsilon(torch.float32):
            raise too_coarse(coarsest)
        self._check = DirectionalCheck(bench)
        # False if some input or output is one that only the judge of elements can deal with.
        self.is_complete = all(given.is_direct or not given.trains for given in bench.inputs)

    def compare_cheaply(self, index: int) -> Discrepancy | None:
        """Try the gradient that is at hand, and only then one in a wider dtype."""
        found = self._worst(index, [Direction.RANDOM], is_widened=self._is_half)
        if found is not None and found.share > _CLOSE and not self._is_half and self._bench.precise:
            return self._worst(index, [Direction.RANDOM], is_widened=True)
        return found

    def compare(self, index: int, *directions: Direction) -> Discrepancy | None:
        """Return the worst discrepancy along these directions, or None if some slope is not clear."""
        return self._worst(index, directions, is_widened=self._bench.precise is not None)

    def _worst(self, index: int, directions: Collection[Direction], *, is_widened: bool) -> Discrepancy | None:
        if not is_ordinary(self._bench.inputs[index].original):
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
        bench, slot = self._bench, Slot("gradient", index)
        precise = bench.precise if is_widened else None
        for number in bench.seeds:
            if len(bench.seeds) == 1:
                yield number, (precise.result if precise else bench.plain).get(slot)
                continue
            seeds = {other: one if other == number else torch.zeros_like(one) for other, one in bench.seeds.items()}
            result = bench.result(Variation(precision=precise.dtype if precise else None), seeds=seeds)
            if any(norm(one) for other, one in result.items() if other.kind == "gradient"):
                yield number, result.get(slot)
            else:
                self.is_complete = False
