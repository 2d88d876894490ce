"""Fill what `torch.empty` gives with one value, then another: no result may depend on it."""

import math

from torch import Tensor

from autograd_lint.findings import Location
from autograd_lint.trials.allocations import Filling, Line
from autograd_lint.trials.bench import Bench
from autograd_lint.trials.errors import Impossible, Raised
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.kernel_lines import first_difference, unwritten
from autograd_lint.trials.replay import PLAIN
from autograd_lint.trials.results import Slot, numbers, pair

# A maximum can pass over NaN, and a product with zero over any number. The plain replay had zeros.
_POISONS = (math.nan, 97.0)
_LINES_TRIED = 24


def try_poison(bench: Bench) -> Fault | None:
    if not bench.replayer.allows_modes:
        raise Impossible("it cannot run under a dispatch mode, so its allocations cannot be seen")
    if not bench.survey.allocations:
        return None
    has_placeholders = False
    for poison in _POISONS:
        slot, placeholders = _spoilt(bench, Filling(poison))
        if slot is not None:
            return _fault(bench, slot, poison)
        has_placeholders |= placeholders
    if not has_placeholders:
        # Filling is slow, and the other trials can now do without.
        bench.replayer.standing.clear()
    return None


def _spoilt(bench: Bench, filling: Filling) -> tuple[Slot | None, bool]:
    """Return the first result that changes, and whether any output is a placeholder."""
    try:
        result = bench.result(PLAIN, filling.during)
    except Raised:  # It may check for NaN itself, which is loud.
        return None, True
    placeholders = [slot for slot in result if _is_placeholder(bench, slot, result[slot])]
    return bench.differing(result, ignored=placeholders), bool(placeholders)


def _is_placeholder(bench: Bench, slot: Slot, poisoned: Tensor) -> bool:
    """Return whether an output is never written at all, and so is a token or scratch space for backward."""
    if slot.kind != "output" or slot not in bench.plain or (slot.number in bench.seeds and poisoned.numel() > 1):
        return False
    return bool((numbers(poisoned) != 0).all()) and not numbers(bench.plain[slot]).any()


def _fault(bench: Bench, slot: Slot, poison: float) -> Fault:
    lines = list(bench.survey.allocations)[:_LINES_TRIED]
    guilty: Line | None = next((line for line in lines if _spoilt(bench, Filling(poison, line))[0] == slot), None)
    fault = Fault(
        "AGL602",
        f"{bench.name(slot)} depends on what an uninitialised tensor happened to hold",
        "allocate it with `zeros` in place of `empty`, or write every element before it is read or returned",
        "forward"
        if slot.kind == "output" or (guilty and bench.survey.allocations[guilty] == "forward")
        else "backward",
        bench.position(slot),
        (Location(*guilty, "allocated here"),) if guilty else (),
        subject=bench.name(slot),
    )
    if not bench.replayer.kernels.is_interpreted:
        return fault
    place = first_difference(*pair(bench.result(PLAIN, Filling(poison).during), bench.plain, slot))
    return unwritten(bench, fault, slot, place, poison, guilty)
