"""These checks explain exceptions from the body of a method that are particular to autograd."""

import torch

from autograd_lint.evidence import bytecode, locations, source
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.tracebacks import TracebackEntry
from autograd_lint.findings import Finding
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.checks.attribute_errors import LEAVE_IT
from autograd_lint.runtime.checks.edits import edited_gradient
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import DERIVATIVES, error_in
from autograd_lint.tensors.predicates import aliases, is_tensor


@error_in(DERIVATIVES, "AGL109")
def unbound_name(raised: MethodError) -> Finding | None:
    match = raised.says(r"variable '(\w+)'", UnboundLocalError)
    if not match or raised.failure is None or raised.failure != raised.trace[-1]:
        return None
    assigned = locations.bound(raised.method, match[1], "assigned only here")[:2]
    return raised.call.finding(wording.unbound(raised.method.title, match[1]), *raised.failed_within(), *assigned)


@error_in(["forward", *DERIVATIVES], "AGL110", "AGL210", fallback=True)
def none_used(raised: MethodError) -> Finding | None:
    call, method, failure = raised.call, raised.method, raised.failure
    if failure is None or not raised.says(r"\bNone(Type)?\b", (TypeError, AttributeError, RuntimeError)):
        return None
    nones = [named.name for named in failure.values() if named.value is None] + _none_among_the_rest(method, failure)
    # Where a helper failed, it must have been on a None too.
    if not nones or not (raised.deepest == failure or any(named.value is None for named in raised.values())):
        return None
    # In forward, a None is the caller's mistake unless forward itself means to allow it.
    if method is call.function.forward and source.static_finding(method, "AGL110") is None:
        return None
    name = nones[0]
    holder, _, attribute = name.partition(".")
    if holder == method.ctx_name and call.returned and (cleared := locations.stored(method, attribute)):
        message = f"{method.title} uses `{name}`, which an earlier backward has set to None"
        return call.finding(Wording("AGL210", message, LEAVE_IT), *cleared, *locations.at(raised.site, "read here"))
    reason, origin = "it is None in this call", locations.bound(method, name, "assigned here")[:2]
    if name in [method.parameter(index) for index, given in enumerate(raised.given) if given is None]:
        origin = []
        if method is call.function.jvp:
            reason = "it is None: its input is no tensor, or has no tangent"
        elif method is call.function.backward:
            origin = locations.reads(call.function.filler, "set_materialize_grads", "gradients are not materialized")
            reason = wording.UNMATERIALIZED if origin else "it is None: its output is no tensor"
    return call.finding(wording.none_used(method.title, name, reason), *raised.failed_within(), *origin)


def _none_among_the_rest(method: MethodCode, failure: TracebackEntry) -> list[str]:
    rest, frame = method.rest, failure.frame
    # From Python 3.12 a comprehension has no frame of its own, and its variable is gone by now.
    names = {operand.chain[0] for operand in bytecode.operands(failure.site)}
    vanished = (names & set(frame.f_code.co_varnames)) - set(frame.f_locals)
    entries = frame.f_locals.get(rest) if rest and (rest in names or vanished) else None
    if type(entries) is not tuple:
        return []
    return [f"{rest}[{index}]" for index, entry in enumerate(entries) if entry is None]


def _incoming(raised: MethodError) -> list[int]:
    """Return the outputs whose gradients, or views of them, are in the failing expressions."""
    values = [*(raised.failure.values() if raised.failure else ()), *raised.values()]
    return [output for named in values for output, grad in enumerate(raised.given) if aliases(named.value, grad)]


@error_in(["backward"], "AGL405")
def refused_edit(raised: MethodError) -> Finding | None:
    refused = raised.says("more than one element of the written-to tensor|leaf Variable .* in-place")
    if not refused or not (edited := _incoming(raised)):
        return None
    return edited_gradient(raised.call, edited[0], *raised.failed_within())


@error_in(["backward"], "AGL407", fallback=True)
def strided_gradient(raised: MethodError) -> Finding | None:
    asserted = raised.follows_test_of("is_contiguous", "stride")
    if not asserted and not raised.says(r"view size is not compatible|contiguous|[Ss]tride"):
        return None
    strided = [output for output, grad in enumerate(raised.given) if is_tensor(grad) and not grad.is_contiguous()]
    found = [output for output in _incoming(raised) if output in strided]
    # An elementwise result has the strides of the gradient that it was made from.
    strides = [named.value.stride() for named in raised.values() if is_tensor(named.value)]
    found += [output for output in strided if asserted or raised.given[output].stride() in strides]
    if not found:
        return None
    name, grad = raised.method.parameter(raised.call.parameter_for(found[0])), raised.given[found[0]]
    message = (
        f"{raised.method.title} needs `{name}` to be contiguous, but an incoming gradient need not be: "
        f"this one has shape {list(grad.shape)} and strides {list(grad.stride())}"
    )
    advice = f"start with `{name} = {name}.contiguous()`, or use `reshape` for `view`"
    return raised.call.finding(Wording("AGL407", message, advice), *raised.failed_within())


@error_in(["forward", *DERIVATIVES], "AGL409")
def inner_graph(raised: MethodError) -> Finding | None:
    pattern = r"(does not require grad and does not have a grad_fn)|differentiated Tensors?.* does not require grad"
    passes = (torch.autograd.backward.__code__, torch.autograd.grad.__code__)
    match, method = raised.says(pattern, RuntimeError), raised.method
    if not match or not raised.failure or sum(entry.frame.f_code in passes for entry in raised.trace) > 1:
        return None
    places = locations.at(raised.deepest_site)
    if raised.deepest == raised.failure:
        for name, value, _ in raised.values():
            if is_tensor(value) and not value.requires_grad and name not in method.parameters:
                places += locations.bound(method, name, f"`{name}` has no history")[-1:]
    words = wording.no_inner_graph(method.title, "") if match[1] else wording.frozen_inner_input(method.title, "")
    return raised.call.finding(words, *places[:3], *locations.at(raised.site, "called from here"))
