"""Decide who is told that tensors are on a GPU, and translate what they ask for."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from autograd_lint.interpreter.patching import replace

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
_TOLD_THE_TRUTH = frozenset({"torch", "triton", "autograd_lint"})


def is_program(depth: int = 1) -> bool:
    """Return whether the function that calls this was called by the program or one of its libraries."""
    module = sys._getframe(depth + 1).f_globals.get("__name__") or ""
    return module.partition(".")[0] not in _TOLD_THE_TRUTH


def is_cuda(device: object) -> bool:
    """Return whether a value is a CUDA device, or the name of one."""
    if isinstance(device, torch.device):
        return device.type == "cuda"
    return isinstance(device, str) and device.partition(":")[0] == "cuda"


def real_device(device: Any) -> Any:
    """Translate an argument that is known to be a device. A bare number means a GPU."""
    return CPU if type(device) is int or is_cuda(device) else device


def answer(owner: Any, name: str, to_program: Callable[..., Any], to_torch: Callable[..., Any] | None = None) -> None:
    """Replace a function for the program only. Other callers get `to_torch`, which is the original by default."""
    if not hasattr(owner, name):
        return
    truth = to_torch or getattr(owner, name)

    def answering(*args: Any, **kwargs: Any) -> Any:
        return (to_program if is_program() else truth)(*args, **kwargs)

    answering.__name__ = name
    # torch's compiler looks through the cache that some of these have.
    answering.__wrapped__ = truth  # type: ignore[attr-defined]
    replace(owner, name, answering)


def always(value: object) -> Callable[..., Any]:
    """Return a function that takes anything and gives this value."""
    return lambda *args, **kwargs: value
