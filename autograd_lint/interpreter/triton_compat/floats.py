"""Correct arithmetic and rounding for bfloat16 and float8.

numpy has neither, so Triton holds them as unsigned integers. It computes with those integers, and truncates where a
GPU rounds. Here values are widened to float32, computed with, and rounded to nearest even.
"""

import functools
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from autograd_lint.interpreter.monitor import Array
from autograd_lint.interpreter.patching import around
from autograd_lint.interpreter.triton_compat.internals import Builder, Handle, ir, native, numpy_dtype

_EMULATED = frozenset({"bf16", "fp8e4nv", "fp8e5"})
_HALVES = frozenset({"bf16", "fp16"})


def patch() -> None:
    """Patch every operation that looks at the values of these types."""

    @around(Builder, "binary_op", "unary_op", "ternary_op", "create_fma", "create_dot", "create_rsqrt", "create_erf")
    def compute(original: Any, *args: Any) -> Any:
        dtypes = [one.dtype for one in args if type(one) is Handle]
        if not any(dtype.name in _EMULATED for dtype in dtypes):
            return original(*args)
        result = original(*map(_widened, args))
        return (
            _rounded(result.data, dtypes[-1]) if dtypes[-1].name in _EMULATED and result.data.dtype != bool else result
        )

    @around(Builder, "cast_impl", "create_fp_to_fp")
    def cast(original: Any, builder: Any, source: Any, target: Any, *rounding: Any) -> Any:
        dtype, towards_zero = target.scalar, rounding == (ir.ROUNDING_MODE.RTZ,)
        if dtype.name in _EMULATED:
            return _rounded(_widened(source).data, dtype, towards_zero)
        if source.dtype.name in _EMULATED:
            return Handle(_widened(source).data.astype(numpy_dtype(dtype), copy=False), dtype)
        return original(builder, source, target, *rounding)

    Builder.get_bf16 = lambda builder, value: _rounded(np.array([value]), tl.bfloat16)

    @around(interpreter.ReduceScanOpInterface, "apply")
    def reduce(original: Any, operation: Any, inputs: Any) -> Any:
        # numpy also adds float16 one term after the other, which loses far more than a GPU's tree does.
        if not isinstance(inputs, tuple) or not any(one.dtype.name in _HALVES for one in inputs):
            return original(operation, inputs)
        results = original(operation, tuple(one.to(tl.float32) if one.dtype.name in _HALVES else one for one in inputs))
        pairs = zip(inputs, results, strict=True)
        return tuple(result.to(given.dtype) if given.dtype.name in _HALVES else result for given, result in pairs)

    @around(Builder, "create_atomic_rmw")
    def atomic(original: Any, builder: Any, operation: Any, pointers: Any, values: Any, mask: Any, *rest: Any) -> Any:
        if not values.dtype.is_bf16() or operation != ir.ATOMIC_OP.FADD:
            return original(builder, operation, pointers, values, mask, *rest)
        return _atomic_add(pointers.data, values.data, mask.data)


def _widened(value: Any) -> Any:
    if type(value) is not Handle or value.dtype.name not in _EMULATED:
        return value
    if value.dtype.is_bf16():
        return Handle((value.data.astype(np.uint32) << 16).view(np.float32), tl.float32)
    return Handle(_float8_values(value.dtype)[value.data], tl.float32)


def _rounded(values: Array, dtype: Any, towards_zero: bool = False) -> Any:
    values = values.astype(np.float32, copy=False)
    if dtype.is_bf16():
        bits = values.view(np.uint32)
        if not towards_zero:
            bits = bits + 0x7FFF + (bits >> 16 & 1)
        return Handle(np.where(np.isnan(values), 0x7FC0, bits >> 16).astype(np.uint16), dtype)
    # A GPU saturates at the largest finite float8.
    positive = _float8_values(dtype)[:128]
    finite, size = positive[np.isfinite(positive)], np.abs(values)
    codes = np.searchsorted(finite, size, side="right") - 1
    if not towards_zero:
        above = np.minimum(codes + 1, len(finite) - 1)
        middle = (finite[codes] + finite[above]) / 2
        codes = np.where((size > middle) | ((size == middle) & (codes % 2 == 1)), above, codes)
    return Handle(np.where(np.isnan(values), 0x7F, codes + 128 * np.signbit(values)).astype(np.uint8), dtype)


@functools.cache
def _float8_values(dtype: Any) -> Array:
    """Return the value of each of the 256 bit patterns."""
    if dtype.is_fp8e5():  # It is the upper byte of a float16.
        return (np.arange(256, dtype=np.uint16) << 8).view(np.float16).astype(np.float32)
    exponent, mantissa = np.divmod(np.arange(128), 8)
    positive = np.where(exponent > 0, 8 + mantissa, 2 * mantissa) * 2.0 ** (exponent - 10)
    positive[-1] = np.nan
    return np.concatenate([positive, -positive]).astype(np.float32)


def _atomic_add(addresses: Array, values: Array, mask: Array) -> Any:
    """Lanes with the same address take turns, and each sum is rounded as on a GPU."""
    flat, addends = addresses.reshape(-1), np.broadcast_to(values, addresses.shape).reshape(-1)
    before, waiting = np.zeros(flat.size, np.uint16), np.flatnonzero(np.broadcast_to(mask, addresses.shape))
    while waiting.size:
        first = np.unique(flat[waiting], return_index=True)[1]
        lanes, waiting, every = waiting[first], np.delete(waiting, first), np.ones(first.size, bool)
        before[lanes] = native.load(flat[lanes], every, before[lanes], before.dtype)
        old, addend = (_widened(Handle(bits[lanes], tl.bfloat16)).data for bits in (before, addends))
        native.store(flat[lanes], _rounded(old + addend, tl.bfloat16).data, every)
    return Handle(before.reshape(addresses.shape), tl.bfloat16)
