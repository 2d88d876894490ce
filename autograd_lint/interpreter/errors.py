"""Errors that come from interpreting a program, and that the same program would not raise on a GPU."""

import re

from autograd_lint.errors import AutogradError

# How native code says that it needs a GPU. The interpreter tells all Python code that there is one.
_NATIVE_COMPLAINTS = re.compile(
    r"Could not run '[^']+' with arguments from the 'CPU' backend"
    r"|\.is_cuda\(\)|\.is_cuda\b.*to be true|must be (a |on )?(CUDA|GPU)"
    r"|lib(cuda|cudart|cublas|nvrtc|c10_cuda|torch_cuda)[\w.]*: cannot open"
    r"|CUDA_HOME environment variable is not set"
    r"|not compiled with CUDA|not linked with support for cuda|Found no NVIDIA driver|CUDA driver version is insuff",
)


class NotInterpretable(AutogradError):
    """The program needs something that only a real GPU can do. The text says what, on one line."""


class StaticAssertionFailed(AssertionError):
    """A `tl.static_assert` is false. The autotuner passes over a configuration for which that happens."""


def native_cuda_complaint(error: BaseException) -> str | None:
    """Return the sentence in which an error of native code asks for a GPU, if it does."""
    if isinstance(error, RuntimeError | ImportError | OSError | AssertionError):
        for line in str(error).splitlines():
            if _NATIVE_COMPLAINTS.search(line):
                return line.strip().partition(". ")[0][:160]
    return None
