"""A subclass constructor that starts a new leaf, and so cuts a tensor off from its history."""

from collections.abc import Iterator, Sequence
from functools import partial
from types import FrameType
from typing import Any

import torch

from autograd_lint.findings import Finding
from autograd_lint.runtime import spots
from autograd_lint.runtime.bytecode import Site
from autograd_lint.runtime.call import users_site
from autograd_lint.runtime.diagnosis import Hazard, finding
from autograd_lint.runtime.tensors import is_tensor

# Below these, autograd is somebody else's business, or a new leaf is the purpose.
_BELOW_AUTOGRAD = frozenset(
    {"__torch_dispatch__", "__tensor_unflatten__", "__deepcopy__", "__setstate__", "detach", "_apply", "run_backward"}
)


def cut_history(constructor: str, made: Any, args: Sequence[Any], frame: FrameType) -> Iterator[Hazard]:
    wrapper = constructor == "_make_wrapper_subclass"
    if isinstance(made, torch.nn.Parameter):
        return
    if wrapper:
        # A subclass with a __torch_function__ of its own can leave autograd to the inner tensor.
        if not made.requires_grad and _handles_functions(type(made)):
            return
        code = frame.f_code
        args = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
    history = [value.grad_fn.name() for value in args if is_tensor(value) and value.grad_fn is not None]
    if history and not _BELOW_AUTOGRAD & _callers(frame):
        site = (frame.f_code, frame.f_lasti)
        explain = partial(_explain, constructor, type(made).__name__, history[0], site, users_site(frame.f_back))
        yield Hazard(("AGL503", frame.f_code.co_filename, site), explain)


def _handles_functions(cls: type) -> bool:
    owner = next(base for base in cls.__mro__ if "__torch_function__" in vars(base))
    return owner is not torch.Tensor and isinstance(vars(owner)["__torch_function__"], classmethod)


def _callers(frame: FrameType | None) -> set[str]:
    names = set()
    while frame is not None:
        names.add(frame.f_code.co_name)
        frame = frame.f_back
    return names


def _explain(constructor: str, name: str, history: str, site: Site, caller: Site | None) -> Finding:
    message = (
        f"{constructor} makes a {name} that is a new leaf, from a tensor with a history ({history}): "
        "nothing that computed the tensor gets a gradient"
    )
    advice = f"construct it with `autograd_lint.wrap({name}, tensor)`; detach the tensor first if a new leaf is meant"
    if constructor == "_make_subclass":
        advice = f"write `tensor.as_subclass(cls)`, which keeps the history, or {advice}"
    return finding("AGL503", message, [*spots.at(site), *spots.call_of(caller, name)], advice)
