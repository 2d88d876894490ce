"""Exceptions that come of an attribute of ctx, or of a saved tensor."""

import re
from difflib import get_close_matches

from autograd_lint.findings import Finding
from autograd_lint.runtime import bytecode, source, spots
from autograd_lint.runtime.checks import grad_mode
from autograd_lint.runtime.checks.rejections import FIELDS, reserved_name
from autograd_lint.runtime.diagnosis import finding, quoted
from autograd_lint.runtime.evidence import Failure, Raised
from autograd_lint.runtime.tensors import is_tensor


def lost_from_saved(raised: Raised) -> Finding | None:
    match = raised.says(r"'\w+' object has no attribute '(\w+)'", AttributeError)
    if not match or raised.deepest is None or not any(match[1] in names for names in raised.call.saved_attributes):
        return None
    unpacked = raised.call.unpacked_ids or ()
    owner = getattr(raised.error, "obj", None)
    owners = [n.name for n in raised.deepest.values() if is_tensor(n.value) and id(n.value) in unpacked]
    owners = [name for name in owners if (*name.split("."), match[1]) in _prefixes(raised.deepest)]
    if not owners and id(owner) not in unpacked:
        return None
    owners += [name for name, value in raised.deepest.frame.f_locals.items() if value is owner]
    name = owners[0] if owners else "tensor"
    message = (
        f"{raised.method.title} reads `{name}.{match[1]}` from a saved tensor, but what comes back from "
        "ctx.saved_tensors is a new object, without the Python attributes of the one that was saved"
    )
    places = [*raised.failed(), *spots.saved(raised.call), *spots.called(raised.call)]
    return finding("AGL216", message, places, f"keep it in forward: `ctx.{match[1]} = {name}.{match[1]}`")


def _prefixes(failure: Failure) -> set[tuple[str, ...]]:
    return {chain[:end] for chain, _ in bytecode.operands(failure.site) for end in range(len(chain) + 1)}


def unset_attribute(raised: Raised) -> Finding | None:
    match = raised.says(rf"'{re.escape(type(raised.ctx).__name__)}' object has no attribute '(\w+)'", AttributeError)
    if not match or raised.deepest is None or not raised.deepest.mentions(match[1]):
        return None
    call, name, filler = raised.call, match[1], raised.call.subject.filler
    failed = raised.failed("read here")
    if name in call.ctx_attributes:
        outline = source.outline(raised.method)
        lines = [entry.line for entry in outline.ctx_deletes if entry.name == name] if outline else []
        message = f"{raised.method.title} reads `ctx.{name}`, which was deleted, as an earlier backward does"
        advice = "leave it on ctx, so that a retained graph can run again; `ctx.save_for_backward` frees tensors itself"
        places = [*spots.on_lines(raised.method, lines), *failed]
    elif skipped := spots.stored(filler, name, "not reached in this call"):
        if cause := grad_mode.cause(call, f"this call did not set `ctx.{name}`", failed):
            return cause
        message = f"{raised.method.title} reads `ctx.{name}`, which this call did not set"
        places, advice = [*failed, *skipped[:2]], "set it on every path, or give it a default first"
    elif (found := _kept_on_the_class(raised, name, failed)) is not None:
        return found
    else:
        own = [key for key in vars(raised.ctx) if not key.startswith("_")]
        torchs = ["saved_tensors", "needs_input_grad", *FIELDS.values(), "set_materialize_grads"]
        near = get_close_matches(name, [*own, *torchs], n=1)
        message = f"{raised.method.title} reads `ctx.{name}`, which nothing has set"
        advice = f"did you mean `ctx.{near[0]}`?" if near else f"set it in {filler.title}"
        if own and not near:
            advice += f", which sets only {quoted(own)}"
        places = [*failed, *[spot for key in near or own[:2] for spot in spots.stored(filler, key, "set here")][:2]]
    return finding("AGL210", message, [*places, *spots.called(call)], advice)


def _kept_on_the_class(raised: Raised, name: str, failed: list[spots.Spot]) -> Finding | None:
    cls, method = raised.ctx._forward_cls, raised.method
    ctx = method.ctx_name
    lead = f"{method.title} reads `{ctx}.{name}`, but `{ctx}` is not an instance of {cls.__name__}"
    if hasattr(cls, name):
        advice = f"write `{cls.__name__}.{name}`"
    elif name in getattr(getattr(cls.__init__, "__code__", None), "co_names", ()):
        lead, advice = f"{lead}: __init__ never runs", f"pass `{name}` to apply, and set it on ctx in forward"
    else:
        return None
    return finding("AGL210", lead, [*failed, *spots.called(raised.call)], advice)


def unwritable_attribute(raised: Raised) -> Finding | None:
    match = raised.says(r"attribute '(\w+)' of '[\w.]*_FunctionBase' objects is not writable", AttributeError)
    if match and raised.deepest:
        return reserved_name(raised.call, match[1], raised.failed())
    if unread := raised.says(r"attribute '(\w+)' of '[\w.]*_FunctionBase' objects is not readable", AttributeError):
        return reserved_name(
            raised.call, unread[1], spots.stored(raised.call.subject.filler, unread[1]) + raised.failed()
        )
    if raised.deepest and bytecode.step_at(raised.deepest.site)[:2] == ("store attribute", "materialize_grads"):
        return reserved_name(raised.call, "materialize_grads", raised.failed())
    return None


def consumed_field(raised: Raised) -> Finding | None:
    """backward reads its own data from a field that torch has emptied since."""
    for name in FIELDS:
        if raised.deepest and raised.deepest.mentions(name) and spots.stored(raised.call.subject.filler, name):
            found = reserved_name(raised.call, name)
            return found if raised.says("NoneType") else None
    return None
