"""It records warnings, then makes them errors, and sends `sys.stderr` to a log that it keeps.

Draws AGL112 and AGL405.
"""

import sys
import warnings

import torch


class Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, bias):
        return x + bias

    @staticmethod
    def backward(ctx, grad):
        return grad, None


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x / 2

    @staticmethod
    def backward(ctx, grad):
        return grad.div_(2)


x = torch.arange(3.0, requires_grad=True)
sys.stderr = open("log.txt", "w")  # noqa: SIM115
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always")
    Shift.apply(x, x * 2).sum().backward()
print(seen)
warnings.simplefilter("error")
Halve.apply(x).square().sum().backward()
print(x.grad)
print("done")
sys.exit(3)
