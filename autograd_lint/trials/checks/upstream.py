"""Change the incoming gradient: what backward returns must follow, also where forward has no derivative to check."""

from autograd_lint.trials.bench import Bench
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.nearby import other_seeds
from autograd_lint.trials.replay import PLAIN
from autograd_lint.trials.results import distance, norm, pair, tolerance

UNSCALED_ADVICE = "multiply every term by the incoming gradient, which is 1 only for an unscaled final loss"


def try_upstream(bench: Bench) -> Fault | None:
    given = [slot for slot, tensor in bench.plain.items() if slot.kind == "gradient" and norm(tensor)]
    if not given:
        return None
    scaled = bench.result(PLAIN, seeds=other_seeds(bench.seeds))
    # One that follows is enough: beside it, another may be meant to start the gradient of a side loss.
    for slot in given:
        if distance(*pair(scaled, bench.plain, slot)) > tolerance(bench.coarsest) * norm(bench.plain[slot]):
            return None
    text = f"{bench.name(given[0])} is not multiplied by the incoming gradient: it stays the same when that is scaled"
    return Fault("AGL406", text, UNSCALED_ADVICE, position=bench.position(given[0]))
