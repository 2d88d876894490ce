"""Apply every patch that makes Triton's interpreter behave as compiled Triton does on a GPU."""

import triton

from autograd_lint.errors import AutogradError
from autograd_lint.interpreter.triton_compat import OLDEST


def is_supported() -> bool:
    """Return whether this Triton is recent enough. One that is newer than the tested ones is tried."""
    return tuple(int(part) for part in triton.__version__.split(".")[:2]) >= OLDEST


def match_compiled_triton() -> None:
    """Patch Triton for the rest of the process, in which no kernel can be compiled afterwards."""
    if not is_supported():
        raise AutogradError(
            "interpreting needs Triton {}.{} or later, and this is {}".format(*OLDEST, triton.__version__)
        )
    from autograd_lint.interpreter.triton_compat import (
        autotuning,
        driver,
        floats,
        language,
        launching,
        libdevice,
        reductions,
        rewriting,
    )

    driver.patch()
    language.patch()
    rewriting.patch()
    reductions.patch()
    floats.patch()
    libdevice.patch()
    launching.hook(as_compiled=True)
    autotuning.hook(has_timer=False)
