"""Repeat a kernel's 32-bit arithmetic in 64 bits, so that an address that has wrapped around can be told.

Only the operations that build an offset pass the 64-bit value on. A remainder or a bit mask drops it, since a hash
wraps around on purpose.
"""

from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import triton.language as tl

from autograd_lint.interpreter.trace import running_line
from autograd_lint.interpreter.triton_compat.internals import Builder, Handle, builder, overriding

# The key, in a handle's `attr`, of its values without wrapping and the line where they first differed.
UNWRAPPED = "autograd_lint.unwrapped"
_ARITHMETIC = ("create_add", "create_sub", "create_mul", "create_shl")
_MOVES = ("create_addptr", "create_splat", "create_broadcast", "create_expand_dims", "create_reshape", "create_trans")


def tracked() -> AbstractContextManager[None]:
    """Track offsets for one launch. That doubles its integer arithmetic, so it is for huge tensors only."""
    methods: dict[str, Any] = {name: partial(_twice, name) for name in (*_ARITHMETIC, *_MOVES)}
    return overriding({**methods, "create_int_cast": _cast})


def _twice(name: str, *args: Any) -> Any:
    method = getattr(Builder, name)
    result = method(builder, *args)
    earlier = [one.attr[UNWRAPPED][1] for one in args if type(one) is Handle and UNWRAPPED in one.attr]
    if earlier or (name in _ARITHMETIC and result.dtype in (tl.int32, tl.uint32)):
        exact = method(builder, *map(_widened, args)).data
        if (exact != result.data).any():
            result.attr[UNWRAPPED] = exact, earlier[0] if earlier else running_line()
    return result


def _widened(value: Any) -> Any:
    if type(value) is not Handle:
        return value
    data = value.attr[UNWRAPPED][0] if UNWRAPPED in value.attr else value.data
    return Handle(data, value.dtype) if value.dtype.is_ptr() else Handle(data.astype(np.int64), tl.int64)


def _cast(source: Any, target: Any, is_signed: bool) -> Any:
    """Widening a product that has already wrapped does not mend it, and narrowing may wrap."""
    result = Builder.create_int_cast(builder, source, target, is_signed)
    if result.dtype.primitive_bitwidth >= 32 and ((exact := _widened(source).data) != result.data).any():
        result.attr[UNWRAPPED] = source.attr.get(UNWRAPPED) or (exact, running_line())
    return result
