"""The ways in which a trial ends without a result. Any other exception is a fault of this package."""

import dis
import textwrap
from typing import Literal

import torch

from autograd_lint.evidence.paths import is_framework, is_ours


class Inconclusive(Exception):
    """A trial could not reach a result. The text is the reason."""


class Uninformative(Inconclusive):
    """A trial has no result because of the values of the inputs, so other values may give one."""


class Impossible(Inconclusive):
    """A trial has no result because of what the Function is, such as a surrogate, so no call will give one."""


class TooCoarse(Impossible):
    """The call computes in half precision, whatever it is given."""


class IgnoredOutput(Impossible):
    """The gradients are right, except that backward ignores the gradient of a differentiable output."""


class Unsupported(Inconclusive):
    """The device does not have a dtype."""


class TooLarge(Inconclusive):
    """The trial would need more memory than its budget allows."""


class Refused(Inconclusive):
    """The replay was stopped before it did something that the program would feel."""


class Inapplicable(Exception):
    """The call has nothing for this trial to vary."""


class Raised(Exception):
    """The user's code raised this exception's cause."""

    method: Literal["forward", "backward"]
    # Whether the error has left the device unusable, as an illegal memory access does under CUDA.
    is_fatal = False

    @property
    def is_deliberate(self) -> bool:
        """Whether the error comes from a `raise` or an `assert` that the function's author wrote."""
        trace = self.__cause__.__traceback__ if self.__cause__ else None
        if trace is None or self.is_fatal:
            return False
        while trace.tb_next is not None:
            trace = trace.tb_next
        code = trace.tb_frame.f_code
        is_raise = code.co_code[trace.tb_lasti] == dis.opmap["RAISE_VARARGS"]
        # This package raises on behalf of another rank.
        return is_raise and (is_ours(code.co_filename) or not is_framework(code.co_filename))

    @property
    def is_refusal(self) -> bool:
        """Whether an argument was turned down on purpose: by the author, or by a check in torch or in native code."""
        is_check = isinstance(self.__cause__, RuntimeError | ValueError | AssertionError)
        return self.is_deliberate or (is_check and not self.is_fatal)

    def __str__(self) -> str:
        return f"{self.method} raised {headline(self.__cause__)}"


class ForwardRaised(Raised):
    """The user's forward raised this exception's cause."""

    method = "forward"


class BackwardRaised(Raised):
    """The user's backward raised this exception's cause."""

    method = "backward"


OUT_OF_MEMORY = (MemoryError, torch.cuda.OutOfMemoryError)


def is_out_of_memory(error: BaseException) -> bool:
    # The allocators of the CPU, MPS, cuBLAS and cuDNN raise a plain RuntimeError.
    signs = ("out of memory", "allocate memory", "_STATUS_ALLOC_FAILED")
    worded = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return worded or isinstance(error, OUT_OF_MEMORY)


def headline(error: BaseException | None) -> str:
    """Return an exception's type and message on one line."""
    return textwrap.shorten(
        f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}", 300, placeholder=" ..."
    )
