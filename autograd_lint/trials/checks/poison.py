"""Fill what `torch.empty` gives with one value, then another: no result may depend on it."""

import math

from torch import Tensor

from autograd_lint.findings import Location
from autograd_lint.trials.data.results import ResultKey, numbers, pair
from autograd_lint.trials.errors import Impossible, Raised
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.allocations import FillEmptyMode, PathAndLine
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import PLAIN
from autograd_lint.trials.reporting.kernel_lines import first_difference, unwritten

# A maximum can pass over NaN, and a product with zero over any number. The baseline had zeros.
_POISONS = (math.nan, 97.0)
_LINES_TRIED = 24


def try_poison(baseline: Baseline) -> Fault | None:
    if not baseline.replayer.allows_modes:
        raise Impossible("it cannot run under a dispatch mode, so its allocations cannot be seen")
    if not baseline.warmup.allocations:
        return None
    has_placeholders = False
    for poison in _POISONS:
        slot, placeholders = _spoilt(baseline, FillEmptyMode(poison))
        if slot is not None:
            return _fault(baseline, slot, poison)
        has_placeholders |= placeholders
    if not has_placeholders:
        # Filling is slow, and the other trials can now do without.
        baseline.replayer.standing.clear()
    return None


def _spoilt(baseline: Baseline, filling: FillEmptyMode) -> tuple[ResultKey | None, bool]:
    """Return the first result that changes, and whether any output is a placeholder."""
    try:
        result = baseline.result(PLAIN, filling.during)
    except Raised:  # It may check for NaN itself, which is loud.
        return None, True
    placeholders = [slot for slot in result if _is_placeholder(baseline, slot, result[slot])]
    return baseline.differing(result, ignored=placeholders), bool(placeholders)


def _is_placeholder(baseline: Baseline, slot: ResultKey, poisoned: Tensor) -> bool:
    """Return whether an output is never written at all, and so is a token or scratch space for backward."""
    if (
        slot.kind != "output"
        or slot not in baseline.plain
        or (slot.number in baseline.grad_outputs and poisoned.numel() > 1)
    ):
        return False
    return bool((numbers(poisoned) != 0).all()) and not numbers(baseline.plain[slot]).any()


def _fault(baseline: Baseline, slot: ResultKey, poison: float) -> Fault:
    lines = list(baseline.warmup.allocations)[:_LINES_TRIED]
    guilty: PathAndLine | None = next(
        (line for line in lines if _spoilt(baseline, FillEmptyMode(poison, line))[0] == slot), None
    )
    fault = Fault(
        "AGL602",
        f"{baseline.name(slot)} depends on what an uninitialised tensor happened to hold",
        "allocate it with `zeros` in place of `empty`, or write every element before it is read or returned",
        "forward"
        if slot.kind == "output" or (guilty and baseline.warmup.allocations[guilty] == "forward")
        else "backward",
        baseline.position(slot),
        (Location(*guilty, "allocated here"),) if guilty else (),
        subject=baseline.name(slot),
    )
    if not baseline.replayer.kernels.is_interpreted:
        return fault
    place = first_difference(*pair(baseline.result(PLAIN, FillEmptyMode(poison).during), baseline.plain, slot))
    return unwritten(baseline, fault, slot, place, poison, guilty)
