"""Ten times the work must cost the debug mode about ten times as much, or less. Ratios of CPU time within one run."""

import gc
import sys
import time
from collections.abc import Callable

import torch
from torch.autograd.function import once_differentiable

import autograd_lint

LIMIT = 15


class Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, table=None):
        ctx.save_for_backward(x)
        return x.sin() if table is None else x.sin() * len(table)

    @staticmethod
    @once_differentiable
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos(), None


def one_pass_with_create_graph(calls: int) -> None:
    y = x = torch.ones(3, requires_grad=True)
    for _ in range(calls):
        y = Sine.apply(y)
    torch.autograd.grad(y.sum(), x, create_graph=True)


def calls_with_a_table(calls: int, side: int = 500) -> None:
    x, table = torch.ones(3, requires_grad=True), [[0.5] * side] * side
    for _ in range(calls):
        Sine.apply(x, table).sum().backward()


def passes_that_name_a_non_leaf(calls: int) -> None:
    hidden = torch.ones(3, requires_grad=True) + 1
    for _ in range(calls):
        (hidden + 1).sum().backward(inputs=[hidden])


def seconds(work: Callable[[int], None], size: int) -> float:
    gc.collect()
    with autograd_lint.debug():
        start = time.process_time()
        work(size)
        return time.process_time() - start


def main() -> int:
    torch.set_num_threads(1)
    cases = {
        "one create_graph pass through once_differentiable calls": one_pass_with_create_graph,
        "calls that are given a 500 by 500 list": calls_with_a_table,
        "rows and columns of that list": lambda side: calls_with_a_table(300, side),
        "passes with inputs=[non_leaf]": passes_that_name_a_non_leaf,
    }
    worst = 0.0
    for name, work in cases.items():
        small, large = (min(seconds(work, size) for _ in range(5)) for size in (200, 2000))
        print(f"{name}: 2,000 cost {large / small:.1f} times what 200 do (limit {LIMIT})")
        worst = max(worst, large / small)
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
