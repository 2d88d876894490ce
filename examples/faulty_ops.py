"""Two custom Functions, each with a common mistake. Lint this file, repair it with --fix, or run it with torch."""

import torch


class Softcap(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, cap: float):
        squashed = torch.tanh(x / cap)
        ctx.save_for_backward(squashed)
        return cap * squashed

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
    Exp.apply(Softcap.apply(logits, 30.0)).sum().backward()
    print(logits.grad)
