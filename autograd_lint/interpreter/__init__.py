"""Run a program that was written for CUDA on the CPU, with Triton's interpreter, and watch its kernels' memory.

`cuda` makes torch look as if it had a GPU. `triton_compat` holds everything that touches Triton's private parts.
`trace` and `monitor` record and judge memory accesses, and know nothing of Triton.
Importing this package imports neither torch nor Triton.
"""

import os
import sys
from contextlib import ExitStack

from autograd_lint.deferred import when_imported
from autograd_lint.errors import AutogradError
from autograd_lint.interpreter.errors import why_not_interpretable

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
    _import_hooks.enter_context(when_imported("triton", _patch_triton))
    _installed = True


def is_installed() -> bool:
    """Return whether `install` has been called in this process."""
    return _installed


def _patch_torch() -> None:
    from autograd_lint.interpreter import cuda

    cuda.emulate()


def _patch_triton() -> None:
    from autograd_lint.interpreter.triton_compat import setup

    setup.match_compiled_triton()
