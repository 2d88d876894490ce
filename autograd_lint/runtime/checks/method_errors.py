"""Exceptions from the body of a method that are particular to autograd."""

from typing import Any

import torch

from autograd_lint.findings import Finding
from autograd_lint.runtime import bytecode, source, spots
from autograd_lint.runtime.checks.edits import edited_gradient
from autograd_lint.runtime.checks.escaped_errors import UNBATCHABLE, generated_rule
from autograd_lint.runtime.checks.signature_errors import custom_fwd_beside_setup
from autograd_lint.runtime.diagnosis import finding
from autograd_lint.runtime.evidence import Failure, Named, Raised
from autograd_lint.runtime.tensors import aliases, is_tensor, is_transformed

_DTYPE_CLASH = (
    r"same dtype|expected scalar type|Expected .*dtype|[Ii]nput type .* should be the same|dtypes? .*must match"
)


def unbound_name(raised: Raised) -> Finding | None:
    match = raised.says(r"variable '(\w+)'", UnboundLocalError)
    if not match or raised.failure is None or raised.failure != raised.trace[-1]:
        return None
    name = match[1]
    message = f"{raised.method.title} uses `{name}`, which has no value on the path that this call took"
    places = [
        *raised.failed_within(),
        *spots.bound(raised.method, name, "assigned only here")[:2],
        *spots.called(raised.call),
    ]
    return finding("AGL109", message, places, f"start with `{name} = None`, and use it only where it is not None")


def none_used(raised: Raised) -> Finding | None:
    if not raised.says(r"\bNone(Type)?\b", (TypeError, AttributeError, RuntimeError)) or not raised.failure:
        return None
    nones = [named.name for named in raised.failure.values() if named.value is None]
    nones += _none_among_the_rest(raised, raised.failure)
    # Where a helper failed, it must have been on a None too.
    if (
        not nones
        or not raised.deepest
        or not (raised.deepest == raised.failure or any(named.value is None for named in raised.deepest.values()))
    ):
        return None
    call, method, name = raised.call, raised.method, nones[0]
    holder, _, attribute = name.partition(".")
    if holder == method.ctx_name and call.returned and (cleared := spots.stored(method, attribute)):
        message = f"{method.title} uses `{name}`, which an earlier backward has set to None"
        advice = "leave it on ctx, so that a retained graph can run again; `ctx.save_for_backward` frees tensors itself"
        return finding("AGL210", message, [*cleared, *spots.at(raised.site, "read here"), *spots.called(call)], advice)
    incoming = [method.parameter(index) for index, grad in enumerate(raised.given) if grad is None]
    if name in incoming and method is call.subject.backward:
        origin = spots.reads(call.subject.filler, "set_materialize_grads", "gradients are not materialized")
        reason = (
            "set_materialize_grads(False) leaves an unused output's gradient None"
            if origin
            else "its output is no tensor"
        )
    elif name in incoming:
        reason, origin = "its input is no tensor, or has no tangent", []
    else:
        reason, origin = "", spots.bound(method, name, "assigned here")[:2]
    message = f"{method.title} uses `{name}`, which is None in this call" + (f": {reason}" if reason else "")
    return finding(
        "AGL110", message, [*raised.failed_within(), *origin, *spots.called(call)], f"test `{name} is not None` first"
    )


def _none_among_the_rest(raised: Raised, failure: Failure) -> list[str]:
    rest, frame = raised.method.rest, failure.frame
    # From Python 3.12 a comprehension has no frame of its own, and its variable is gone by now.
    names = {operand.chain[0] for operand in bytecode.operands(failure.site)}
    vanished = (names & set(frame.f_code.co_varnames)) - set(frame.f_locals)
    entries = frame.f_locals.get(rest) if rest and (rest in names or vanished) else None
    return (
        [f"{rest}[{index}]" for index, entry in enumerate(entries) if entry is None] if type(entries) is tuple else []
    )


def optional_input(raised: Raised) -> Finding | None:
    """In forward, a None is the caller's mistake unless forward itself means to allow it."""
    found = none_used(raised)
    return found if found and source.static_finding(raised.method, "AGL110") else None


def _incoming(raised: Raised) -> list[tuple[int, Named]]:
    """The incoming gradients, and views of them, in the failing expressions."""
    entries = [entry for entry in (raised.failure, raised.deepest) if entry]
    return [
        (output, named)
        for entry in entries
        for named in entry.values()
        for output, grad in enumerate(raised.given)
        if is_tensor(named.value) and is_tensor(grad) and aliases(named.value, grad)
    ]


def unbatchable(raised: Raised) -> Finding | None:
    call, method = raised.call, raised.method
    if not raised.says(UNBATCHABLE, RuntimeError):
        return None
    if call.subject.kind == "vmapped":
        return generated_rule(call, raised.deepest_site)
    if not raised.failure or method not in (call.subject.backward, call.subject.jvp):
        return None
    if not any(is_tensor(given) and is_transformed(given) for given in raised.given):
        return None
    message = f"{method.title} is given tensors that a transform has wrapped, and does what cannot work on those"
    advice = "use torch operations only; or move this work into a Function of its own, with a vmap rule, and apply that"
    return finding("AGL312", message, [*raised.failed_within(), *spots.called(call)], advice)


