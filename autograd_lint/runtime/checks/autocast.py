"""Exceptions that come of autocast, or of the decorators that carry it into backward."""

from autograd_lint.evidence import spots
from autograd_lint.evidence.diagnosis import worded
from autograd_lint.evidence.tracebacks import Escaped
from autograd_lint.findings import Finding
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.checks.raised import Raised
from autograd_lint.runtime.checks.registry import error_escaping, error_in

_CLASH = r"same dtype|expected scalar type|Expected .*dtype|[Ii]nput type .* should be the same|dtypes? .*must match"


@error_in(["forward", "backward"], "AGL311")
def unpaired_decorators(raised: Raised) -> Finding | None:
    call, function = raised.call, raised.call.function
    forward, backward = function.forward, function.backward
    if raised.failure or not raised.says("_fwd_used_autocast|'_dtype'", AttributeError):
        return None
    if function.has_setup:
        places = [*spots.decorator(forward, "custom_fwd"), *spots.decorator(backward, "custom_bwd")]
        words = wording.amp_beside_setup(function.name, "custom_fwd" if raised.method is forward else "custom_bwd")
        return call.finding(words, *places, *spots.definition(forward))
    if raised.method is forward:
        words = wording.amp_misplaced(forward.title, "custom_bwd", "custom_fwd")
        return call.finding(words, *spots.decorator(forward, "custom_bwd"), *spots.definition(forward, "forward"))
    places = [*spots.definition(forward), *spots.decorator(backward, "custom_bwd", "needs custom_fwd")]
    return call.finding(wording.amp_unpaired(backward.title), *places)


@error_escaping("AGL311")
def no_device_type(escaped: Escaped) -> Finding | None:
    match = escaped.says(r"^(custom_[fb]wd)\(\) missing .*'device_type'", TypeError)
    return worded(wording.amp_without_device(match[1]), spots.at(escaped.deepest_site)) if match else None


@error_in(["backward"], "AGL311", fallback=True)
def dtype_clash(raised: Raised) -> Finding | None:
    call, function = raised.call, raised.call.function
    decorated = any(entry.frame.f_code.co_name == "decorate_bwd" for entry in raised.trace)
    clash = raised.says(_CLASH, RuntimeError) and raised.says("Half|BFloat16|float16")
    if not call.autocast or decorated or not clash:
        return None
    message = f"{function.backward.title} mixes dtypes, because forward ran under autocast and backward does not"
    advice = "decorate forward with `torch.amp.custom_fwd(device_type=...)` and backward with `custom_bwd`"
    if function.has_setup or function.is_operator:
        advice = "cast the saved tensors to the dtype of the incoming gradient"
    places = [*raised.failed_within(), *spots.definition(function.backward), *spots.definition(function.forward)]
    return call.finding(Wording("AGL311", message, advice), *places)
