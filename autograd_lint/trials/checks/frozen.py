"""Freeze each trainable input in turn: the other gradients must not change."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.data.results import ResultKey
from autograd_lint.trials.errors import BackwardRaised, Inapplicable, Raised, headline
from autograd_lint.trials.faults import Fault, joined, raising
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import Variation

_ADVICE = (
    "a gradient often needs the other inputs: save and compute by the flag in `ctx.needs_input_grad` of the gradient "
    "that is made, not of the tensor that is used"
)


def try_frozen(baseline: Baseline) -> Fault | None:
    together: dict[object, list[int]] = defaultdict(list)
    for index in baseline.trainable:
        if baseline.inputs[index].is_direct and not baseline.inputs[index].is_held_too:
            together[baseline.case.rank_groups.get(baseline.inputs[index].position, index)].append(index)
    # The function sees an argument that it also reaches by closure as it really is. And only a leaf can be frozen.
    borrowed = baseline.replayer.borrowed.items()
    fixed = {index for index, real in borrowed if not (baseline.inputs[index].is_captured and real.is_leaf)}
    chosen = [indices for indices in together.values() if fixed.isdisjoint(indices)]
    if len(together) < 2 or not chosen:
        raise Inapplicable
    return joined(_try_freezing(baseline, indices) for indices in chosen)


def _try_freezing(baseline: Baseline, indices: list[int]) -> Fault | None:
    given = baseline.inputs[indices[0]]
    try:
        slot = baseline.changed_by(partial(_with_frozen, baseline, indices))
    except Raised as failure:
        # The caller chooses what is frozen, so forward may turn the call down, but only on purpose.
        if failure.method == "forward" and failure.is_deliberate:
            return None
        return _raising(given.name, given.position, failure)
    if slot is None:
        return None
    fault = baseline.fault("AGL604", slot, f"changes when `{given.name}` does not require grad", _ADVICE)
    return replace(fault, involves_saving=True)


def _with_frozen(baseline: Baseline, indices: list[int], base: Variation) -> ResultKey | None:
    found, expected = baseline.result(replace(base, trains=dict.fromkeys(indices, False))), baseline.unvaried(base)
    # An output may be there only to serve backward, and be left out when it does not.
    outputs = [
        slot for slot in {*found, *expected} if slot.kind == "output" and slot.number not in baseline.grad_outputs
    ]
    # A Module's parameters may be served by backward alone, which runs only if an argument of apply trains.
    inner = [index for index in baseline.trainable if baseline.inputs[index].belongs_to_module]
    lost = [ResultKey("gradient", index) for index in (*indices, *inner) if ResultKey("gradient", index) not in found]
    return baseline.differing(found, expected, ignored=[*lost, *outputs])


def frozen_culprit(baseline: Baseline, failure: BackwardRaised) -> Fault | None:
    """Return the fault of a call whose backward raises only because an input is frozen."""
    for index, given in enumerate(baseline.inputs):
        if given.is_direct and is_inexact(given.original) and not given.trains:
            try:
                baseline.result(Variation(trains={index: True}))
            except Raised:
                continue
            return _raising(given.name, given.position, failure)
    return None


def _raising(name: str, position: int, failure: Raised) -> Fault:
    text = f"{failure.method} raises when `{name}` does not require grad: {headline(failure.__cause__)}"
    return raising(
        Fault("AGL604", text, _ADVICE, failure.method, position, involves_saving=True, subject=name), failure
    )
