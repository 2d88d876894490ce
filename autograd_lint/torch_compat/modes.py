"""This module reads torch's modes on the current thread, and keeps this package's code out of them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType
from typing import Any

import torch

_C: Any = torch._C
_frames = _C._dynamo.eval_frame
_HAS_MPS_AUTOCAST = torch.__version__ >= "2.5" and torch.backends.mps.is_built()

set_compiler: Callable[[Any], Any] = _frames.set_eval_frame
without_torch_function: Callable[[], Any] = _C.DisableTorchFunction
with_torch_function: Callable[[], Any] = _C._EnableTorchFunction
is_in_transform: Callable[[], bool] = _C._are_functorch_transforms_active
is_dispatch_mode_on: Callable[[], int] = _C._len_torch_dispatch_stack
is_forward_mode_on: Callable[[], bool] = _C._is_fwd_grad_enabled
without_transforms: Callable[[], Any] = _C._DisableFuncTorch
without_dispatch_modes: Callable[[], Any] = _C._DisableTorchDispatch
# A decorator that does not load dynamo until the function is called.
uncompiled: Callable[[Any], Any] = vars(torch)["_disable_dynamo"]


class _Suspension(threading.local):
    """The state that says whether the debug mode is suspended on this thread."""

    active = False


suspension = _Suspension()


@contextmanager
def suspended() -> Iterator[None]:
    """Leave unwatched what this thread applies meanwhile, and its backward on whichever thread that runs."""
    before, suspension.active = suspension.active, True
    try:
        yield
    finally:
        suspension.active = before


def is_autocasting_with_mps() -> bool:
    """Return whether autocast is on for any device. torch's own test leaves MPS out."""
    return bool(_C._is_any_autocast_enabled()) or torch.is_autocast_enabled("mps")


is_autocasting: Callable[[], bool] = is_autocasting_with_mps if _HAS_MPS_AUTOCAST else _C._is_any_autocast_enabled


def is_in_pass() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def transforms() -> list[str]:
    """Return the transforms of torch.func that are under way, outermost first: Grad, Jvp, Vmap or Functionalize."""
    with suppress(AttributeError):
        return [level.key().name for level in _C._functorch.get_interpreter_stack() or ()]
    return []


def hide_from_dynamo(*owners: Any) -> None:
    """Keep dynamo from compiling these functions and classes after a graph break. It still compiles what they call."""
    members = [member for owner in owners for member in (vars(owner).values() if isinstance(owner, type) else [owner])]
    waiting = [member.__code__ for member in members if hasattr(member, "__code__")]
    while waiting:
        code = waiting.pop()
        waiting += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
        if hasattr(_frames, "set_code_exec_strategy"):
            actions = _frames._FrameAction
            _frames.set_code_exec_strategy(code, _frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
        else:
            _frames.skip_code(code)
