"""These checks look at what forward leaves on ctx: calls that replace each other, and tensors as attributes."""

from collections.abc import Iterator
from functools import partial
from types import FunctionType
from typing import Any

from autograd_lint.evidence import bytecode, locations, source
from autograd_lint.findings import Finding, Location
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import BackwardEvent, ForwardEvent
from autograd_lint.runtime.checks.registry import DeferredFinding, after
from autograd_lint.tensors.containers import attribute_of, is_container, kept_on, members
from autograd_lint.tensors.predicates import PLAIN_OR_ATOM, is_tensor
from autograd_lint.torch_compat import functions, internals


@after(ForwardEvent, "AGL207", needs=lambda forward: forward.call.discarded)
def repeated_calls(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    for name, sites in forward.call.discarded.items():
        yield DeferredFinding(partial(_replaced_silently, forward.call, name), sites)


def _replaced_silently(call: Call, name: str) -> Finding | None:
    first, second = call.discarded[name]
    # A subclass may mean to replace what its parent's forward saved.
    meant = first[0] is not second[0] and source.static_finding(call.function.filler, "AGL207") is None
    return None if meant else replaced_call(call, name)


def replaced_call(call: Call, name: str, *also: Location) -> Finding:
    first, second = call.discarded[name]
    words = wording.call_replaced(call.function.filler.title, name)
    return call.finding(words, *locations.at(second), *locations.at(first, "discarded"), *also)


@after(ForwardEvent, "AGL212", needs=lambda forward: forward.call.ctx_attributes)
def outputs_on_ctx(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    call, ctx = forward.call, forward.ctx
    if not (call.recording and call.function.direct):
        return
    # For an input that comes back unchanged, torch makes a new view, which ctx does not hold.
    unchanged = set(call.argument_ids) - set(map(id, functions.marked_dirty(ctx) or ()))
    outputs = set(map(id, forward.differentiable)) - unchanged
    for path, tensor in [*forward.kept.items(), *_reached_from(ctx)]:
        if is_tensor(tensor) and (id(tensor) in outputs or id(internals.root_of(tensor)) in outputs):
            yield DeferredFinding(partial(_output_on_ctx, call, path), attribute_of(path))


def _reached_from(ctx: Any) -> Iterator[tuple[str, Any]]:
    """Return what the closures and the plain objects on ctx hold directly."""
    for name, value in vars(ctx).items():
        if type(value) is FunctionType:
            yield from ((f"{name}.<closure>.{key}", entry) for key, entry in functions.closure_of(value).items())
        elif type(value) not in PLAIN_OR_ATOM and not is_container(value):
            yield from members(value, name)


def _kept_at(call: Call, path: str) -> list[Location]:
    filler = call.function.filler
    return locations.stored(filler, attribute_of(path), "kept here") or locations.definition(filler)


def _output_on_ctx(call: Call, path: str) -> Finding:
    holder, closure, name = path.partition(".<closure>.")
    words = wording.output_on_ctx(call.function.filler.title, holder)
    if closure:
        words = words._replace(help=f"that closure holds `{name}`: {words.help}")
    return call.finding(words, *_kept_at(call, path))


@after(BackwardEvent, "AGL213", needs=lambda backward: backward.call.kept_inputs)
def inputs_on_ctx(backward: BackwardEvent) -> Iterator[DeferredFinding]:
    """Report inputs that are kept on ctx. It runs after backward, since only then are its edits and deletions known."""
    call = backward.call
    if not call.function.mapped:
        return
    remaining = kept_on(backward.ctx)
    for path, reference in backward.saved_refs:
        if not isinstance(path, str) or path not in call.kept_inputs:
            continue
        kept, tensor, attribute = call.kept_inputs[path], reference.get(), attribute_of(path)
        # What backward edits too is an accumulator, which is meant to change between calls.
        if kept.version != reference.version and reference.edited() is None:
            if bytecode.reads_attribute(call.function.backward.code, attribute):
                yield DeferredFinding(partial(_input_on_ctx, call, path, edited=True), (attribute, "edited"))
        elif kept.itself and tensor is not None and remaining.get(path) is tensor and tensor.grad_fn is not None:
            yield DeferredFinding(partial(_input_on_ctx, call, path, edited=False), attribute)


def _input_on_ctx(call: Call, path: str, edited: bool) -> Finding:
    position, _, itself = call.kept_inputs[path]
    name = call.name_of(position)
    harm = "an activation whose memory then outlives backward, for as long as the graph does"
    if edited:
        harm = "and it was edited in place before backward, which has used the new values"
    what = "the input" if itself else "a view of the input"
    message = f"{call.function.filler.title} keeps {what} `{name}` as `ctx.{path}`, {harm}"
    advice = f"keep it with `ctx.save_for_backward({name})`, which frees it after backward and detects edits"
    return call.finding(Wording("AGL213", message, advice), *_kept_at(call, path))
