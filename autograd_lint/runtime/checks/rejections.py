"""These checks foresee errors that torch raises after forward has returned, where no wrapper can catch them."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch

from autograd_lint.evidence import locations, source
from autograd_lint.evidence.diagnosis import a, finding
from autograd_lint.findings import Finding, Location
from autograd_lint.rules import torch_names, wording
from autograd_lint.runtime.capture.call import Call
from autograd_lint.runtime.capture.events import ForwardEvent
from autograd_lint.runtime.checks.registry import DeferredFinding, after
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.torch_compat import internals
from autograd_lint.torch_compat.functions import marked_dirty

_FIELDS = {field: method for field, method in torch_names.CTX_FIELDS.items() if field != "materialize_grads"}


@after(ForwardEvent, "AGL206", "AGL211", needs=lambda forward: forward.fills_more, errors=True)
def misfilled_ctx(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    call, ctx = forward.call, forward.ctx
    for field, method in _FIELDS.items():
        if (value := getattr(ctx, field)) is None:
            continue
        if not isinstance(value, tuple):
            error = "autograd internal error|expected .* to be a tuple"
            yield DeferredFinding(partial(reserved_name, call, field), error=error, mistake=partial(_set, field, value))
            return
        for position, entry in enumerate(value):
            if not is_tensor(entry) and (entry is not None or method.startswith("mark_")):
                error = "can only save var|can only accept var|only accepts var"
                mistake = partial(_set, field, value) if method != "mark_dirty" else None
                yield DeferredFinding(partial(_not_a_tensor, call, method, position, type(entry)), None, error, mistake)


@after(ForwardEvent, "AGL211", needs=lambda forward: forward.call.ctx_attributes, errors=True)
def apply_on_ctx(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    if "apply" in forward.call.ctx_attributes and forward.call.recording:
        yield DeferredFinding(partial(reserved_name, forward.call, "apply"), error="not callable")


def _set(field: str, value: object, ctx: Any) -> None:
    setattr(ctx, field, value)


def reserved_name(call: Call, name: str, failed: Sequence[Location] = ()) -> Finding:
    filler = call.function.filler
    places = [*failed, *locations.stored(filler, name)] or locations.definition(filler)
    return call.finding(wording.reserved_name(filler.title, name), *places)


def _not_a_tensor(call: Call, method: str, position: int, kind: type) -> Finding:
    filler = call.function.filler
    places = locations.at(call.ctx_calls.get(method)) or locations.definition(filler)
    written = source.ctx_call_arguments(filler, places[0].line)
    text = written[position] if position < len(written) and not any(part[0] == "*" for part in written) else ""
    if text and kind is tuple and filler is call.function.setup:
        places += locations.bound(filler, text, "assigned here")[:1]
    what = a(kind) if text else f"{a(kind)} as argument {position + 1}"
    words = wording.not_a_tensor(filler.title, method, text, what, holds_tensors=kind in (list, tuple))
    if kind in (list, tuple) and text.startswith(("[", "(")) and " for " not in text:
        words = words._replace(help=f"leave out the brackets: `ctx.{method}({text[1:-1]})`")
    elif kind not in (list, tuple) and method.startswith("save_") and (name := re.search(r"(\w+)(\(\))?$", text)):
        attribute = name[1] if name[1].isidentifier() else "name"
        words = words._replace(help=f"{words.help}: `ctx.{attribute} = {text}`")
    return call.finding(words, *places)


@after(ForwardEvent, "AGL404", needs=lambda forward: forward.fills_more, errors=True)
def refused_dirty_tensors(forward: ForwardEvent) -> Iterator[DeferredFinding]:
    call, outputs = forward.call, forward.outputs
    if not isinstance(marked_dirty(forward.ctx), tuple):
        return
    for entry in filter(is_tensor, marked_dirty(forward.ctx)):
        name = call.name_of(call.argument_ids.index(id(entry))) if id(entry) in call.argument_ids else ""
        if id(entry) not in call.output_ids:
            explain = partial(_dirty_not_returned, call, name)
            yield DeferredFinding(explain, None, "as dirty .* not returned", lambda ctx: ctx.mark_dirty(torch.zeros(1)))
        elif call.recording and entry.requires_grad and entry.is_leaf:
            yield DeferredFinding(
                partial(_cannot_be_dirty, call, name, "a trainable leaf"), error="leaf Var.* in-place"
            )
        elif call.recording and internals.root_of(entry) is not entry and sum(map(is_tensor, outputs)) > 1:
            explain = partial(_cannot_be_dirty, call, name, "a view, and there are other outputs")
            yield DeferredFinding(explain, error="modifies inplace an input that is a view")


def _cannot_be_dirty(call: Call, name: str, what: str) -> Finding:
    edited = f"`{name}`" if name else "an input"
    message = f"{call.function.forward.title} edits {edited} in place, which torch refuses when it is {what}"
    places = [*call.called(), *locations.at(call.ctx_calls.get("mark_dirty"), "marked dirty here")]
    return finding("AGL404", message, places, "pass a `.clone()` of it to apply, or let forward edit a copy", "error")


def _dirty_not_returned(call: Call, name: str) -> Finding:
    places = [
        *locations.at(call.ctx_calls.get("mark_dirty")),
        *locations.returns(call.function.forward, "returned here")[:2],
    ]
    return call.finding(wording.dirty_not_returned(call.function.filler.title, name), *places)