def _tests_strides(raised: Raised) -> bool:
    """Whether it is an `assert` or a `raise` that a test of strides has just led to."""
    if (site := raised.deepest_site) is None or (failed := bytecode.step_at(site)).kind != "RAISE_VARARGS":
        return False
    lines = (failed.line,) if isinstance(raised.error, AssertionError) else (failed.line - 1, failed.line)
    return any(step.value in ("is_contiguous", "stride") and step.line in lines for step in bytecode.steps(site[0]))


def gradient_layout(raised: Raised) -> Finding | None:
    if raised.says("more than one element of the written-to tensor|leaf Variable .* in-place") and (
        edited := _incoming(raised)
    ):
        return edited_gradient(raised.call, edited[0][0], raised.failed_within())
    asserted = _tests_strides(raised)
    about_strides = asserted or raised.says(r"view size is not compatible|contiguous|[Ss]tride")
    strided = [output for output, grad in enumerate(raised.given) if is_tensor(grad) and not grad.is_contiguous()]
    if not about_strides or not strided:
        return None
    found = [output for output, _ in _incoming(raised) if output in strided]
    # An elementwise result has the strides of the gradient that it was made from.
    values = raised.deepest.values() if raised.deepest else []
    strides = [named.value.stride() for named in values if is_tensor(named.value)]
    found += [output for output in strided if raised.given[output].stride() in strides]
    if not found and not asserted:
        return None
    output = (found or strided)[0]
    name, grad = raised.method.parameter(raised.call.parameter_for(output)), raised.given[output]
    message = (
        f"{raised.method.title} needs `{name}` to be contiguous, but an incoming gradient need not be: "
        f"this one has shape {list(grad.shape)} and strides {list(grad.stride())}"
    )
    advice = f"start with `{name} = {name}.contiguous()`, or use `reshape` for `view`"
    return finding("AGL407", message, [*raised.failed_within(), *spots.called(raised.call)], advice)


def autocast(raised: Raised) -> Finding | None:
    call, subject = raised.call, raised.call.subject
    forward, backward = subject.forward, subject.backward
    if raised.says("no attribute '(_fwd_used_autocast|_dtype)'", AttributeError) and not raised.failure:
        if subject.has_setup:
            return custom_fwd_beside_setup(raised)
        message = f"{backward.title} has custom_bwd, but forward lacks the custom_fwd that it depends on"
        places = [*spots.definition(forward), *spots.decorator(backward, "custom_bwd", "needs custom_fwd")]
        advice = "decorate forward with `torch.amp.custom_fwd(device_type=...)`, below `@staticmethod`"
        return finding("AGL311", message, [*places, *spots.called(call)], advice)
    decorated = any(entry.frame.f_code.co_name == "decorate_bwd" for entry in raised.trace)
    if (
        call.autocast
        and not decorated
        and raised.says(_DTYPE_CLASH, RuntimeError)
        and raised.says("Half|BFloat16|float16")
    ):
        message = f"{backward.title} mixes dtypes, because forward ran under autocast and backward does not"
        advice = "decorate forward with `torch.amp.custom_fwd(device_type=...)` and backward with `custom_bwd`"
        if subject.has_setup or subject.is_operator:
            advice = "cast the saved tensors to the dtype of the incoming gradient"
        places = [*raised.failed_within(), *spots.definition(backward), *spots.definition(forward), *spots.called(call)]
        return finding("AGL311", message, places, advice)
    return None


def inner_graph(raised: Raised) -> Finding | None:
    match = raised.says(
        r"(does not require grad and does not have a grad_fn)|differentiated Tensors?.* does not require grad",
        RuntimeError,
    )
    passes = (torch.autograd.backward.__code__, torch.autograd.grad.__code__)
    engines = sum(entry.frame.f_code in passes for entry in raised.trace)
    if not match or not raised.failure or engines > 1:
        return None
    call, method = raised.call, raised.method
    places: list[Any] = spots.at(raised.deepest_site)
    for named in raised.deepest.values() if raised.deepest == raised.failure else []:
        if is_tensor(named.value) and not named.value.requires_grad and named.name not in method.parameters:
            places += spots.bound(method, named.name, f"`{named.name}` has no history")[-1:]
    if match[1]:
        message = f"{method.title} differentiates a result that has no graph; gradients are off inside a Function"
        advice = "compute it under `with torch.enable_grad():`, from inputs made by `.detach().requires_grad_()`"
    else:
        message = f"{method.title} asks for the gradient of a tensor that requires none, such as a frozen parameter"
        advice = "differentiate only the tensors that require a gradient, and return None for the rest"
    return finding(
        "AGL409", message, [*places[:3], *spots.at(raised.site, "called from here"), *spots.called(call)], advice
    )
