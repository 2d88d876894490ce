"""Faults that torch will raise after a method has returned, where no hook can catch them.

Each is a Suspicion until torch's own error confirms it. Where possible that error is provoked at once, on a scratch
Function, so that the diagnosis can be raised from apply itself.
"""

import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from autograd_lint.findings import Finding
from autograd_lint.runtime import source, spots
from autograd_lint.runtime.call import Call
from autograd_lint.runtime.diagnosis import a, finding
from autograd_lint.runtime.tensors import is_tensor

# Fields of ctx that torch reads, and the calls that are meant to fill them.
FIELDS = {
    "to_save": "save_for_backward",
    "dirty_tensors": "mark_dirty",
    "non_differentiable": "mark_non_differentiable",
    "saved_for_forward": "save_for_forward",
}


class Suspicion(NamedTuple):
    # What torch's error will say.
    pattern: str
    explain: Callable[[], Finding | None]
    # Makes the same mistake on another ctx. It may hold tensors, and is dropped before the suspicion is kept.
    mistake: Callable[[Any], None] | None = None


class _Rehearsal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, mistake: Callable[[Any], None]) -> torch.Tensor:
        mistake(ctx)
        return x.clone()


def rehearse(suspicion: Suspicion, recording: bool) -> Exception | None:
    """The error that torch gives for the suspected mistake, if it gives one."""
    if suspicion.mistake is None:
        return None
    try:
        with torch.set_grad_enabled(recording):
            _Rehearsal.apply(torch.zeros(1, device="cpu", requires_grad=True), suspicion.mistake)  # type: ignore[no-untyped-call]
    except (TypeError, RuntimeError) as error:
        return error.with_traceback(None) if re.search(suspicion.pattern, str(error)) else None
    return None


def suspect(call: Call, ctx: Any, outputs: Sequence[Any]) -> Suspicion | None:
    for field, method in FIELDS.items():
        if (value := getattr(ctx, field)) is None:
            continue
        if not isinstance(value, tuple):
            pattern = "autograd internal error|expected .* to be a tuple"
            return Suspicion(pattern, partial(reserved_name, call, field), partial(_set, field, value))
        for position, entry in enumerate(value):
            if not is_tensor(entry) and (entry is not None or method.startswith("mark_")):
                explain = partial(_not_a_tensor, call, method, position, type(entry))
                pattern = "can only save var|can only accept var|only accepts var"
                return Suspicion(pattern, explain, partial(_set, field, value) if field != "dirty_tensors" else None)
    for entry in ctx.dirty_tensors or ():
        index = call.argument_ids.index(id(entry)) if id(entry) in call.argument_ids else None
        if not any(entry is output for output in outputs):
            explain = partial(_dirty_not_returned, call, index)
            return Suspicion("marked as dirty .* not returned", explain, lambda ctx: ctx.mark_dirty(torch.zeros(1)))
        if call.recording and entry.requires_grad and entry.is_leaf:
            return Suspicion("leaf Variable .* in-place", partial(_cannot_be_dirty, call, index, "a trainable leaf"))
        if call.recording and entry._base is not None and sum(map(is_tensor, outputs)) > 1:
            explain = partial(_cannot_be_dirty, call, index, "a view, and there are other outputs")
            return Suspicion("modifies inplace an input that is a view", explain)
    return None


def _set(field: str, value: object, ctx: Any) -> None:
    setattr(ctx, field, value)


def reserved_name(call: Call, name: str, failed: Sequence[spots.Spot] = ()) -> Finding:
    filler = call.subject.filler
    message = f"{filler.title} keeps its own data in `ctx.{name}`, a name that torch owns"
    advice = f"choose another name, such as `ctx.my_{name}`"
    if name in ("saved_tensors", "saved_variables", "to_save"):
        advice = "call `ctx.save_for_backward(...)` to save tensors, or choose another name"
    places = [*failed, *spots.stored(filler, name)] or spots.definition(filler)
    return finding("AGL211", message, [*places, *spots.called(call)], advice)


def _not_a_tensor(call: Call, method: str, position: int, kind: type) -> Finding:
    filler = call.subject.filler
    places = spots.at(call.ctx_calls.get(method)) or spots.definition(filler)
    outline = source.outline(filler)
    written = [m.details for m in outline.ctx_calls if m.line == places[0].line] if outline else []
    text = None
    if written and position < len(written[0]) and not any(part.startswith("*") for part in written[0]):
        text = written[0][position]
    if text and kind is tuple and filler is call.subject.setup:
        places += spots.bound(filler, text, "assigned here")[:1]
    what = f"`{text}`, {a(kind)}" if text else f"{a(kind)} as argument {position + 1}"
    message = f"{filler.title} gives ctx.{method} {what}, but it takes only tensors"
    if kind in (list, tuple):
        advice = f"spread it with a star: `ctx.{method}(*{text or 'tensors'})`"
        if text and text[0] in "[(" and " for " not in text:
            advice = f"leave out the brackets: `ctx.{method}({text[1:-1]})`"
    elif method.startswith("mark_"):
        advice = "leave it out"
    else:
        name = re.search(r"([A-Za-z_]\w*)(\(\))?$", text or "")
        advice = f"keep it as an attribute instead: `ctx.{name[1] if name else 'name'} = {text or '...'}`"
    return finding("AGL206", message, [*places, *spots.called(call)], advice)


def _cannot_be_dirty(call: Call, position: int | None, what: str) -> Finding:
    name = "an input" if position is None else f"`{call.name_of(position)}`"
    message = f"{call.subject.forward.title} edits {name} in place, which torch refuses when it is {what}"
    places = [*spots.called(call), *spots.at(call.ctx_calls.get("mark_dirty"), "marked dirty here")]
    return finding("AGL404", message, places, "pass a `.clone()` of it to apply, or let forward edit a copy", "error")


def _dirty_not_returned(call: Call, position: int | None) -> Finding:
    forward = call.subject.forward
    name = "a tensor" if position is None else f"`{call.name_of(position)}`"
    message = f"{call.subject.filler.title} marks {name} dirty, but it is not among the outputs"
    places = [*spots.at(call.ctx_calls.get("mark_dirty")), *spots.returns(forward, "returned here")[:2]]
    advice = "return it too, and give backward a parameter for it; a buffer that needs no gradient needs no mark"
    return finding("AGL404", message, [*places, *spots.called(call)], advice, "error")
