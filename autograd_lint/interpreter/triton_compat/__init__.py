"""Everything that touches Triton's private parts. Most modules here import Triton, and this one does not."""

import sys

from autograd_lint.errors import AutogradError

# The releases that this package has been tested with.
OLDEST, NEWEST = (3, 4), (3, 9)


def hook_launches(*, only_if_tested: bool = False) -> None:
    """Let traces and tunings take effect, if the program has imported Triton. Outside them it behaves as before."""
    if _version() >= OLDEST and not (only_if_tested and _version() > NEWEST):
        from autograd_lint.interpreter.triton_compat import autotuning

        autotuning.hook()
        if "triton.runtime.interpreter" in sys.modules:
            from autograd_lint.interpreter.triton_compat import launching

            launching.hook()


def match_compiled_triton() -> None:
    """Make the interpreter behave as compiled Triton does on a GPU. No kernel can be compiled afterwards."""
    if _version() < OLDEST:
        found = sys.modules["triton"].__version__
        raise AutogradError(f"interpreting needs Triton {OLDEST[0]}.{OLDEST[1]} or later, and this is {found}")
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

    for module in (driver, language, rewriting, reductions, floats, libdevice):
        module.patch()
    launching.hook(as_compiled=True)
    autotuning.hook(has_timer=False)


def _version() -> tuple[int, ...]:
    version = getattr(sys.modules.get("triton"), "__version__", "0")
    return tuple(int(part) for part in version.split(".")[:2] if part.isdecimal())
