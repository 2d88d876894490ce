"""Run `tl.reduce` and `tl.associative_scan` on whole blocks. Triton calls a custom combiner once for each element."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

from autograd_lint.interpreter.monitor import Array
from autograd_lint.interpreter.patching import around
from autograd_lint.interpreter.triton_compat.internals import Handle, numpy_dtype, semantic


class _Branches(Exception):
    """The combiner branches on a value, so it must be given one element at a time."""


def patch() -> None:
    """Patch the general cases. Sums, extrema and cumulative sums already use numpy's."""

    @around(interpreter.ReduceOps, "generic_reduce")
    def reduce(original: Any, operation: Any, inputs: Sequence[Any]) -> Any:
        axis = operation.axis
        parts = [
            one.handle.data.reshape(-1) if axis is None else np.moveaxis(one.handle.data, axis, 0) for one in inputs
        ]
        try:
            # The size of a block is a power of two.
            while len(parts[0]) > 1:
                parts = _combine(operation, inputs, [part[::2] for part in parts], [part[1::2] for part in parts])
        except _Branches:
            return original(operation, inputs)
        results = [part[0] for part in parts]
        if operation.keep_dims:
            kept = tuple(range(len(inputs[0].shape))) if axis is None else axis
            results = [np.expand_dims(result, kept) for result in results]
        return [operation.to_tensor(result, one.dtype) for result, one in zip(results, inputs, strict=True)]

    @around(interpreter.ScanOps, "generic_scan")
    def scan(original: Any, operation: Any, inputs: Sequence[Any]) -> Any:
        parts, step = [np.moveaxis(one.handle.data, operation.axis, 0) for one in inputs], 1
        try:
            while step < len(parts[0]):
                # Rolled rather than cut, so that the combiner's blocks keep a legal size.
                combined = _combine(operation, inputs, [np.roll(part, step, 0) for part in parts], parts)
                parts = [np.concatenate([old[:step], new[step:]]) for old, new in zip(parts, combined, strict=True)]
                step *= 2
        except _Branches:
            return original(operation, inputs)
        results = [np.ascontiguousarray(np.moveaxis(part, 0, operation.axis)) for part in parts]
        return [operation.to_tensor(result, one.dtype) for result, one in zip(results, inputs, strict=True)]


def _combine(operation: Any, inputs: Sequence[Any], left: list[Array], right: list[Array]) -> list[Array]:
    shape, dtypes = left[0].shape, [one.dtype for one in inputs]
    operands = [
        tl.tensor(Handle(np.ascontiguousarray(data), dtype), tl.block_type(dtype, list(shape)))
        for data, dtype in zip([*left, *right], 2 * dtypes, strict=True)
    ]
    truth = tl.tensor.__bool__

    def truth_of_scalar(tensor: Any) -> Any:
        if tensor.handle.data.size > 1:
            raise _Branches
        return truth(tensor)

    tl.tensor.__bool__ = truth_of_scalar
    try:
        results = operation.combine_fn(*operands)
    finally:
        tl.tensor.__bool__ = truth
    return [
        np.broadcast_to(semantic.to_tensor(result).handle.data, shape).astype(numpy_dtype(dtype))
        for result, dtype in zip(results if isinstance(results, tuple) else (results,), dtypes, strict=True)
    ]
