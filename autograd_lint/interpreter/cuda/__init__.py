"""Make torch look as if it had one GPU, while every tensor really is on the CPU.

Requests for CUDA are turned into requests for the CPU, whoever makes them. Questions about the device are answered
with "cuda" only to the program and its libraries: torch, Triton and this package are told the truth.
"""

from autograd_lint.interpreter.cuda import autocast, generators, operators, runtime, tensors


def emulate() -> None:
    """Patch torch for the rest of the process."""
    tensors.patch()
    runtime.patch()
    generators.patch()
    autocast.patch()
    operators.patch()
