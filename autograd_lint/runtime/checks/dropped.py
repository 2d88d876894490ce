"""These checks decide whether None for an input that requires a gradient is a mistake or is meant."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from torch import Tensor

from autograd_lint.evidence import source
from autograd_lint.evidence.method import MethodCode
from autograd_lint.findings import Finding, Location
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardEvent
from autograd_lint.runtime.checks import grad_mode, returns
from autograd_lint.runtime.checks.containers import passes_gradients_itself
from autograd_lint.runtime.checks.registry import DeferredFinding, after
from autograd_lint.tensors import graph
from autograd_lint.tensors.containers import attribute_of
from autograd_lint.torch_compat import internals

if TYPE_CHECKING:
    from autograd_lint.static.outline import ReturnedEntry


@after(BackwardEvent, "AGL105", "AGL112", "AGL215", "AGL408", needs=lambda backward: backward.absent)
def dropped_gradients(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    call, function = backward.call, backward.call.function
    if not backward.absent or not backward.wanted or not function.mapped or call.returned is None:
        return
    if call.returned.whole is type(None):
        yield DeferredFinding(partial(returns.missing_return, call, 1), ("AGL105", call.returned.site))
    if "needs_input_grad" in function.backward.names:
        yield DeferredFinding(partial(_wrong_guard, call), "AGL215")
    if not call.argument_ids or call.discarded or passes_gradients_itself(function):
        return
    served = [index for index, result in enumerate(backward.results) if result is not None]
    # A straight-through estimator hands the gradient to an input that forward does not read.
    if any(index in backward.wanted and not function.forward.reads(call.slot_of(index)) for index in served):
        return
    served_tensors = {call.argument_ids[index] for index in served}
    unwanted = [index for index in served if index not in backward.wanted]
    # Where an output had no gradient, some inputs may rightly have none.
    outputs = zip(backward.histories, call.output_types, strict=False)
    excusable = not served or any(history is None and issubclass(kind, Tensor) for history, kind in outputs)
    nodes = dict(zip(returns.tensor_inputs(call), (node for node, _ in backward.ctx.next_functions), strict=False))
    for index in backward.absent:
        # An input whose value forward never reads is there for its shape, or to make backward run.
        matters = call.argument_ids[index] not in served_tensors and function.forward.reads(call.slot_of(index))
        if matters and internals.is_wanted(nodes[index]):
            explain = partial(_dropped, call, index, unwanted, bool(graph.leaves([nodes[index]])), excusable)
            yield DeferredFinding(explain, (index, call.returned.site, excusable))


def _wrong_guard(call: Call) -> Finding | None:
    if (proven := source.static_finding(call.function.backward, "AGL215")) is None or proven.severity == "error":
        return None
    words = Wording("AGL215", proven.message, proven.help, "warning")
    return call.finding(words, Location(proven.path, proven.line), *returns.places(call, note="returned here"))


def _dropped(call: Call, index: int, unwanted: list[int], is_leaf: bool, excusable: bool) -> Finding | None:
    """Report a missing gradient unless it is meant. `unwanted` lists the inputs that get one and require none."""
    backward, name, slot = call.function.backward, call.name_of(index), call.slot_of(index)
    if excusable and not _is_never_computed(call, slot):
        return None
    if cause := grad_mode.cause(call, f"`{name}` gets no gradient", returns.places(call, slot, note="returned here")):
        return cause
    guarded = "needs_input_grad" in backward.names
    entries = [entry for entry in _entries(call, slot) if entry]
    if {"grad", "autograd"} <= backward.names and not any(entry.is_none for entry in entries):
        # autograd.grad(allow_unused=True) has found that the input played no part.
        return None
    if (guarded and _wrong_guard(call)) or (not is_leaf and _is_flat_in(call.function.forward, attribute_of(name))):
        return None
    # As when a branch of forward does not use the input.
    on_some_paths = any(entry.is_none or (entry.may_be_none and not guarded) for entry in entries)
    if on_some_paths and any(not entry.is_none for entry in entries) and call.argument_ids[index] not in call.saved_ids:
        return None
    message = f"{backward.title} returns None for `{name}`, which requires a gradient and so will not train"
    advice = f"return its gradient; if it is meant to be a constant here, pass `{name}.detach()` to apply"
    if unwanted:
        advice = f"check the order: `{call.name_of(unwanted[0])}` gets a gradient, and requires none. Or {advice}"
    return call.finding(Wording("AGL112", message, advice), *returns.places(call, slot))


def _is_never_computed(call: Call, slot: int) -> bool:
    """Return whether backward gives other inputs a gradient, and this one on no path."""
    others = [entry for other in range(call.input_count) if other != slot for entry in _entries(call, other)]
    never = all(entry and entry.is_none for entry in _entries(call, slot))
    return never and any(entry and not entry.is_none for entry in others)


def _entries(call: Call, slot: int) -> "list[ReturnedEntry | None]":
    """Return one entry of each of backward's return statements, with None where it is unknown."""
    found = [statement.slots for statement in source.returns(call.function.backward) if not statement.implicit]
    return [slots[slot] if slots and slot < len(slots) else None for slots in found]


def _is_flat_in(forward: MethodCode, name: str) -> bool:
    """Return whether the true gradient for a parameter is zero almost everywhere, as that of a threshold is."""
    result = source.dependence(forward)
    return result is not None and name in forward.parameters and not result.on({name})
