"""Results of backward that torch accepts, and that are probably not what was meant."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from autograd_lint.findings import Finding
from autograd_lint.runtime import bytecode, source, spots, usage
from autograd_lint.runtime.call import Call
from autograd_lint.runtime.checks import returns
from autograd_lint.runtime.diagnosis import Hazard, finding
from autograd_lint.runtime.subject import Method
from autograd_lint.runtime.tensors import is_inexact, is_tensor, readable

# An output that is only there to make backward run, as when the real gradient comes from another process.
_TOKEN = re.compile(r"[\w.]+\.(new_)?(empty|ones|zeros)(_like)?\(")


def integers(call: Call, entries: dict[int, Any]) -> Iterator[Hazard]:
    """`entries` are those for the inputs that require a gradient."""
    for index, entry in entries.items():
        if entry is not None and not is_inexact(entry):
            yield Hazard(("AGL111", call.subject.key, index), partial(_integer, call, index, entry.dtype))


def _integer(call: Call, index: int, dtype: torch.dtype) -> Finding:
    message = (
        f"{call.subject.backward.title} returns a gradient of {dtype} for `{call.name_of(index)}`; "
        "torch casts it back silently, but any fractions are already lost"
    )
    advice = "compute it in the dtype of the incoming gradient, as in `torch.zeros_like(grad)`"
    return finding("AGL111", message, returns.places(call, call.slot_of(index)), advice, "warning")


def ignored(call: Call, flags: Sequence[bool], grads: Sequence[Any], results: Sequence[Any]) -> Iterator[Hazard]:
    """The loss depends on an output whose gradient backward never reads."""
    subject = call.subject
    unread = [not subject.backward.reads(call.parameter_for(output)) for output in range(len(grads))]
    given = [result for result in results if is_tensor(result)]
    frozen = {identity for identity, flag in zip(call.argument_ids, flags, strict=False) if not flag}
    for output, (grad, identity) in enumerate(zip(grads, call.output_ids, strict=False)):
        if identity in frozen and len(grads) > 1:
            continue
        if not (given and unread[output] and is_tensor(grad) and is_inexact(grad)):
            continue
        # Zeros are the right answer for a flat function, and what an output that the loss does not use is given.
        evidence = given if all(unread) else [grad]
        if not all(map(readable, evidence)):
            yield Hazard(("AGL406", subject.key, output, "unread"), partial(_ignored, call, output, proven=False))
        elif any(tensor.any() for tensor in evidence):
            yield Hazard(("AGL406", subject.key, output), partial(_ignored, call, output, proven=True))


def _ignored(call: Call, output: int, proven: bool) -> Finding | None:
    subject = call.subject
    backward = subject.backward
    if not proven and source.static_finding(backward, "AGL406") is None:
        return None
    outline = source.outline(subject.forward)
    if outline and outline.returns and all(_TOKEN.match(statement.text) for statement in outline.returns):
        return None
    name = backward.parameter(call.parameter_for(output))
    if len(call.output_ids) <= 1:
        message = f"{backward.title} never reads `{name}`, so whatever scales the output is lost from the gradient"
        places = [*returns.places(call), *spots.definition(backward, f"`{name}` is not read")]
        return finding("AGL406", message, places, f"multiply each returned gradient by `{name}`")
    message = (
        f"the loss depends on output {output + 1} of {subject.name}, but backward never reads its gradient, `{name}`"
    )
    places = [*spots.definition(backward), *spots.returns(subject.forward, "the outputs")[:2], *spots.called(call)]
    advice = f"add the contribution of `{name}`; if that output is a constant, call `ctx.mark_non_differentiable` on it"
    return finding("AGL406", message, places, advice)


def saved_as_tensor(call: Call) -> Iterator[Hazard]:
    """A tuple of one that raised nothing, as in `mask == 0`. Only the source can tell what was done with it."""
    if len(call.unpacked_ids or ()) == 1 and bytecode.bound_whole(call.subject.backward.code, "saved_tensors"):
        yield Hazard(("AGL201", call.subject.key), partial(_saved_as_tensor, call))


def _saved_as_tensor(call: Call) -> Finding | None:
    backward = call.subject.backward
    bindings = bytecode.bound_whole(backward.code, "saved_tensors")
    if all(usage.only_as_sequence(backward.code, name) for name in bindings):
        return None
    if (proven := source.static_finding(backward, "AGL201")) is None:
        return None
    name, site = next(iter(bindings.items()))
    message = f"{backward.title} uses `{name}` as a tensor, but it is ctx.saved_tensors, a tuple of 1 tensor"
    related = [spots.Spot(place.path, place.line, place.message) for place in proven.related]
    places = [*spots.at(site), *related[:3], *spots.called(call)]
    return finding("AGL201", message, places, f"write `({name},) = {backward.ctx_name}.saved_tensors`", proven.severity)


def not_finite(call: Call, grads: Sequence[Any], results: Sequence[Any]) -> Iterator[Hazard]:
    """Reads values, and so waits for the device. It runs only when selected."""
    dense = [(n, t) for n, t in enumerate(results) if is_tensor(t) and t.layout is torch.strided and not t.is_meta]
    for index, result in dense:
        if result.isnan().any() and all(grad.isfinite().all() for grad in grads if is_tensor(grad)):
            yield Hazard(("AGL113", call.subject.key, index), partial(_not_finite, call, index))


def _not_finite(call: Call, index: int) -> Finding:
    message = f"{call.subject.backward.title} turns finite gradients into NaN for `{call.name_of(index)}`"
    advice = "look for 0/0, 0*inf, or a log or root outside its domain, and guard it before it is computed"
    return finding("AGL113", message, returns.places(call, call.slot_of(index)), advice)


def apply_returns_nothing(cls: Any) -> Finding | None:
    function = getattr(cls.apply, "__func__", cls.apply)
    code = getattr(function, "__code__", None)
    if code is None or not bytecode.returns_only_none(code):
        return None
    override = Method(f"{cls.__name__}.apply", code, None, 0, 0)
    message = f"{override.title} overrides torch's and returns nothing, so its caller gets None"
    places = [*spots.reads(override, "apply"), *spots.definition(override, "the override")]
    return finding("AGL105", message, places, "write `return super().apply(...)`")
