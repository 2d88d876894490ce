"""The ways in which a trial ends without a result. Any other exception is a fault of this package."""

import textwrap
from typing import Literal

import torch


class Unchecked(Exception):
    """Nothing can be said here. The text is the reason."""


class Uninformative(Unchecked):
    """The reason lies in the values of the inputs, so others may do."""


class Impossible(Unchecked):
    """The reason lies in what the Function is, such as a surrogate, so no call will do."""


class Unsupported(Unchecked):
    """The device does not have a dtype."""


class Refused(Unchecked):
    """The replay was stopped before it did something that the program would feel."""


class Inapplicable(Exception):
    """The call has nothing for this trial to vary."""


class Raised(Exception):
    """The user's code raised this exception's cause."""

    method: Literal["forward", "backward"]

    def __str__(self) -> str:
        return f"{self.method} raised {headline(self.__cause__)}"


class ForwardRaised(Raised):
    method = "forward"


class BackwardRaised(Raised):
    method = "backward"


OUT_OF_MEMORY = (MemoryError, torch.cuda.OutOfMemoryError)


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU's allocator and that of MPS raise a plain RuntimeError.
    worded = isinstance(error, RuntimeError) and ("out of memory" in str(error) or "allocate memory" in str(error))
    return worded or isinstance(error, OUT_OF_MEMORY)


def headline(error: BaseException | None) -> str:
    """An exception on one line."""
    return textwrap.shorten(
        f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}", 300, placeholder=" ..."
    )
