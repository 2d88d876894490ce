"""These checks find in-place edits of tensors that a Function does not own: inputs, grad_outputs and saved tensors."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from autograd_lint.evidence import locations, source
from autograd_lint.evidence.method import MethodCode
from autograd_lint.findings import Finding, Location
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardEvent, ForwardEvent
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import DERIVATIVES, DeferredFinding, after, error_in
from autograd_lint.tensors.containers import attribute_of, kept_on
from autograd_lint.tensors.predicates import aliases
from autograd_lint.torch_compat.functions import marked_dirty

if TYPE_CHECKING:
    from autograd_lint.static.outline import InPlaceEdit


def _edits_at(method: MethodCode, place: Location, names: list[str]) -> "list[InPlaceEdit]":
    """Return the edits on a line: those of the named tensor, or all where it goes by another name."""
    on_line = [edit for edit in source.edits(method) if edit.line == place.line]
    return [edit for edit in on_line if edit.name.partition("[")[0] in names] or on_line


def _only_reshapes(method: MethodCode, name: str) -> bool:
    names = [attribute_of(name)]
    by_line = [_edits_at(method, place, names) for place in locations.edits(method, names)]
    return bool(by_line) and all(edits and all(edit.only_reshapes for edit in edits) for edits in by_line)


@after(ForwardEvent, "AGL404", needs=lambda forward: forward.edited)
def undeclared_edits(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    call, ctx = forward.call, forward.ctx
    if not call.recording or not call.function.direct or "mark_dirty" in call.discarded:
        return
    for position in forward.edited:
        tensor = forward.args[position]
        marked = any(aliases(dirty, tensor) for dirty in marked_dirty(ctx) or ())
        if ctx.needs_input_grad[position] and not marked and any(aliases(output, tensor) for output in forward.outputs):
            yield DeferredFinding(partial(_not_marked_dirty, call, position), position)


def _not_marked_dirty(call: Call, position: int) -> Finding | None:
    forward, name = call.function.forward, call.name_of(position)
    if _only_reshapes(forward, name):
        return None
    places = [*locations.edits(forward, [attribute_of(name)])[:2], *locations.returns(forward, "returned here")[:1]]
    return call.finding(wording.not_marked_dirty(forward.title, name), *places)


@after(ForwardEvent, "AGL404", needs=lambda forward: forward.call.function.forward.names_data)
def input_data_edited(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    if forward.call.recording:
        yield DeferredFinding(partial(_edited_data, forward.call, forward.call.function.forward, "AGL404"))


@after(BackwardEvent, "AGL209", "AGL405", needs=lambda backward: backward.call.function.backward.names_data)
def data_edited_in_backward(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    for code in ("AGL209", "AGL405"):
        yield DeferredFinding(partial(_edited_data, backward.call, backward.call.function.backward, code), code)


def _edited_data(call: Call, method: MethodCode, code: str) -> Finding | None:
    """Report an edit through `tensor.data`. It does not bump the version counter, so only the source can show it."""
    proven = source.static_finding(method, code)
    if proven is None or not any(edit.through_data and edit.line == proven.line for edit in source.edits(method)):
        return None
    return call.finding(Wording(code, proven.message, proven.help), Location(proven.path, proven.line))


@after(BackwardEvent, "AGL405", needs=lambda backward: backward.edited)
def edited_gradients(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    call, grads = backward.call, backward.grads
    if not call.function.mapped:
        return
    for output in backward.edited:
        twins = [other for other in backward.edited if other != output and aliases(grads[other], grads[output])]
        yield DeferredFinding(partial(_edited_by_its_own_name, call, output, twins), output)


def _edited_by_its_own_name(call: Call, output: int, twins: list[int]) -> Finding | None:
    """Report an edited grad_output, unless the source edits it by the name of one of `twins`, which are the same
    tensor.
    """
    backward = call.function.backward
    edited = {name for name, _ in locations.all_edits(backward)}
    own, *others = (backward.parameter(call.parameter_for(index)) for index in (output, *twins))
    if own not in edited and not edited.isdisjoint(others):
        return None
    return None if _only_reshapes(backward, own) else edited_gradient(call, output)


def edited_gradient(call: Call, output: int, *failed: Location) -> Finding:
    backward = call.function.backward
    name = backward.parameter(call.parameter_for(output))
    places = [*failed, *locations.edits(backward, [attribute_of(name)], "edited here")[:3]] or locations.definition(
        backward
    )
    return call.finding(wording.gradient_edited(backward.title, name), *places)


@after(BackwardEvent, "AGL209", needs=lambda backward: backward.has_edited_saved)
def edited_saved(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    call, method = backward.call, backward.call.function.backward
    for label, reference in backward.saved_refs:
        if (tensor := reference.edited()) is None or not call.function.mapped:
            continue
        names = [name for name, value in backward.frame.f_locals.items() if value is tensor] if backward.frame else []
        harmful = any(aliases(result, tensor) for result in backward.results)
        if isinstance(label, int):
            call.edited_saved = True
            # A trainable input, or an output, belongs to the caller.
            harmful |= tensor.requires_grad
            names = names or [f"ctx.saved_tensors[{label}]"]
        elif label in call.kept_inputs or label in kept_on(backward.ctx):
            names = [f"{method.ctx_name}.{label}", *names]
        else:
            # What backward has taken off ctx is its own, unless the caller lent it.
            continue
        yield DeferredFinding(partial(_edited_saved, call, names, harmful), (label, harmful))


def _edited_saved(call: Call, names: list[str], harmful: bool) -> Finding | None:
    backward = call.function.backward
    places = locations.edits(backward, names, "edited here")
    if proven := source.static_finding(backward, "AGL209"):
        places = [*locations.on_lines(backward, [proven.line]), *places]
    elif not harmful or (places and any(edit.overwrites for edit in _edits_at(backward, places[0], names)[:1])):
        return None
    return _saved_mutation(call, names[0], places)


@error_in(DERIVATIVES, "AGL209")
def edited_by_an_earlier_backward(raised: MethodError) -> Finding | None:
    call = raised.call
    fits = call.edited_saved and call.unpacked_ids is None and raised.says("modified by an inplace operation")
    return _saved_mutation(call, "", []) if fits else None


def _saved_mutation(call: Call, name: str, places: list[Location]) -> Finding:
    backward = call.function.backward
    others = [
        location
        for edited, location in locations.all_edits(backward, "edited here")
        if edited not in backward.parameters
    ]
    places = (places or others)[:3] or locations.definition(backward)
    return call.finding(wording.saved_mutated(backward.title, name), *places, *call.saved())
