"""None for an input that requires a gradient: a mistake, or one of the ways in which it is meant."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from autograd_lint.findings import Finding
from autograd_lint.runtime import source, spots
from autograd_lint.runtime.call import Call
from autograd_lint.runtime.checks import grad_mode, returns
from autograd_lint.runtime.checks.containers import passes_gradients_itself
from autograd_lint.runtime.diagnosis import Hazard, finding
from autograd_lint.runtime.subject import Method
from autograd_lint.runtime.tensors import attribute_of

if TYPE_CHECKING:
    from autograd_lint.static.outline import Slot


def missing(call: Call, ctx: Any, absent: list[int], results: Sequence[Any]) -> Iterator[Hazard]:
    """`absent` are the inputs that require a gradient and were given None."""
    subject, flags = call.subject, ctx.needs_input_grad
    assert call.returned is not None
    if call.returned.whole is type(None):
        yield Hazard(("AGL105", subject.key, call.returned.site), partial(returns.missing_return, call, 1))
    if "needs_input_grad" in subject.backward.names:
        yield Hazard(("AGL215", subject.key), partial(_wrong_guard, call))
    served = [index for index, result in enumerate(results[: len(call.argument_ids)]) if result is not None]
    # Where an output had no gradient, some inputs may rightly have none.
    unmaterialized = any(
        grad is None
        for grad, kind in zip(call.incoming, call.output_types, strict=False)
        if issubclass(kind, torch.Tensor)
    )
    if not call.argument_ids or call.discarded or passes_gradients_itself(subject):
        return
    # A straight-through estimator hands the gradient to an input that forward does not read.
    if any(flags[index] and not subject.forward.reads(call.slot_of(index)) for index in served):
        return
    served_tensors = {call.argument_ids[index] for index in served}
    unwanted = [index for index in served if not flags[index]]
    for index in filter(partial(returns.is_wanted, call, ctx), absent):
        # An input whose value forward never reads is there for its shape, or to make backward run.
        if call.argument_ids[index] not in served_tensors and subject.forward.reads(call.slot_of(index)):
            explain = partial(_dropped, call, index, unwanted, returns.is_leaf(call, ctx, index))
            excusable = unmaterialized or not served
            key = ("AGL112", subject.key, index, call.returned.site, excusable)
            yield Hazard(key, partial(_if_never_computed, call, index, explain) if excusable else explain)


def _if_never_computed(call: Call, index: int, explain: Callable[[], Finding | None]) -> Finding | None:
    """This call alone proves nothing. But does backward give other inputs a gradient, and this one on no path?"""
    slot = call.slot_of(index)
    others = [entry for other in range(call.input_count) if other != slot for entry in _entries(call, other)]
    never = all(entry and entry.is_none for entry in _entries(call, slot))
    return explain() if never and any(entry and not entry.is_none for entry in others) else None


def _wrong_guard(call: Call) -> Finding | None:
    if (proven := source.static_finding(call.subject.backward, "AGL215")) is None or proven.severity == "error":
        return None
    places = [spots.Spot(proven.path, proven.line), *returns.places(call, note="returned here")]
    return finding("AGL215", proven.message, places, proven.help, "warning")


def _dropped(call: Call, index: int, unwanted: list[int], is_leaf: bool) -> Finding | None:
    """`unwanted` are the inputs that were given a gradient and require none."""
    backward, name, slot = call.subject.backward, call.name_of(index), call.slot_of(index)
    if cause := grad_mode.cause(call, f"`{name}` gets no gradient", returns.places(call, slot, note="returned here")):
        return cause
    guarded = "needs_input_grad" in backward.names
    entries = _entries(call, slot)
    if {"grad", "autograd"} <= backward.names and not any(entry and entry.is_none for entry in entries):
        # autograd.grad(allow_unused=True) has found that the input played no part.
        return None
    if (guarded and _wrong_guard(call)) or (not is_leaf and _is_flat_in(call.subject.forward, name)):
        return None
    # As when a branch of forward does not use the input.
    chosen = any(entry and not entry.is_none for entry in entries) and any(
        entry and (entry.is_none or (entry.may_be_none and not guarded)) for entry in entries
    )
    if chosen and call.argument_ids[index] not in call.saved_ids:
        return None
    message = f"{backward.title} returns None for `{name}`, which requires a gradient and so will not train"
    advice = f"return its gradient; if it is meant to be a constant here, pass `{name}.detach()` to apply"
    if unwanted:
        advice = f"check the order: `{call.name_of(unwanted[0])}` gets a gradient, and requires none. Or {advice}"
    return finding("AGL112", message, returns.places(call, slot), advice)


def _entries(call: Call, slot: int) -> "list[Slot | None]":
    """One slot of each return statement; None where it is unknown."""
    outline = source.outline(call.subject.backward)
    found = [statement.slots for statement in outline.returns if not statement.implicit] if outline else [None]
    return [slots[slot] if slots and slot < len(slots) else None for slots in found]


def _is_flat_in(forward: Method, name: str) -> bool:
    """Whether its true gradient is zero almost everywhere, as that of a threshold is."""
    from autograd_lint.static.smoothness import Varies, trace

    traced = trace(source.text_of(forward.path), forward.code.co_firstlineno, {attribute_of(name)})
    return traced is not None and attribute_of(name) in forward.parameters and traced.result is Varies.NO
