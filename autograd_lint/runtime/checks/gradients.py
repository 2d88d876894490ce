"""These checks find results of backward that torch accepts, and that are probably not what was meant."""

from collections.abc import Iterator
from functools import partial

import torch

from autograd_lint.evidence import locations, source
from autograd_lint.findings import Finding
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardEvent
from autograd_lint.runtime.checks import returns
from autograd_lint.runtime.checks.registry import DeferredFinding, after
from autograd_lint.tensors.predicates import is_inexact, is_tensor, readable


@after(BackwardEvent, "AGL111", needs=lambda backward: backward.integral)
def integer_gradients(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    if backward.wanted and backward.call.function.mapped:
        for index in backward.integral:
            yield DeferredFinding(partial(_integer, backward.call, index, backward.results[index].dtype), index)


def _integer(call: Call, index: int, dtype: torch.dtype) -> Finding:
    message = (
        f"{call.function.backward.title} returns a gradient of {dtype} for `{call.name_of(index)}`; "
        "torch casts it back silently, but any fractions are already lost"
    )
    advice = "compute it in the dtype of the incoming gradient, as in `torch.zeros_like(grad)`"
    return call.finding(Wording("AGL111", message, advice, "warning"), *returns.places(call, call.slot_of(index)))


@after(BackwardEvent, "AGL406", needs=lambda backward: backward.call.function.backward.may_ignore_an_argument)
def ignored_gradients(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    """Report an output on which the loss depends, but whose gradient backward never reads."""
    call, grads = backward.call, backward.grads
    if not backward.wanted or not call.function.mapped:
        return
    unread = [output for output in range(len(grads)) if not call.function.backward.reads(call.parameter_for(output))]
    for output in unread:
        given = [result for result in backward.results if result is not None]
        frozen = [identity for index, identity in enumerate(call.argument_ids) if index not in backward.wanted]
        handed_back = len(call.output_ids) > 1 and call.output_ids[output] in frozen
        if not given or not is_inexact(grads[output]) or handed_back:
            continue
        # Zeros are the right answer for a flat function, and what an output that the loss does not use is given.
        evidence = given if len(unread) == len(grads) else [grads[output]]
        seen = all(map(readable, evidence))
        if not seen or any(tensor.any() for tensor in evidence):
            yield DeferredFinding(partial(_ignored, call, output, seen), (output, seen))


def _ignored(call: Call, output: int, seen: bool) -> Finding | None:
    function, backward = call.function, call.function.backward
    if not seen and source.static_finding(backward, "AGL406") is None:
        return None
    # A constant output is only there to make backward run, as when the real gradient comes from another process.
    if (outline := source.outline(function.forward)) and outline.returns_a_constant:
        return None
    name = backward.parameter(call.parameter_for(output))
    if len(call.output_ids) <= 1:
        places = [*returns.places(call), *locations.definition(backward, f"`{name}` is not read")]
        return call.finding(wording.gradient_ignored(backward.title, name), *places)
    message = (
        f"the loss depends on output {output + 1} of {function.name}, but backward never reads its gradient, `{name}`"
    )
    advice = f"add the contribution of `{name}`; if that output is a constant, call `ctx.mark_non_differentiable` on it"
    places = [*locations.definition(backward), *locations.returns(function.forward, "the outputs")[:2]]
    return call.finding(Wording("AGL406", message, advice), *places)


@after(BackwardEvent, "AGL113")
def not_finite(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    """Report a backward that turns finite gradients into NaN. This reads values, and so waits for the device."""
    function = backward.call.function
    if not (function.direct and function.mapped and backward.wanted):
        return
    for index, result in enumerate(backward.results):
        dense = result is not None and result.layout is torch.strided and not result.is_meta
        if dense and result.isnan().any() and all(grad.isfinite().all() for grad in backward.grads if is_tensor(grad)):
            yield DeferredFinding(partial(_not_finite, backward.call, index), index)


def _not_finite(call: Call, index: int) -> Finding:
    message = f"{call.function.backward.title} turns finite gradients into NaN for `{call.name_of(index)}`"
    advice = "look for 0/0, 0*inf, or a log or root outside its domain, and guard it before it is computed"
    return call.finding(Wording("AGL113", message, advice), *returns.places(call, call.slot_of(index)))
