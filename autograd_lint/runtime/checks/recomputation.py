"""These checks explain errors that arise only when a checkpoint runs its block again."""

import traceback
from collections.abc import Sequence
from types import CodeType

import torch
from torch import Tensor

from autograd_lint.evidence import bytecode, locations
from autograd_lint.evidence.diagnosis import a, finding
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.paths import is_framework
from autograd_lint.evidence.tracebacks import ErrorInfo, NamedValue, TracebackEntry
from autograd_lint.findings import Finding
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.capture.events import BackwardPass
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import error_in, error_of
from autograd_lint.torch_compat import checkpoints

_SAME_WORK = (
    "let the block depend only on its arguments: fill caches, pop queues and switch modes outside it, "
    "and change none of its state before backward"
)


@error_of(BackwardPass, "AGL607")
def checkpoint_differs(run: BackwardPass, escaped: ErrorInfo) -> Finding | None:
    backward = locations.at(run.site, "recomputed during this pass")
    if block := next(filter(None, (checkpoints.compared_block(entry.frame) for entry in escaped.trace)), None):
        difference = (
            "another number of tensors" if escaped.says("different number") else "tensors of another shape or dtype"
        )
        message = f"the checkpointed `{_name(block)}` saves {difference} when backward runs it again"
        return finding("AGL607", message, [*locations.definition(MethodCode("", block)), *backward], _SAME_WORK)
    starts = [index for index, entry in enumerate(escaped.trace) if checkpoints.recomputes(entry.frame)]
    rerun = escaped.trace[starts[-1] :] if starts else []
    users = [entry for entry in rerun if not is_framework(entry.frame.f_code.co_filename)]
    # The reentrant kind goes on to run a pass of its own.
    if not users or _is_no_difference(escaped, rerun):
        return None
    message = (
        f"the checkpointed `{_name(users[0].frame.f_code)}` ran in forward, but raises when backward runs it again"
    )
    failed = [*locations.at(users[-1].site, "it fails here"), *locations.at(users[0].site, "called from here")]
    if subclass := _subclass_switched_off(run):
        message += f": backward was called on {a(subclass)}, which switches __torch_function__ off"
        message += ", so every operator now gives a plain Tensor"
        return finding(
            "AGL607",
            message,
            [*backward, *failed],
            "call it on a plain tensor: `loss.as_subclass(torch.Tensor).backward()`",
        )
    advice = _SAME_WORK
    if escaped.says("leaf Variable .* in-place"):
        advice = "the second run starts from the same input, so do not edit that in place: use `inplace=False`"
    return finding("AGL607", message, [*failed, *backward], advice)


def _name(code: CodeType) -> str:
    # Python 3.10 knows only the last part.
    return str(getattr(code, "co_qualname", code.co_name)).rpartition("<locals>.")[2]


def _is_no_difference(escaped: ErrorInfo, rerun: Sequence[TracebackEntry]) -> bool:
    """Return whether the error is of a backward that came after the recomputation, or of the machine."""
    passes = (torch.autograd.backward.__code__, torch.autograd.grad.__code__)
    return any(entry.frame.f_code in passes for entry in rerun) or bool(escaped.says("(?i)out of memory|allocate"))


def _subclass_switched_off(run: BackwardPass) -> type | None:
    for frame, _ in traceback.walk_stack(run.caller):
        if frame.f_code is Tensor.__torch_function__.__code__:
            kind: type = frame.f_locals["cls"]
            return None if kind is Tensor else kind
    return None


@error_in(["backward"], "AGL607", fallback=True)
def callable_fails_again(raised: MethodError) -> Finding | None:
    """Explain a checkpoint of the user's own, whose backward fails in a callable that forward has run."""
    call, failure = raised.call, raised.failure
    if failure is None or failure == raised.trace[-1] or _is_no_difference(raised, raised.trace):
        return None
    match failure.values():
        case [_, NamedValue(name, value), *_] | [NamedValue(name, value), *_] if (
            callable(value) and id(value) in call.argument_ids
        ):
            position = call.argument_ids.index(id(value))
        case _:
            return None
    forward = call.function.forward
    if forward.parameter(position) not in bytecode.called_names(forward.code):
        return None
    message = f"`{name}` ran in {forward.title}, but raises when backward runs it again"
    return call.finding(
        Wording("AGL607", message, _SAME_WORK),
        *raised.failed("it fails here")[:1],
        *locations.at(raised.site, "run again here"),
    )
