"""Launch an interpreted kernel under a `LaunchMonitor`."""

import copy
import functools
import inspect
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.errors import InterpreterError
from triton.runtime.jit import _normalize_ty

from autograd_lint.interpreter.errors import NotInterpretable, StaticAssertionFailed
from autograd_lint.interpreter.monitor import LaunchMonitor
from autograd_lint.interpreter.patching import around
from autograd_lint.interpreter.trace import KernelArgument, ProgramOrder, Trace, active_trace, kernel_frames
from autograd_lint.interpreter.triton_compat import accesses, wide_offsets
from autograd_lint.interpreter.triton_compat.internals import builder, integer_dtype, scalar

_DECLARED = {
    **{f"i{bits}": getattr(tl, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"u{bits}": getattr(tl, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"fp{bits}": getattr(tl, f"float{bits}") for bits in (16, 32, 64)},
}
# The interpreter keeps the running program's index in one global object.
_one_at_a_time = threading.RLock()
_is_hooked = _as_compiled = False


def hook(*, as_compiled: bool = False) -> None:
    """Monitor launches while a trace is active. `as_compiled` monitors all, and passes floats as a GPU gets them."""
    global _is_hooked, _as_compiled
    _as_compiled |= as_compiled
    if _is_hooked:
        return
    _is_hooked = True

    @around(interpreter.GridExecutor, "__call__")
    def launch(original: Any, executor: Any, /, *args: Any, **kwargs: Any) -> Any:
        trace = active_trace()
        if trace is None and not _as_compiled:
            return original(executor, *args, **kwargs)
        with _one_at_a_time:
            return _launch(executor, trace or Trace(), args, kwargs)


def _launch(executor: Any, trace: Trace, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    signature = _signature(executor.fn)
    # The others are options of the compiler, such as `num_warps`.
    kwargs = {name: value for name, value in kwargs.items() if name in signature.parameters}
    is_on_host = all(tensor.is_cpu for value in (*args, *kwargs.values()) for tensor in _tensors_in(value))
    host_args, host_kwargs = (args, kwargs) if is_on_host else executor._init_args_hst(args, kwargs)
    for pre_run_hook in getattr(executor, "pre_run_hooks", ()):
        pre_run_hook(*host_args, **host_kwargs)
    bound = signature.bind(*host_args, **host_kwargs)
    bound.apply_defaults()
    grid = executor.grid(dict(bound.arguments)) if callable(executor.grid) else executor.grid
    with ExitStack() as stack:
        if scope := interpreter._patch_lang(executor.fn):
            stack.callback(scope.restore)
        arguments: list[KernelArgument] = []
        values = dict(bound.arguments)
        for name in values.keys() - executor.constexprs:
            declared = _normalize_ty(executor.fn.__annotations__.get(name, ""))
            values[name] = _converted(values[name], name, _DECLARED.get(declared), arguments, trace)
        monitor = LaunchMonitor(trace, executor.fn.__code__, sorted(arguments))
        stack.enter_context(accesses.monitored(monitor))
        if any(argument.size > 2**31 for argument in arguments):
            stack.enter_context(wide_offsets.tracked())
        # A GPU does not warn of the NaN in a lane that is masked off.
        stack.enter_context(np.errstate(all="ignore"))
        _run_programs(functools.partial(executor.fn, **values), tuple(map(int, grid)), monitor)
    if not is_on_host:
        executor._restore_args_dev(args, host_args, kwargs, host_kwargs)


_signature = functools.cache(inspect.signature)


def _run_programs(program: Callable[[], object], grid: tuple[int, ...], monitor: LaunchMonitor) -> None:
    if len(grid) > 3:
        raise ValueError(f"a grid has at most 3 dimensions, and this one is {grid}")
    padding = 3 - len(grid)
    builder.set_grid_dim(*grid, *(1,) * padding)
    step = -1 if monitor.order is ProgramOrder.REVERSED else 1
    try:
        for index in itertools.product(*(range(extent)[::step] for extent in grid)):
            builder.set_grid_idx(*index, *(0,) * padding)
            monitor.start_program(index)
            program()
    except (NotInterpretable, StaticAssertionFailed, MemoryError):
        raise
    except (ValueError, AssertionError) as error:
        # The kernel or Triton turns the arguments down, as for a block that is not a power of two.
        raise InterpreterError(repr(error)) from error
    except Exception as error:
        # With this traceback, a crash is traced to the kernel's line, and is not taken for a deliberate `raise`.
        raise InterpreterError(repr(error)).with_traceback(kernel_frames(error.__traceback__)) from error


def _tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _tensors_in(item)
    elif hasattr(value, "untyped_storage"):
        yield value
    elif hasattr(getattr(value, "base", None), "untyped_storage"):  # A descriptor, or a reinterpreted tensor.
        yield value.base


def _converted(value: Any, name: str, declared: Any, arguments: list[KernelArgument], trace: Trace) -> Any:
    """Return an argument as the kernel sees it, and add the tensors in it to `arguments`."""
    if isinstance(value, bool):
        return scalar(value, declared or tl.int1)
    if isinstance(value, int):
        return scalar(value, declared or integer_dtype(value))
    if isinstance(value, float):
        return scalar(value, declared or tl.float32) if _as_compiled else value
    if isinstance(value, tuple):
        items = [_converted(item, f"{name}[{index}]", None, arguments, trace) for index, item in enumerate(value)]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    converted = interpreter._implicit_cvt(value)
    for tensor in _tensors_in(value):
        storage = tensor.untyped_storage()
        argument = KernelArgument(name, tensor.data_ptr(), storage.data_ptr(), storage.nbytes(), tuple(tensor.shape))
        arguments.append(argument)
        if trace.logs:
            trace.storages[argument.start] = storage
        # Each operation on a pointer hands on its type object, so that is where its origin travels.
        pointer = getattr(converted.handle, "base", converted.handle)
        pointer.dtype = copy.copy(pointer.dtype)
        pointer.dtype.origin = argument
    return converted
