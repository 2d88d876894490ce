"""Put other calls in between: a result may depend only on its own."""

from contextlib import suppress
from dataclasses import replace

from autograd_lint.trials.bench import Bench
from autograd_lint.trials.errors import ForwardRaised, Raised, Refused, Unchecked
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.nearby import other_seeds
from autograd_lint.trials.replay import PLAIN, gradients_of, outputs_of
from autograd_lint.trials.results import Result, Slot
from autograd_lint.trials.values import same_values


def try_state(bench: Bench) -> Fault | None:
    for scene in (_later_call, _two_forwards, second_backward):
        try:
            # Refusing is loud, and can be deliberate.
            with suppress(Raised):
                if fault := scene(bench):
                    return fault
        except Refused:
            raise
        except Unchecked:  # With other values, an output has another shape.
            continue
    return None


def _later_call(bench: Bench) -> Fault | None:
    with bench.replayer.replay() as replay:
        first = replay.forward(PLAIN)
        gradients = replay.backward(first, replay.incoming(first, bench.seeds))
        before = outputs_of(first) | gradients_of(gradients)
        later = replay.forward(bench.shrunk, reseed=False)
        replay.backward(later, replay.incoming(later, other_seeds(bench.seeds)))
        after = outputs_of(first) | gradients_of(gradients)
    for slot in _differentiable(bench, before):
        if not same_values(before[slot], after[slot]):
            text = f"{bench.name(slot)} is overwritten by a later call: it lies in memory that calls share"
            return Fault("AGL606", text, "return a `clone()` of the workspace", slot.method, bench.position(slot))
    return None


def _differentiable(bench: Bench, result: Result) -> list[Slot]:
    """Other outputs can be meant as a view of a running statistic. So can a parameter that is lent for each call."""
    lent = [Slot("gradient", index) for index in bench.replayer.borrowed]
    return [slot for slot in result if slot not in lent and (slot.kind == "gradient" or slot.number in bench.seeds)]


def _two_forwards(bench: Bench) -> Fault | None:
    if bench.replayer.borrowed or bench.draws_privately:
        return None
    with bench.replayer.replay() as replay:
        first = replay.forward(PLAIN)
        result = outputs_of(first)
        try:
            replay.forward(replace(bench.shrunk, float_factor=0.75), reseed=False)
        except ForwardRaised:  # It may insist on its options.
            replay.forward(bench.shrunk, reseed=False)
        result |= gradients_of(replay.backward(first, replay.incoming(first, bench.seeds)))
    if (slot := bench.differing(result)) is None:
        return None
    text = f"{bench.name(slot)} changes when another forward runs before this call's backward"
    advice = "keep what backward needs on ctx, in memory of its own: not on the class, in a global or in a workspace"
    return Fault("AGL606", text, advice, position=bench.position(slot), involves_saving=True)


def second_backward(bench: Bench) -> Fault | None:
    # A buffer among the arguments, like a generator, is plainly meant to move with each pass.
    if bench.survey.backward_writes or bench.draws_privately:
        return None
    with bench.replayer.replay() as replay:
        forward = replay.forward(PLAIN)
        result = outputs_of(forward)
        replay.backward(forward, replay.incoming(forward, bench.seeds), keep=True)
        result |= gradients_of(replay.backward(forward, replay.incoming(forward, bench.seeds)))
    if (slot := bench.differing(result)) is None:
        return None
    text = f"{bench.name(slot)} changes in a second backward pass over one graph"
    advice = "do not edit in place what forward saved or kept on ctx, and clear a workspace before adding to it"
    if slot.kind == "gradient" and (name := bench.replayer.sinks.get(slot.number)):
        advice = f"add to `.{name}`, which holds the gradients of earlier passes, and do not overwrite it"
    return Fault("AGL606", text, advice, position=bench.position(slot), involves_saving=True)
