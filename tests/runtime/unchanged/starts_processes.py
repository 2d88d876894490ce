"""It starts children in every way, and looks at their results, errors and exit codes.

Draws AGL101, AGL112 and AGL307, each only in a child.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch


class Shift(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, *biases):
        return x + sum(biases)

    @staticmethod
    def backward(ctx, grad):
        return grad, None


@dataclass
class Result:
    gradient: list
    module: str


def differentiate(biases):
    x = torch.ones(2, requires_grad=True)
    Shift.apply(x, *[x * 2] * biases).sum().backward()
    return Result(x.grad.tolist(), __name__)


def crash():
    Shift.apply(torch.ones(1), wrong=1)


if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(differentiate, [1, 1]))
    context = multiprocessing.get_context("forkserver")
    with ProcessPoolExecutor(1, mp_context=context) as executor:
        print(repr(executor.submit(differentiate, 2).exception()))
    sys.stdout.flush()
    for target, args in ((crash, ()), (sys.exit, (5,))):
        child = multiprocessing.get_context("fork").Process(target=target, args=args)
        child.start()
        child.join()
        print(child.exitcode, flush=True)
    print("done")
