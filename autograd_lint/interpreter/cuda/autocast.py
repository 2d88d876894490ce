"""Turn CUDA's autocast and gradient scaling into the CPU's."""

from typing import Any

import torch

from autograd_lint.interpreter.cuda.callers import answer, is_cuda
from autograd_lint.interpreter.patching import around


def patch() -> None:
    """Patch the contexts, decorators and queries of `torch.amp`."""
    is_enabled, get_dtype = torch.is_autocast_enabled, torch.get_autocast_dtype

    def cuda_dtype() -> torch.dtype:
        # The CPU's default is bfloat16.
        return get_dtype("cpu") if is_enabled("cpu") else torch.float16

    @around(torch.autocast, "__init__")
    def autocast(original: Any, context: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if is_cuda(device_type):
            device_type, dtype = "cpu", dtype or cuda_dtype()
        original(context, device_type, dtype, *args, **kwargs)

    @around(torch.amp, "custom_fwd", "custom_bwd")
    def decorator(original: Any, *args: Any, **kwargs: Any) -> Any:
        if is_cuda(kwargs.get("device_type")):
            kwargs["device_type"] = "cpu"
        return original(*args, **kwargs)

    @around(torch.amp.GradScaler, "__init__")
    def scaler(original: Any, instance: Any, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        original(instance, "cpu" if is_cuda(device) else device, *args, **kwargs)

    answer(torch, "is_autocast_enabled", lambda device_type="cuda": is_enabled(_real_type(device_type)))
    answer(torch, "get_autocast_dtype", lambda kind: cuda_dtype() if is_cuda(kind) else get_dtype(kind))
    answer(torch, "get_autocast_gpu_dtype", cuda_dtype)


def _real_type(device_type: str) -> str:
    return "cpu" if is_cuda(device_type) else device_type
