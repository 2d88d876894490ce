"""The private objects of Triton's interpreter, under the names that the other modules here use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter

# A value in a running kernel: `data` is a numpy array, `dtype` a scalar or pointer type, and `attr` a dict.
Handle: Any = interpreter.TensorHandle
# Each operation of the language ends in one of this class's `create_` methods.
Builder: Any = interpreter.InterpreterBuilder
builder: Any = interpreter.interpreter_builder
semantic: Any = interpreter.interpreter_semantic
ir: Any = interpreter._ir
# Loads and stores at raw addresses.
native: Any = interpreter._interpreter


def numpy_dtype(dtype: Any) -> Any:
    """Return the numpy type in which values of a Triton type are held."""
    return interpreter._get_np_dtype(dtype)


def scalar(value: float, dtype: Any) -> Any:
    """Return a scalar tensor of a running kernel."""
    return tl.tensor(Handle(np.array([value], numpy_dtype(dtype)), dtype), dtype)


def integer_dtype(value: int) -> Any:
    """Return the type that compiled Triton gives to an integer argument."""
    return tl.int32 if -(2**31) <= value < 2**31 else tl.int64 if value < 2**63 else tl.uint64


@contextmanager
def overriding(methods: dict[str, Any]) -> Iterator[None]:
    """Replace methods of the one builder for the length of a launch. `Builder` still has the originals."""
    vars(builder).update(methods)
    try:
        yield
    finally:
        for name in methods:
            del vars(builder)[name]
