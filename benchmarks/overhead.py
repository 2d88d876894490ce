"""What the debug mode costs, as ratios of CPU time to plain torch within one run.

The limits are 0.8 of detect_anomaly's time on the 3-element Function, and 5% on the training step.
The modes take turns in short rounds, and each figure is the median of the rounds' ratios.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import nn

import autograd_lint


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return 2 * x * grad


class MaskedRelu(torch.autograd.Function):
    """It keeps a tensor on ctx, which has to be searched."""

    @staticmethod
    def forward(ctx, x):
        ctx.mask = x > 0
        return nn.functional.relu(x)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.mask


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, eps):
        scale = (x.square().mean(-1, keepdim=True) + eps).rsqrt()
        ctx.save_for_backward(x, weight, scale)
        return x * scale * weight

    @staticmethod
    def backward(ctx, grad):
        x, weight, scale = ctx.saved_tensors
        unit, weighted = x * scale, grad * weight
        grad_x = scale * (weighted - unit * (weighted * unit).mean(-1, keepdim=True))
        return grad_x, (grad * unit).sum((0, 1)), None


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, value):
        ctx.save_for_backward(gate, value)
        return nn.functional.silu(gate) * value

    @staticmethod
    def backward(ctx, grad):
        gate, value = ctx.saved_tensors
        sigmoid = gate.sigmoid()
        return grad * value * sigmoid * (1 + gate * (1 - sigmoid)), grad * gate * sigmoid


class Block(nn.Module):
    """A transformer block, with three custom Functions."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.gains = nn.Parameter(torch.ones(2, width))
        self.attention = nn.MultiheadAttention(width, 4, batch_first=True)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(2 * width, width)

    def forward(self, x):
        normed = RMSNorm.apply(x, self.gains[0], 1e-6)
        x = x + self.attention(normed, normed, normed, need_weights=False)[0]
        return x + self.down(SwiGLU.apply(*self.up(RMSNorm.apply(x, self.gains[1], 1e-6)).chunk(2, -1)))


def tiny_step(function: type[torch.autograd.Function]) -> Callable[[], None]:
    x = torch.ones(3, requires_grad=True)
    return lambda: function.apply(x).sum().backward()


def training_step() -> Callable[[], None]:
    model = nn.Sequential(nn.Embedding(256, 128), *(Block(128) for _ in range(4)), nn.Linear(128, 256))
    optimizer = torch.optim.AdamW(model.parameters())
    tokens = torch.randint(256, (8, 65))

    def step() -> None:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens[:, :-1]).mT, tokens[:, 1:]).backward()
        optimizer.step()

    return step


def seconds(step: Callable[[], None], mode: Callable[[], AbstractContextManager], repeats: int) -> float:
    with mode():
        # The first call in a mode describes each Function, once.
        step()
        start = time.process_time()
        for _ in range(repeats):
            step()
        return (time.process_time() - start) / repeats


def compare(step: Callable[[], None], mode: Callable[[], AbstractContextManager], repeats: int, rounds: int) -> float:
    before, ratios = seconds(step, nullcontext, repeats), []
    for _ in range(rounds):
        during, after = seconds(step, mode, repeats), seconds(step, nullcontext, repeats)
        ratios.append(2 * during / (before + after))
        before = after
    return statistics.median(ratios)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--rounds", type=int, default=200, help="with fewer, noise can exceed the training step's margin"
    )
    rounds = parser.parse_args().rounds
    torch.manual_seed(0)
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Anomaly Detection")
    print(f"torch {torch.__version__}, Python {sys.version.split()[0]}")
    exceeded = False
    # Each limit is given the ratio of detect_anomaly.
    for name, step, repeats, limit in (
        ("3-element Function", tiny_step(Square), 300, lambda anomaly: 0.8 * anomaly),
        ("3-element Function with a tensor on ctx", tiny_step(MaskedRelu), 300, None),
        ("training step", training_step(), 1, lambda anomaly: 1.05),
    ):
        ratio = compare(step, autograd_lint.debug, repeats, rounds)
        anomaly = compare(step, torch.autograd.detect_anomaly, repeats, rounds // 10 + 1)
        plain, bound = seconds(step, nullcontext, repeats), f" (limit {limit(anomaly):.2f}x)" if limit else ""
        print(f"{name}: plain {plain * 1e6:,.0f} us, debug mode {ratio:.3f}x{bound}, detect_anomaly {anomaly:.2f}x")
        exceeded |= limit is not None and ratio > limit(anomaly)
    return int(exceeded)


if __name__ == "__main__":
    sys.exit(main())
