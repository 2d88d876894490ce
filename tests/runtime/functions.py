"""Functions that several tests use. Each is correct unless its docstring says otherwise."""

import torch
from torch.autograd import Function


class Square(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 2 * x * grad


square = Square.apply


class Sine(Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.sin()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.save_for_forward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos()

    @staticmethod
    def jvp(ctx, tangent):
        return tangent * ctx.saved_tensors[0].cos()


class Dropout(Function):
    """It takes every slow path of the watcher: a container, an edit, a tensor on ctx and a second output."""

    @staticmethod
    def forward(ctx, x, options):
        ctx.mask = torch.rand_like(x) > options["rate"]
        ctx.mark_dirty(x)
        kept = ctx.mask.float().mean()
        ctx.mark_non_differentiable(kept)
        return x.mul_(ctx.mask), kept

    @staticmethod
    def backward(ctx, grad, _):
        return grad.clone().mul_(ctx.mask), None


class Project(Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        return grad @ weight.T.to(grad.dtype), x.T.to(grad.dtype) @ grad


class Short(Function):
    """It raises AGL101."""

    @staticmethod
    def forward(ctx, x, factor):
        return x * factor

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


class Shift(Function):
    """It draws AGL112 when `bias` is trainable."""

    @staticmethod
    def forward(ctx, x, bias):
        return x + bias

    @staticmethod
    def backward(ctx, grad):
        return grad, None
