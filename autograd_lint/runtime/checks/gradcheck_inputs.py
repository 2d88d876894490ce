"""Inputs on which torch's own gradcheck says nothing about backward."""

from typing import Any

import torch
from torch.autograd.gradcheck import GradcheckError

from autograd_lint.findings import Finding
from autograd_lint.runtime import spots
from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.diagnosis import a, finding
from autograd_lint.runtime.tensors import is_tensor, is_tensor_like, tensors_inside

# The relative rounding error of a finite difference, above which gradcheck's own tolerance cannot be met.
_TOLERABLE_ROUNDING = 2e-3


def unsound(given: Any, step: float, site: Site | None, error: Exception | None) -> Finding | None:
    inputs = tuple(given) if isinstance(given, tuple | list) else (given,)
    for position, value in enumerate(inputs):
        # A Module is commonly passed for its forward, with no thought of checking its parameters.
        held = [] if is_tensor(value) or isinstance(value, torch.nn.Module) else tensors_inside(value)
        hidden = any(t.requires_grad and not any(t is other for other in inputs) for _, t in held)
        if is_tensor(value):
            imprecise = value.requires_grad and value.dtype not in (torch.float64, torch.complex128)
            compared = error is None or (isinstance(error, GradcheckError) and "Jacobian" in str(error))
            if not (imprecise and compared and torch.finfo(value.dtype).eps / step > _TOLERABLE_ROUNDING):
                continue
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
        return finding("AGL502", message, spots.call_of(site, "gradcheck"), advice)
    return None
