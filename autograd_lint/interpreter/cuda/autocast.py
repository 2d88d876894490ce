"""Turn CUDA's autocast and gradient scaling into the CPU's."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from autograd_lint.interpreter.cuda.callers import answer, is_cuda
from autograd_lint.interpreter.patching import around

# The operators that CUDA's autocast casts and the CPU's does not, by the dtype that they run in.
_IN_FLOAT32 = """
    acos asin cosh sinh tan erfinv exp expm1 log log10 log1p log2 pow reciprocal rsqrt softplus
    softmax log_softmax logsumexp sum cumsum cumprod layer_norm native_layer_norm group_norm rms_norm
    norm frobenius_norm nuclear_norm linalg_vector_norm linalg_matrix_norm renorm cosine_similarity dist pdist
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_linear1d upsample_bilinear2d
    upsample_trilinear3d upsample_bicubic2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d
"""
_IN_LOW_PRECISION = """
    addmv addr mv einsum chain_matmul linalg_multi_dot convolution gru_cell lstm_cell rnn_relu_cell rnn_tanh_cell
"""
_IN_THE_WIDEST = "addcdiv addcmul atan2 bilinear cross dot vdot index_put scatter_add tensordot"
# A library's registrations last only as long as it does.
_library = torch.library.Library("aten", "IMPL")


def patch() -> None:
    """Patch the contexts, decorators and queries of `torch.amp`."""
    is_enabled, get_dtype = torch.is_autocast_enabled, torch.get_autocast_dtype
    _cast_as_cuda(_IN_FLOAT32, lambda dtypes: torch.float32)
    _cast_as_cuda(_IN_LOW_PRECISION, lambda dtypes: get_dtype("cpu"))
    _cast_as_cuda(_IN_THE_WIDEST, lambda dtypes: functools.reduce(torch.promote_types, dtypes))

    def cuda_dtype() -> torch.dtype:
        # The CPU's default is bfloat16.
        return get_dtype("cpu") if is_enabled("cpu") else torch.float16

    @around(torch.autocast, "__init__")
    def autocast(original: Any, context: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if is_cuda(device_type):
            device_type, dtype = "cpu", dtype or cuda_dtype()
        # CUDA's also casts to float32. The CPU's can, but its constructor would switch it off.
        is_wide = device_type == "cpu" and dtype is torch.float32
        original(context, device_type, torch.float16 if is_wide else dtype, *args, **kwargs)
        if is_wide:
            context.fast_dtype = dtype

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


def _cast_as_cuda(names: str, choose: Callable[[list[torch.dtype]], torch.dtype]) -> None:
    """Give the CPU's autocast a rule for each overload of these operators for which only CUDA's has one."""
    has_rule = torch._C._dispatch_has_kernel_for_dispatch_key
    for name in names.split():
        for schema in torch._C._jit_get_schemas_for_operator(f"aten::{name}"):
            full_name = f"{schema.name}.{schema.overload_name}".rstrip(".")
            if (
                torch._C._dispatch_has_kernel(full_name)
                and has_rule(full_name, "AutocastCUDA")
                and not has_rule(full_name, "AutocastCPU")
            ):
                operator = getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")
                _library.impl(operator, functools.partial(_run_cast, operator, choose), "AutocastCPU")


def _run_cast(operator: Any, choose: Callable[[list[torch.dtype]], torch.dtype], /, *args: Any, **kwargs: Any) -> Any:
    autocast = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)
    with torch._C._ExcludeDispatchKeyGuard(autocast), torch._C.DisableTorchFunction():
        if dtypes := [leaf.dtype for leaf in tree_leaves((args, kwargs)) if _is_cast(leaf)]:
            dtype = choose(dtypes)
            args, kwargs = tree_map(lambda leaf: leaf.to(dtype) if _is_cast(leaf) else leaf, (args, kwargs))
        return operator(*args, **kwargs)


def _is_cast(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point() and value.dtype is not torch.float64


def _real_type(device_type: str) -> str:
    return "cpu" if is_cuda(device_type) else device_type
