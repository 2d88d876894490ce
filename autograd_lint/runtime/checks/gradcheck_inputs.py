"""These checks find inputs for which the verdict of torch's own gradcheck says nothing about backward."""

from collections.abc import Iterator

import torch
from torch.autograd.gradcheck import GradcheckError
from torch.nn import Module

from autograd_lint.evidence import locations
from autograd_lint.evidence.diagnosis import a, finding
from autograd_lint.evidence.tracebacks import ErrorInfo
from autograd_lint.findings import Finding
from autograd_lint.runtime.capture.events import GradcheckRun
from autograd_lint.runtime.checks.registry import DeferredFinding, after, error_of
from autograd_lint.tensors.containers import tensors_inside
from autograd_lint.tensors.predicates import is_tensor, is_tensor_like

# The relative rounding error of a finite difference, above which gradcheck's own tolerance cannot be met.
_TOLERABLE_ROUNDING = 2e-3


@after(GradcheckRun, "AGL502")
def unsound_verdict(run: GradcheckRun) -> Iterator[DeferredFinding]:
    if found := _unsound(run, compared=True):
        yield DeferredFinding(lambda: found, (run.site, found.path, found.message))


@error_of(GradcheckRun, "AGL502")
def unsound_failure(run: GradcheckRun, escaped: ErrorInfo) -> Finding | None:
    # Only the check's own verdict is in doubt, not an exception from the function under test.
    return None if escaped.deepest else _unsound(run, compared=bool(escaped.says("Jacobian", GradcheckError)))


def _unsound(run: GradcheckRun, compared: bool) -> Finding | None:
    inputs = tuple(run.inputs) if isinstance(run.inputs, tuple | list) else (run.inputs,)
    for position, value in enumerate(inputs):
        # A Module is commonly passed for its forward, with no thought of checking its parameters.
        held = [] if is_tensor(value) or isinstance(value, Module) else tensors_inside(value)
        hidden = any(t.requires_grad and not any(t is other for other in inputs) for _, t in held)
        if compared and is_tensor(value) and value.requires_grad and _is_too_coarse(value.dtype, run.step):
            problem, advice = f"is {value.dtype}, where rounding swamps the differences", "convert it with `.double()`"
        elif hidden and is_tensor_like(value):
            problem = f"is {a(type(value))}, a Tensor-like whose wrapped gradients it discards"
            advice = "pass the plain tensor, and wrap it inside the function under test"
        elif hidden:
            problem = f"is {a(type(value))} that holds a trainable tensor, and it does not look inside"
            advice = "pass each tensor as an input of its own"
        else:
            continue
        message = f"the verdict of torch's gradcheck says nothing about backward: input {position + 1} {problem}"
        advice += "; or use `autograd_lint.gradcheck`, which takes it as it is"
        return finding("AGL502", message, locations.call_of(run.site, "gradcheck"), advice)
    return None


def _is_too_coarse(dtype: torch.dtype, step: float) -> bool:
    return dtype not in (torch.float64, torch.complex128) and torch.finfo(dtype).eps / step > _TOLERABLE_ROUNDING
