"""Run a program that was written for CUDA on the CPU, with Triton's interpreter, and watch its kernels' memory.

`cuda` makes torch look as if it had a GPU. `triton_compat` holds everything that touches Triton's private parts.
`trace` and `monitor` record and judge memory accesses, and know nothing of Triton.
Importing this package imports neither torch nor Triton.
"""

import atexit
import os
import sys
from contextlib import ExitStack

from autograd_lint.deferred import when_imported
from autograd_lint.errors import AutogradError
from autograd_lint.interpreter.errors import NotInterpretable, native_cuda_complaint
from autograd_lint.interpreter.triton_compat import match_compiled_triton

__all__ = ["install", "is_installed", "why_not_interpretable"]

_import_hooks = ExitStack()
_installed = False


def install() -> None:
    """Make this process interpret CUDA programs from now on. Call it before the program imports Triton."""
    global _installed
    if _installed:
        return
    if "triton" in sys.modules and "triton.runtime.interpreter" not in sys.modules:
        raise AutogradError(
            "kernels cannot be interpreted, because Triton was imported before the interpreter was switched on: "
            "set TRITON_INTERPRET=1 in the environment"
        )
    # Triton reads this as each kernel is defined, and it defines some of its own on import.
    os.environ["TRITON_INTERPRET"] = "1"
    _import_hooks.enter_context(when_imported("torch", _patch_torch))
    _import_hooks.enter_context(when_imported("triton", match_compiled_triton))
    # Left to the garbage collector, they would end after the import system has.
    atexit.register(_import_hooks.close)
    _installed = True


def is_installed() -> bool:
    """Return whether `install` has been called in this process."""
    return _installed


def why_not_interpretable(error: BaseException | None) -> str | None:
    """Return one line that says what needs a real GPU, if that is what raised this error or one of its causes."""
    causes: list[BaseException] = []
    while error is not None and not any(error is cause for cause in causes):
        causes.append(error)
        error = error.__cause__
    for cause in causes:
        if isinstance(cause, NotInterpretable):
            return str(cause)
        if _installed and (complaint := native_cuda_complaint(cause)):
            return f"native CUDA code cannot be interpreted ({complaint})"
    return None


def _patch_torch() -> None:
    from autograd_lint.interpreter import cuda

    cuda.emulate()
