"""Let CPU tensors reach the operators that exist only for CUDA, and keep `torch.compile` out of the way."""

import sys
import traceback
import warnings
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor

from autograd_lint.interpreter.cuda.callers import answer
from autograd_lint.interpreter.patching import around

_REGISTERING = ("torch.library", "torch._library", "autograd_lint.")
# A library's registrations last only as long as it does.
_libraries: list[torch.library.Library] = []


def patch() -> None:
    """Patch the registration of kernels, and register the products that only CUDA has."""
    _supply_products()
    _redirect_cuda_kernels()
    compile_ = torch.compile
    # The compiler would see the real device, and trace into the interpreter.
    answer(torch, "compile", lambda model=None, **options: compile_(model, **{**options, "disable": True}))


def _redirect_cuda_kernels() -> None:
    """A kernel that the program registers for CUDA serves the CPU, in place of any that it registers for the CPU."""
    redirected: set[tuple[int, str, str]] = set()

    @around(torch.library.Library, "impl")
    def register(original: Any, library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> Any:
        key = dispatch_key or library.dispatch_key
        if not key.endswith(("CUDA", "CPU")) or library.ns == "aten" or _is_torch_registering():
            return original(library, op_name, fn, dispatch_key, **options)
        cpu_key = key.replace("CUDA", "CPU")
        entry = id(library), str(op_name), cpu_key
        if key == cpu_key:
            return None if entry in redirected else original(library, op_name, fn, key, **options)
        redirected.add(entry)
        name = op_name if isinstance(op_name, str) else op_name.name()
        torch.library._impls.discard(f"{library.ns}/{name.rpartition('::')[2]}/{cpu_key}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of overriding a kernel.
            # torch refuses a key that differs from the one that the library was opened for.
            target = torch.library.Library(library.ns, "IMPL") if library.dispatch_key else library
            if target is not library:
                _libraries.append(target)
            return original(target, op_name, fn, cpu_key, **options)


def _is_torch_registering() -> bool:
    modules = (frame.f_globals.get("__name__") or "" for frame, _ in traceback.walk_stack(sys._getframe()))
    return next((name for name in modules if not name.startswith(_REGISTERING)), "").startswith("torch.")


def _supply_products() -> None:
    """Only CUDA implements `out_dtype=`, with which half-precision operands give a float32 product."""
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    for name in ("mm", "bmm", "addmm", "baddbmm"):
        for overload in ("dtype", "dtype_out"):
            with suppress(RuntimeError):  # An older torch lacks the overload.
                if not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{name}.{overload}", "CPU"):
                    library.impl(f"{name}.{overload}", partial(_product, getattr(torch, name)), "CPU")


def _product(function: Any, *args: Any, out: Tensor | None = None, **scalars: Any) -> Tensor:
    *operands, dtype = args
    result: Tensor = function(*(operand.to(dtype) for operand in operands), **scalars)
    return result if out is None else out.resize_(result.shape).copy_(result)
