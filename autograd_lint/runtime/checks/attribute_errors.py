"""These checks explain exceptions that come from an attribute of ctx or of a saved tensor."""

import re
from difflib import get_close_matches

from autograd_lint.evidence import bytecode, locations, source
from autograd_lint.evidence.bytecode import Op
from autograd_lint.findings import Finding
from autograd_lint.rules import torch_names, wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.checks import grad_mode
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import DERIVATIVES, METHODS, error_in
from autograd_lint.runtime.checks.rejections import reserved_name
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.text import listing
from autograd_lint.torch_compat import functions

LEAVE_IT = "leave it on ctx, so that a retained graph can run again; `ctx.save_for_backward` frees tensors itself"


@error_in(DERIVATIVES, "AGL216")
def lost_from_saved(raised: MethodError) -> Finding | None:
    call, match = raised.call, raised.says(r"'\w+' object has no attribute '(\w+)'", AttributeError)
    if not match or raised.deepest is None or not any(match[1] in names for names in call.saved_attributes):
        return None
    unpacked, owner = call.unpacked_ids or (), getattr(raised.error, "obj", None)
    chains = [f"{'.'.join(operand.chain)}." for operand in bytecode.operands(raised.deepest.site)]
    owners = [named.name for named in raised.values() if is_tensor(named.value) and id(named.value) in unpacked]
    owners = [name for name in owners if any(chain.startswith(f"{name}.{match[1]}.") for chain in chains)]
    if not owners and id(owner) not in unpacked:
        return None
    owners += [name for name, value in raised.deepest.frame.f_locals.items() if value is owner]
    read = f"{owners[0] if owners else 'tensor'}.{match[1]}"
    message = (
        f"{raised.method.title} reads `{read}` from a saved tensor, but what comes back from "
        "ctx.saved_tensors is a new object, without the Python attributes of the one that was saved"
    )
    words = Wording("AGL216", message, f"keep it in forward: `ctx.{match[1]} = {read}`")
    return call.finding(words, *raised.failed(), *call.saved())


@error_in(METHODS, "AGL211")
def reserved_attribute(raised: MethodError) -> Finding | None:
    call = raised.call
    match = raised.says(r"attribute '(\w+)' of '\S*FunctionBase' objects is not (writable|readable)", AttributeError)
    if match and match[2] == "readable":
        return reserved_name(call, match[1], locations.stored(call.function.filler, match[1]) + raised.failed())
    if match and raised.deepest:
        return reserved_name(call, match[1], raised.failed())
    if raised.deepest and bytecode.instruction_at(raised.deepest.site)[:2] == (Op.STORE_ATTR, "materialize_grads"):
        return reserved_name(call, "materialize_grads", raised.failed())
    return None


@error_in(DERIVATIVES, "AGL211")
def consumed_field(raised: MethodError) -> Finding | None:
    """Explain a backward that reads its own data from a field of ctx which torch has emptied since."""
    for name in torch_names.CTX_FIELDS:
        if raised.says("NoneType") and raised.mentions(name) and locations.stored(raised.call.function.filler, name):
            return reserved_name(raised.call, name)
    return None


@error_in(METHODS, "AGL210", "AGL408")
def unset_attribute(raised: MethodError) -> Finding | None:
    match = raised.says(rf"'{re.escape(type(raised.ctx).__name__)}' object has no attribute '(\w+)'", AttributeError)
    if not match or not raised.mentions(match[1]):
        return None
    call, name, filler, title = raised.call, match[1], raised.call.function.filler, raised.method.title
    failed = raised.failed("read here")
    if name in call.ctx_attributes:
        outline = source.outline(raised.method)
        lines = [entry.line for entry in outline.ctx_deletes if entry.name == name] if outline else []
        message = f"{title} reads `ctx.{name}`, which was deleted, as an earlier backward does"
        return call.finding(Wording("AGL210", message, LEAVE_IT), *locations.on_lines(raised.method, lines), *failed)
    if skipped := locations.stored(filler, name, "not reached in this call"):
        words = wording.attribute_unset(title, f"ctx.{name}", filler.title, "", on_some_paths=True)
        words = words._replace(help="set it on every path, or give it a default first")
        cause = grad_mode.cause(call, f"this call did not set `ctx.{name}`", failed)
        return cause or call.finding(words, *failed, *skipped[:2])
    if of_the_class := _kept_on_the_class(raised, name):
        return call.finding(of_the_class, *failed)
    own = [key for key in vars(raised.ctx) if not key.startswith("_")]
    near = get_close_matches(name, [*own, "saved_tensors", "needs_input_grad", *torch_names.CTX_METHODS], n=1)
    words = wording.attribute_unset(title, f"ctx.{name}", filler.title, f"ctx.{near[0]}" if near else "")
    if own and not near:
        words = words._replace(help=f"{words.help}, which sets only {listing(own)}")
    stored = [location for key in near or own[:2] for location in locations.stored(filler, key, "set here")]
    return call.finding(words, *failed, *stored[:2])


def _kept_on_the_class(raised: MethodError, name: str) -> Wording | None:
    cls, ctx = functions.class_of(raised.ctx), raised.method.ctx_name
    lead = f"{raised.method.title} reads `{ctx}.{name}`, but `{ctx}` is not an instance of {cls.__name__}"
    if hasattr(cls, name):
        return Wording("AGL210", lead, f"write `{cls.__name__}.{name}`")
    if name in getattr(getattr(cls.__init__, "__code__", None), "co_names", ()):
        advice = f"pass `{name}` to apply, and set it on ctx in forward"
        return Wording("AGL210", f"{lead}: __init__ never runs", advice)
    return None
