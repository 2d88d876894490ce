"""These checks explain exceptions that come from autocast, or from `custom_fwd` and `custom_bwd`."""

import torch

from autograd_lint.evidence import locations
from autograd_lint.evidence.diagnosis import worded
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding
from autograd_lint.rules import wording
from autograd_lint.rules.wording import Wording
from autograd_lint.runtime.checks.raised import MethodError
from autograd_lint.runtime.checks.registry import error_escaping, error_in
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.torch_compat.modes import is_autocasting

_HALVES = (torch.float16, torch.bfloat16)
_NAMES_A_HALF = r"\bHalf\b|HalfTensor|BFloat16|float16|\b(fp|bf)16"


@error_in(["forward", "backward"], "AGL311")
def unpaired_decorators(raised: MethodError) -> Finding | None:
    call, function = raised.call, raised.call.function
    forward, backward = function.forward, function.backward
    if raised.failure or not raised.says("_fwd_used_autocast|'_dtype'", AttributeError):
        return None
    if function.has_setup:
        places = [*locations.decorator(forward, "custom_fwd"), *locations.decorator(backward, "custom_bwd")]
        words = wording.amp_beside_setup(function.name, "custom_fwd" if raised.method is forward else "custom_bwd")
        return call.finding(words, *places, *locations.definition(forward))
    if raised.method is forward:
        words = wording.amp_misplaced(forward.title, "custom_bwd", "custom_fwd")
        return call.finding(
            words, *locations.decorator(forward, "custom_bwd"), *locations.definition(forward, "forward")
        )
    places = [*locations.definition(forward), *locations.decorator(backward, "custom_bwd", "needs custom_fwd")]
    return call.finding(wording.amp_unpaired(backward.title), *places)


@error_escaping("AGL311")
def no_device_type(escaped: ErrorInfo) -> Finding | None:
    match = escaped.says(r"^(custom_[fb]wd)\(\) missing .*'device_type'", TypeError)
    return worded(wording.amp_without_device(match[1]), locations.at(escaped.deepest_site)) if match else None


def _is_about_dtypes(raised: MethodError) -> bool:
    """Return whether an error names a half-precision dtype, or is an `assert` or `raise` after a test of dtypes."""
    if raised.says("(?i)out of memory|shape|size") and not raised.says("(?i)dtype|scalar ?type"):
        return False
    return bool(raised.says(_NAMES_A_HALF) and raised.deepest) or raised.follows_test_of("dtype")


@error_in(["forward"], "AGL311", fallback=True)
def half_in_forward(raised: MethodError) -> Finding | None:
    call, function = raised.call, raised.call.function
    halves = [index for index, given in enumerate(raised.given) if is_tensor(given) and given.dtype in _HALVES]
    if not is_autocasting() or not _is_about_dtypes(raised):
        return None
    cause = "autocast, which stays on inside a Function, has made an intermediate half precision"
    if halves:
        cause = f"under autocast `{call.name_of(halves[0])}` arrives as {raised.given[halves[0]].dtype}"
    advice = (
        "decorate forward with `torch.amp.custom_fwd(device_type=..., cast_inputs=torch.float32)` and backward with "
        "`custom_bwd`; without `cast_inputs` it casts nothing"
    )
    if function.is_operator:
        advice = f'cast its inputs: `torch.library.register_autocast("{function.name}", device_type, torch.float32)`'
    elif function.has_setup:
        advice = "cast the inputs with `.float()`, and call apply under `torch.autocast(device_type, enabled=False)`"
    words = Wording("AGL311", f"{function.forward.title} fails on a dtype, because {cause}", advice)
    return call.finding(words, *raised.failed_within(), *locations.definition(function.forward, "forward"))


@error_in(["backward"], "AGL311", fallback=True)
def half_in_backward(raised: MethodError) -> Finding | None:
    call, function = raised.call, raised.call.function
    if not call.autocast or not _is_about_dtypes(raised):
        return None
    message = f"{function.backward.title} mixes dtypes, because forward ran under autocast and backward does not"
    advice = "decorate forward with `torch.amp.custom_fwd(device_type=...)` and backward with `custom_bwd`"
    places = [
        *raised.failed_within(),
        *locations.definition(function.backward),
        *locations.definition(function.forward),
    ]
    decorators = [entry.frame for entry in raised.trace if entry.frame.f_code.co_name == "decorate_bwd"]
    named = decorators[0].f_locals.get("device_type", "cuda") if decorators else None
    devices = [given.device.type for given in raised.given if is_tensor(given)]
    if named and devices and named not in devices:
        message += f': its decorators name "{named}", but the tensors are on "{devices[0]}"'
        advice = f'give both decorators `device_type="{devices[0]}"`'
        places = [*locations.decorator(function.backward, "custom_bwd"), *places]
    elif named or not raised.says(r"Float\b|float\b|float32|same dtype"):
        message = (
            f"{function.backward.title} fails on half precision, which it is given because forward ran under autocast"
        )
        advice = (
            "give forward `torch.amp.custom_fwd(device_type=..., cast_inputs=torch.float32)`, and backward `custom_bwd`"
        )
    if function.has_setup or function.is_operator:
        advice = "cast the saved tensors and the incoming gradient to one dtype that this line can take"
    return call.finding(Wording("AGL311", message, advice), *places)
