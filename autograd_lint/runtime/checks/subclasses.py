"""This check finds a subclass constructor that starts a new leaf, and so cuts a tensor off from its history."""

from collections.abc import Iterator
from functools import partial
from types import FrameType

import torch
from torch import Tensor

from autograd_lint.evidence import locations
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.diagnosis import worded
from autograd_lint.evidence.paths import users_site
from autograd_lint.findings import Finding
from autograd_lint.rules import wording
from autograd_lint.runtime.capture.events import SubclassConstructed
from autograd_lint.runtime.checks.registry import DeferredFinding, after
from autograd_lint.tensors.predicates import is_tensor

_BELOW_AUTOGRAD = ("__torch_dispatch__", "__tensor_unflatten__", "run_backward")
_MAKE_LEAVES = ("__deepcopy__", "__setstate__", "detach", "_apply")


@after(SubclassConstructed, "AGL503")
def cut_history(construction: SubclassConstructed) -> Iterator[DeferredFinding]:
    made, frame, arguments = construction.made, construction.frame, construction.arguments
    code, is_wrapper = frame.f_code, "wrapper" in construction.constructor
    if isinstance(made, torch.nn.Parameter):
        return
    if is_wrapper:
        # A subclass with a __torch_function__ of its own can leave autograd to the inner tensor.
        if not made.requires_grad and _handles_functions(type(made)):
            return
        arguments = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    if any(is_tensor(value) and value.grad_fn is not None for value in arguments) and not _is_below_autograd(frame):
        name, site = type(made).__name__, (code, frame.f_lasti)
        yield DeferredFinding(partial(_cut, name, is_wrapper, site, users_site(frame.f_back)), (code.co_filename, site))


def _handles_functions(cls: type) -> bool:
    owner = next(base for base in cls.__mro__ if "__torch_function__" in vars(base))
    return owner is not Tensor and isinstance(vars(owner)["__torch_function__"], classmethod)


def _is_below_autograd(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_code.co_name not in _BELOW_AUTOGRAD + _MAKE_LEAVES:
        frame = frame.f_back
    return frame is not None


def _cut(name: str, is_wrapper: bool, site: CodeSite, caller: CodeSite | None) -> Finding:
    return worded(
        wording.history_cut(name, is_wrapper=is_wrapper), [*locations.at(site), *locations.call_of(caller, name)]
    )
