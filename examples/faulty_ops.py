"""Two custom Functions, each with a common mistake. Lint this file, repair it with --fix, or run it with torch."""

import torch


class Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, single_precision: bool):
        squashed = torch.tanh(x.float() if single_precision else x)
        ctx.save_for_backward(squashed)
        return squashed

    @staticmethod
    def backward(ctx, grad):
        (squashed,) = ctx.saved_tensors
        return grad * (1 - squashed * squashed)


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x.exp()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, grad):
        result = ctx.saved_tensors
        return grad * result


if __name__ == "__main__":
    logits = torch.zeros(3, requires_grad=True)
    Exp.apply(Squash.apply(logits, True)).sum().backward()
    print(logits.grad)
