"""Change the incoming gradient: what backward returns must follow, also where forward has no derivative to check."""

from autograd_lint.trials.data.results import distance, norm, pair, tolerance
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.perturbations import other_grad_outputs
from autograd_lint.trials.replaying.replayer import PLAIN

UNSCALED_ADVICE = "multiply every term by the incoming gradient, which is 1 only for an unscaled final loss"


def try_upstream(baseline: Baseline) -> Fault | None:
    given = [slot for slot, tensor in baseline.plain.items() if slot.kind == "gradient" and norm(tensor)]
    if not given:
        return None
    scaled = baseline.result(PLAIN, grad_outputs=other_grad_outputs(baseline.grad_outputs))
    # One that follows is enough: beside it, another may be meant to start the gradient of a side loss.
    for slot in given:
        if distance(*pair(scaled, baseline.plain, slot)) > tolerance(baseline.coarsest) * norm(baseline.plain[slot]):
            return None
    text = (
        f"{baseline.name(given[0])} is not multiplied by the incoming gradient: it stays the same when that is scaled"
    )
    return Fault("AGL406", text, UNSCALED_ADVICE, position=baseline.position(given[0]))
