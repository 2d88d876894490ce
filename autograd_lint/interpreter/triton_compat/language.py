"""Bind `triton.language` to the interpreter once, and close the gaps in it.

Triton patches the whole language anew for each launch and each call of a helper, which takes most of its time. It
also misses a function that was imported by name, such as `from triton.language import load`.
"""

import functools
import inspect
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import triton.language as tl
from triton.runtime import interpreter

from autograd_lint.interpreter.errors import StaticAssertionFailed
from autograd_lint.interpreter.monitor import not_interpretable
from autograd_lint.interpreter.patching import around
from autograd_lint.interpreter.triton_compat.internals import Builder, builder, integer_dtype, scalar, semantic


def patch() -> None:
    """Patch the language for the rest of the process."""
    for name, module in list(sys.modules.items()):
        if name.startswith("triton.language"):
            classes = [one for one in vars(module).values() if inspect.isclass(one) and one.__module__ == name]
            for owner in (module, *classes):
                for attribute, member in list(vars(owner).items()):
                    if inspect.isfunction(member) and tl.core.is_builtin(member):
                        setattr(owner, attribute, _bound(member))
    around(tl.core, "builtin")(lambda original, function: _bound(original(function)))
    interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core}))
    interpreter._patch_lang = lambda function: None
    # Before Triton 3.7 this is `int(array)`, which numpy 2.4 refuses.
    tl.tensor.__index__ = lambda tensor: int(tensor.handle.data.item())
    for module in (tl, tl.core):
        module.range, module.static_assert = loop_range, _static_assert
    # Compiled kernels check for overflow only in debug mode, and the check makes integer arithmetic five times slower.
    object.__setattr__(builder.options, "sanitize_overflow", False)
    # The precision is ignored, but Triton refuses a name that it knows only from the GPU's backend.
    precisions = (*builder.options.allowed_dot_input_precisions, "bf16x3", "bf16x6")
    object.__setattr__(builder.options, "allowed_dot_input_precisions", precisions)
    _cache_numpy_dtypes()
    Builder.create_inline_asm = _refuse_assembly

    @around(Builder, "binary_op")
    def comparisons_are_boolean(original: Any, *args: Any) -> Any:
        result = original(*args)
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result


@functools.cache
def _bound(builtin: Any) -> Any:
    @functools.wraps(builtin)
    def call(*args: Any, **kwargs: Any) -> Any:
        kwargs["_semantic"] = semantic
        return builtin(*args, **kwargs)

    setattr(call, tl.core.TRITON_BUILTIN, False)
    return call


def _cache_numpy_dtypes() -> None:
    """Triton builds its table of types for each look-up."""
    known: dict[str, Any] = {}

    @around(interpreter, "_get_np_dtype")
    def look_up(original: Any, dtype: Any) -> Any:
        if (name := dtype.scalar.name) not in known:
            known[name] = original(dtype)
        return known[name]


def loop_range(arg1: Any, arg2: Any = None, step: Any = None, *hints: object, **named_hints: object) -> Iterator[Any]:
    """Give the index of a loop as a tensor of the widest type among its bounds, as a compiled loop does."""
    bounds = [*((0, arg1) if arg2 is None else (arg1, arg2)), 1 if step is None else step]
    dtypes = [one.dtype if isinstance(one, tl.tensor) else integer_dtype(one.__index__()) for one in bounds]
    dtype = functools.reduce(semantic.integer_promote_impl, dtypes)
    return (scalar(index, dtype) for index in range(*bounds))


def _static_assert(cond: Any, msg: str = "") -> None:
    if not cond:
        raise StaticAssertionFailed(msg)


def _refuse_assembly(*args: object) -> NoReturn:
    raise not_interpretable("inline assembly")
