"""Put other calls in between: a result may depend only on its own."""

from dataclasses import replace

from autograd_lint.trials.data.results import ResultKey, Results
from autograd_lint.trials.data.values import same_values
from autograd_lint.trials.errors import BackwardRaised, ForwardRaised, Inconclusive, Raised, Refused, headline
from autograd_lint.trials.faults import Fault, raising
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.perturbations import other_grad_outputs
from autograd_lint.trials.replaying.replayer import PLAIN, gradients_of, outputs_of

_OWN_MEMORY = "keep what backward needs on ctx, in memory of its own: not on the class, in a global or in a workspace"


def try_state(baseline: Baseline) -> Fault | None:
    for scene in (_later_call, _two_forwards, second_backward):
        try:
            if fault := scene(baseline):
                return fault
        except Raised as failure:  # The other call has values of ours, which may be outside the function's domain.
            if failure.is_fatal:
                raise
        except Refused:
            raise
        except Inconclusive:  # With other values, an output has another shape.
            continue
    return None


def _later_call(baseline: Baseline) -> Fault | None:
    with baseline.replayer.replay() as replay:
        first = replay.forward(PLAIN)
        gradients = replay.backward(first, replay.prepare(first, baseline.grad_outputs))
        before = outputs_of(first) | gradients_of(gradients)
        later = replay.forward(baseline.shrunk, reseed=False)
        replay.backward(later, replay.prepare(later, other_grad_outputs(baseline.grad_outputs)))
        after = outputs_of(first) | gradients_of(gradients)
    for slot in _differentiable(baseline, before):
        if not same_values(before[slot], after[slot]):
            text = "is overwritten by a later call: it lies in memory that calls share"
            return baseline.fault("AGL606", slot, text, "return a `clone()` of the workspace")
    return None


def _differentiable(baseline: Baseline, result: Results) -> list[ResultKey]:
    """Return the results that must not be shared. Others may be views of a running statistic, or of a parameter."""
    lent = [ResultKey("gradient", index) for index in baseline.replayer.borrowed]
    return [
        slot
        for slot in result
        if slot not in lent and (slot.kind == "gradient" or slot.number in baseline.grad_outputs)
    ]


def _two_forwards(baseline: Baseline) -> Fault | None:
    if baseline.replayer.borrowed or baseline.draws_privately:
        return None
    with baseline.replayer.replay() as replay:
        first = replay.forward(PLAIN)
        result = outputs_of(first)
        try:
            replay.forward(replace(baseline.shrunk, float_factor=0.75), reseed=False)
        except ForwardRaised:  # It may insist on its options.
            replay.forward(baseline.shrunk, reseed=False)
        try:
            result |= gradients_of(replay.backward(first, replay.prepare(first, baseline.grad_outputs)))
        except BackwardRaised as failure:
            text = f"backward raises when another forward runs before it: {headline(failure.__cause__)}"
            return raising(Fault("AGL606", text, _OWN_MEMORY, involves_saving=True), failure)
    if (slot := baseline.differing(result)) is None:
        return None
    text = f"{baseline.name(slot)} changes when another forward runs before this call's backward"
    return Fault("AGL606", text, _OWN_MEMORY, position=baseline.position(slot), involves_saving=True)


def second_backward(baseline: Baseline) -> Fault | None:
    # A buffer among the arguments, like a generator, is plainly meant to move with each pass.
    if baseline.warmup.backward_writes or baseline.draws_privately:
        return None
    with baseline.replayer.replay() as replay:
        forward = replay.forward(PLAIN)
        result = outputs_of(forward)
        replay.backward(forward, replay.prepare(forward, baseline.grad_outputs), keep=True)
        try:
            result |= gradients_of(replay.backward(forward, replay.prepare(forward, baseline.grad_outputs)))
        except BackwardRaised as failure:
            # Only a caller who retains the graph asks for a second pass, so backward may say that it has none.
            if failure.is_refusal:
                return None
            text = f"backward raises in a second pass over one graph: {headline(failure.__cause__)}"
            advice = "leave on ctx what backward needs, or give it to `save_for_backward`, which frees it in time"
            return raising(Fault("AGL606", text, advice, involves_saving=True, is_hazard=True), failure)
    if (slot := baseline.differing(result)) is None:
        return None
    text = f"{baseline.name(slot)} changes in a second backward pass over one graph"
    advice = "do not edit in place what forward saved or kept on ctx, and clear a workspace before adding to it"
    if slot.kind == "gradient" and (name := baseline.replayer.sinks.get(slot.number)):
        advice = f"add to `.{name}`, which holds the gradients of earlier passes, and do not overwrite it"
    return Fault("AGL606", text, advice, position=baseline.position(slot), involves_saving=True)
