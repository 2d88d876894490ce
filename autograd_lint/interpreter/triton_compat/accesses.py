"""Show each load, store and atomic of a running kernel to the launch's monitor."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton.language as tl

from autograd_lint.interpreter.monitor import LaunchMonitor
from autograd_lint.interpreter.trace import AccessKind, is_result_discarded
from autograd_lint.interpreter.triton_compat.internals import Builder, Handle, builder, ir, numpy_dtype, overriding
from autograd_lint.interpreter.triton_compat.wide_offsets import UNWRAPPED

_LONG_RUN = 1024


@contextmanager
def monitored(monitor: LaunchMonitor) -> Iterator[None]:
    """Route the accesses of one launch through a monitor. Descriptors and block pointers end in these too."""
    hooks = _Hooks(monitor)
    with overriding({name: getattr(hooks, name) for name in dir(hooks) if name.startswith("create_")}):
        yield


class _Hooks:
    """Each `create_` method replaces the builder's of that name."""

    def __init__(self, monitor: LaunchMonitor) -> None:
        self._monitor = monitor

    def _allowed(self, kind: AccessKind, pointers: Any, mask: Any, values: Any = None) -> Any:
        # For a block pointer or a descriptor, older releases pass a bare array.
        lanes = mask if isinstance(mask, np.ndarray) else mask.data
        origin = getattr(pointers.dtype, "origin", None)
        width = max(1, pointers.get_element_ty().primitive_bitwidth // 8)
        if origin is not None and UNWRAPPED in pointers.attr:
            exact, where = pointers.attr[UNWRAPPED]
            wrong = lanes & (exact != pointers.data)
            lanes = lanes & self._monitor.without_wrapped(kind, origin, width, wrong, exact, where)
        return Handle(self._monitor.check(kind, origin, width, pointers.data, lanes, values), tl.int1)

    def create_masked_load(self, pointers: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        is_volatile = kwargs["is_volatile"] if "is_volatile" in kwargs else args[-1]
        kind = AccessKind.ATOMIC if is_volatile else AccessKind.LOAD
        allowed = self._allowed(kind, pointers, mask)
        if (loaded := _copied_whole(pointers, allowed)) is None:
            loaded = Builder.create_masked_load(builder, pointers, allowed, *args, **kwargs)
        if is_volatile:
            self._monitor.synchronise(pointers.data, loaded.data)
        loaded.data = self._monitor.as_seen(loaded.data)
        return loaded

    def create_masked_store(self, pointers: Any, values: Any, mask: Any, *args: Any, **kwargs: Any) -> Any:
        allowed = self._allowed(AccessKind.STORE, pointers, mask, values.data)
        return Builder.create_masked_store(builder, pointers, values, allowed, *args, **kwargs)

    def create_atomic_rmw(self, operation: Any, pointers: Any, values: Any, mask: Any, order: Any, scope: Any) -> Any:
        allowed = self._allowed(AccessKind.ATOMIC, pointers, mask)
        before = Builder.create_atomic_rmw(builder, operation, pointers, values, allowed, order, scope)
        can_order = pointers.data.size == 1 and values.dtype.is_int() and order != ir.MEM_SEMANTIC.RELAXED
        # A program waits for nobody if it ignores what it read, as when it counts or keeps a maximum.
        if can_order and not is_result_discarded():
            self._monitor.synchronise(pointers.data, before.data)
        return before

    def create_atomic_cas(self, pointers: Any, expected: Any, values: Any, *args: Any) -> Any:
        inside = self._allowed(AccessKind.ATOMIC, pointers, np.ones(pointers.data.shape, bool)).data
        # It takes no mask, so a lane that is out of bounds gets a copy of what it expects to swap instead.
        spare = np.array(np.broadcast_to(expected.data, inside.shape))
        spare_addresses = spare.ctypes.data + spare.itemsize * np.arange(spare.size, dtype=np.uint64)
        addresses = np.where(inside, pointers.data, spare_addresses.reshape(inside.shape))
        before = Builder.create_atomic_cas(builder, Handle(addresses, pointers.dtype), expected, values, *args)
        self._monitor.synchronise(pointers.data, before.data)
        return before

    def create_bitcast(self, source: Any, target: Any) -> Any:
        result = Builder.create_bitcast(builder, source, target)
        if result.dtype.is_ptr() and hasattr(source.dtype, "origin"):
            result.dtype = tl.pointer_type(result.dtype.element_ty)
            result.dtype.origin, result.attr = source.dtype.origin, source.attr
        return result

    def create_int_to_ptr(self, numbers: Any, target: Any) -> Any:
        # A type of its own, since the origin travels on it.
        result = Builder.create_int_to_ptr(builder, numbers, target)
        result.dtype = tl.pointer_type(result.dtype.element_ty)
        result.dtype.origin = self._monitor.origin_of(numbers.data)
        return result

    def create_select(self, condition: Any, one: Any, other: Any) -> Any:
        return _from_either(Builder.create_select(builder, condition, one, other), one, other)

    def create_join(self, one: Any, other: Any) -> Any:
        return _from_either(Builder.create_join(builder, one, other), one, other)

    def create_cat(self, one: Any, other: Any) -> Any:
        return _from_either(Builder.create_cat(builder, one, other), one, other)


def _copied_whole(pointers: Any, mask: Any) -> Any:
    """Load a long run of neighbouring elements in one copy, or return None. Triton loads lane by lane."""
    addresses, element = pointers.data, pointers.get_element_ty()
    if addresses.size < _LONG_RUN or not mask.data.all():
        return None
    dtype = numpy_dtype(element)
    if (np.diff(addresses.ravel()) != dtype.itemsize).any():
        return None
    data = np.empty(addresses.shape, dtype)
    ctypes.memmove(data.ctypes.data, int(addresses.flat[0]), data.nbytes)
    return Handle(data, element)


def _from_either(result: Any, one: Any, other: Any) -> Any:
    """Pointers that are chosen from two tensors have no single origin."""
    if result.dtype.is_ptr() and getattr(one.dtype, "origin", None) != getattr(other.dtype, "origin", None):
        result.dtype = tl.pointer_type(result.dtype.element_ty)
    return result
