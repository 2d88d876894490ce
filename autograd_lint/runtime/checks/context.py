"""What forward leaves on ctx: calls that replace each other, and tensors kept outside save_for_backward."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from autograd_lint.findings import Finding
from autograd_lint.runtime import source, spots, usage
from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.call import Call, KeptInput
from autograd_lint.runtime.diagnosis import Hazard, finding
from autograd_lint.runtime.tensors import (
    Tracked,
    attribute_of,
    is_tensor,
    kept_on,
    reached_from,
    revive,
    shares_memory,
    version,
)


def repeated_call(call: Call, name: str, earlier: object, tensors: Sequence[Any], site: Site) -> Iterator[Hazard]:
    first = call.ctx_calls.get(name)
    if first is None or not isinstance(earlier, tuple):
        return
    if {id(tensor) for tensor in earlier if tensor is not None} <= set(map(id, tensors)):
        return
    call.discarded = {**call.discarded, name: first}
    if not call.quiet:
        yield Hazard(("AGL207", call.subject.key, site), partial(_replaced_silently, call, name, first, site))


def _replaced_silently(call: Call, name: str, first: Site, second: Site) -> Finding | None:
    # A subclass may mean to replace what its parent's forward saved.
    meant = first[0] is not second[0] and source.static_finding(call.subject.filler, "AGL207") is None
    return None if meant else replaced_call(call, name, first, second)


def replaced_call(call: Call, name: str, first: Site, second: Site, also: Sequence[spots.Spot] = ()) -> Finding:
    message = f"{call.subject.filler.title} calls ctx.{name} twice, and the second call discards what the first gave"
    places = [*spots.at(second), *spots.at(first, "discarded"), *also, *spots.called(call)]
    return finding("AGL207", message, places, f"give all the tensors to one call of `ctx.{name}`")


def kept_tensors(call: Call, ctx: Any, args: Sequence[Any], live: Sequence[Tensor]) -> Iterator[Hazard]:
    """Report outputs that are kept on ctx, and note the inputs that are."""
    dirty = set(map(id, ctx.dirty_tensors or ()))
    inputs = set(map(id, args)) - dirty
    # For an input that comes back unchanged, torch makes a new view, which ctx does not hold.
    outputs = set(map(id, live)) - inputs
    kept = kept_on(ctx)
    for path, tensor in [*kept, *reached_from(ctx)]:
        if id(tensor) in outputs or id(tensor._base) in outputs:
            yield Hazard(("AGL212", call.subject.key, attribute_of(path)), partial(_output_on_ctx, call, path))
    lent = [(position, given) for position, given in enumerate(args) if id(given) in inputs and is_tensor(given)]
    for path, tensor in kept:
        same = [position for position, given in lent if given is tensor]
        if sharing := same or [position for position, given in lent if shares_memory(given, tensor)]:
            call.kept_inputs = {**call.kept_inputs, path: KeptInput(sharing[0], version(tensor), itself=bool(same))}


def _kept_at(call: Call, path: str) -> list[spots.Spot]:
    filler = call.subject.filler
    return spots.stored(filler, attribute_of(path), "kept here") or spots.definition(filler)


def _output_on_ctx(call: Call, path: str) -> Finding:
    holder, closure, name = path.partition(".<closure>.")
    kept = f"the output `{name}` in the closure `ctx.{holder}`" if closure else f"an output as `ctx.{path}`"
    message = (
        f"{call.subject.filler.title} keeps {kept}; the output holds ctx in turn, "
        "so its memory is not freed when it is dropped"
    )
    advice = "keep it with `ctx.save_for_backward(...)`, and read it from `ctx.saved_tensors`"
    return finding("AGL212", message, [*_kept_at(call, path), *spots.called(call)], advice)


def inputs_on_ctx(call: Call, ctx: Any, before: Sequence[Tracked], stale: set[str]) -> Iterator[Hazard]:
    """After backward, when it is known what backward has edited or deleted."""
    remaining = dict(kept_on(ctx))
    for path, reference, seen in before:
        if path not in call.kept_inputs:
            continue
        key = (call.subject.key, attribute_of(path))
        tensor = revive(reference)
        # What backward edits too is an accumulator, which is meant to change between calls.
        if path in stale and (tensor is None or version(tensor) == seen):
            if usage.reads_attribute(call.subject.backward.code, attribute_of(path)):
                yield Hazard(("AGL213", "edited", key), partial(_input_on_ctx, call, path, edited=True))
        elif call.kept_inputs[path].itself and remaining.get(path) is tensor is not None and tensor.grad_fn is not None:
            yield Hazard(("AGL213", key), partial(_input_on_ctx, call, path, edited=False))


def edited_since_forward(call: Call, kept: Sequence[Tracked]) -> set[str]:
    return {path for path, _, now in kept if path in call.kept_inputs and call.kept_inputs[path].version != now}


def _input_on_ctx(call: Call, path: str, edited: bool) -> Finding:
    position, _, itself = call.kept_inputs[path]
    name = call.name_of(position)
    harm = (
        "and it was edited in place before backward, which has used the new values"
        if edited
        else "an activation whose memory then outlives backward, for as long as the graph does"
    )
    message = (
        f"{call.subject.filler.title} keeps {'' if itself else 'a view of '}the input `{name}` as `ctx.{path}`, {harm}"
    )
    advice = f"keep it with `ctx.save_for_backward({name})`, which frees it after backward and detects edits"
    return finding("AGL213", message, [*_kept_at(call, path), *spots.called(call)], advice)
