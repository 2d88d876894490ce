"""Freeze each trainable input in turn: the other gradients must not change."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.bench import Bench
from autograd_lint.trials.errors import BackwardRaised, ForwardRaised, Inapplicable, Raised, headline
from autograd_lint.trials.faults import Fault, raising
from autograd_lint.trials.replay import Variation
from autograd_lint.trials.results import Slot

_ADVICE = (
    "a gradient often needs the other inputs: save and compute by the flag in `ctx.needs_input_grad` of the gradient "
    "that is made, not of the tensor that is used"
)


def try_frozen(bench: Bench) -> Fault | None:
    together: dict[object, list[int]] = defaultdict(list)
    for index in bench.trainable:
        if bench.inputs[index].is_direct and not bench.inputs[index].is_held_too:
            together[bench.case.fellows.get(bench.inputs[index].position, index)].append(index)
    # The function sees those that it also reaches by closure as they really are.
    chosen = [indices for indices in together.values() if bench.replayer.borrowed.keys().isdisjoint(indices)]
    if len(together) < 2 or not chosen:
        raise Inapplicable
    for indices in chosen:
        given = bench.inputs[indices[0]]
        try:
            slot = bench.changed_by(partial(_with_frozen, bench, indices))
        except ForwardRaised:  # Its caller chooses, so it may refuse.
            continue
        except BackwardRaised as failure:
            return _raising(given.name, given.position, failure)
        if slot is not None:
            text = f"{bench.name(slot)} changes when `{given.name}` does not require grad"
            return Fault("AGL604", text, _ADVICE, position=bench.position(slot), involves_saving=True)
    return None


def _with_frozen(bench: Bench, indices: list[int], base: Variation) -> Slot | None:
    found, expected = bench.result(replace(base, trains=dict.fromkeys(indices, False))), bench.unvaried(base)
    # An output may be there only to serve backward, and be left out when it does not.
    outputs = [slot for slot in {*found, *expected} if slot.kind == "output" and slot.number not in bench.seeds]
    # A Module's parameters may be served by backward alone, which runs only if an argument of apply trains.
    inner = [index for index in bench.trainable if bench.inputs[index].belongs_to_module]
    lost = [Slot("gradient", index) for index in (*indices, *inner) if Slot("gradient", index) not in found]
    return bench.differing(found, expected, ignored=[*lost, *outputs])


def frozen_culprit(bench: Bench, failure: BackwardRaised) -> Fault | None:
    """For a call whose backward raises as it is: whether it is because an input is frozen."""
    for index, given in enumerate(bench.inputs):
        if given.is_direct and is_inexact(given.original) and not given.trains:
            try:
                bench.result(Variation(trains={index: True}))
            except Raised:
                continue
            return _raising(given.name, given.position, failure)
    return None


def _raising(name: str, position: int, failure: BackwardRaised) -> Fault:
    text = f"backward raises when `{name}` does not require grad: {headline(failure.__cause__)}"
    return raising(Fault("AGL604", text, _ADVICE, position=position, involves_saving=True), failure)
