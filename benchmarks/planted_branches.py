"""Correct operations in plain torch, each with a fault that its ordinary call does not reach.

Each has `forward(*arguments)`, `backward(wrong, dy, *arguments)`, which gives the gradients of the leading arguments,
and `ordinary()`, which gives the arguments.
"""

from typing import Optional

import torch
import torch.nn.functional as F
from torch import Tensor

OPTION, OPTIONAL, SIZE, VALUE = KINDS = (
    "another option",
    "an optional tensor",
    "unequal or long sizes",
    "other values",
)
# torch.library reads this spelling in every version.
MaybeTensor = Optional[Tensor]  # noqa: UP045
_DIVISORS = {"sum": lambda x: 1, "mean": Tensor.numel, "batchmean": len}


def trained(*shape):
    return torch.randn(shape, requires_grad=True)


class Reduction:
    kind, ordinary = OPTION, staticmethod(lambda: (trained(4, 6), "mean"))

    def forward(x: Tensor, reduction: str) -> Tensor:
        return x.square().sum() / _DIVISORS[reduction](x)

    def backward(wrong, dy, x, reduction):
        return (2 * dy * x / _DIVISORS["mean" if wrong and reduction != "sum" else reduction](x),)


class Smoothing:
    kind, ordinary = OPTION, staticmethod(lambda: (trained(4, 6), 0.0))

    def forward(x: Tensor, smoothing: float) -> Tensor:
        return x.logsumexp(1) - (1 - smoothing) * x[:, 0] - smoothing * x.mean(1)

    def backward(wrong, dy, x, smoothing):
        first = (torch.arange(x.shape[1]) == 0).to(x)
        return (dy[:, None] * (x.softmax(1) - (1 - smoothing) * first - (0 if wrong else smoothing / x.shape[1])),)


class Axis:
    kind, ordinary = OPTION, staticmethod(lambda: (trained(4, 6), -1))

    def forward(x: Tensor, dim: int) -> Tensor:
        return x.softmax(dim)

    def backward(wrong, dy, x, dim):
        y = x.softmax(dim)
        return (y * (dy - (dy * y).sum(-1 if wrong else dim, keepdim=True)),)


class CapAndScale:
    kind, ordinary = OPTION, staticmethod(lambda: (trained(4, 6), 1.0, None))

    def forward(x: Tensor, scale: float, cap: Optional[float]) -> Tensor:  # noqa: UP045
        return scale * x if cap is None else cap * (scale * x / cap).tanh()

    def backward(wrong, dy, x, scale, cap):
        if cap is None:
            return (dy * scale,)
        return (dy * scale * (1 - ((1 if wrong else scale) * x / cap).tanh().square()),)


class RowWeights:
    kind, ordinary = OPTIONAL, staticmethod(lambda: (trained(4, 6), None))

    def forward(x: Tensor, weights: MaybeTensor) -> Tensor:
        return x.square().sum(1) if weights is None else x.square().sum(1) * weights

    def backward(wrong, dy, x, weights):
        return (2 * x * (dy if weights is None or wrong else dy * weights)[:, None],)


class InitialState:
    kind, ordinary = OPTIONAL, staticmethod(lambda: (trained(2, 5, 3), None))

    def forward(x: Tensor, state: MaybeTensor) -> Tensor:
        assert state is None or state.shape == x[:, 0].shape
        return (x.cumsum(1) + (0 if state is None else state[:, None])).sin()

    def backward(wrong, dy, x, state):
        dsum = dy * (x.cumsum(1) + (0 if state is None else state[:, None])).cos()
        return dsum.flip(1).cumsum(1).flip(1), None if state is None else dsum[:, 0] if wrong else dsum.sum(1)


class SquareWeight:
    kind, ordinary = SIZE, staticmethod(lambda: (trained(3, 6), trained(6, 6)))

    def forward(x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight) / weight.shape[1]

    def backward(wrong, dy, x, weight):
        dy = dy / weight.shape[0 if wrong else 1]
        return dy @ weight, dy.t() @ x


class Chunks:
    kind, ordinary = SIZE, staticmethod(lambda: (trained(2, 5, 3), trained(3)))

    def forward(x: Tensor, gain: Tensor) -> Tensor:
        return x * gain

    def backward(wrong, dy, x, gain):
        products = (dy * x).reshape(-1, len(gain))
        if len(products) <= 3000:
            return dy * gain, products.sum(0)
        return dy * gain, sum(part.sum(0) for part in products.split(3000)[: 1 if wrong else None])


class Softplus:
    kind, ordinary = VALUE, staticmethod(lambda: (trained(4, 6),))

    def forward(x: Tensor) -> Tensor:
        return F.softplus(x)

    def backward(wrong, dy, x):
        return (dy * (x.exp() / (1 + x.exp()) if wrong else x.sigmoid()),)


class Normalise:
    kind, ordinary = VALUE, staticmethod(lambda: (trained(4, 6),))

    def forward(x: Tensor) -> Tensor:
        return x * (x.square().sum(1, keepdim=True) + 1e-6).rsqrt()

    def backward(wrong, dy, x):
        factor = (x.square().sum(1, keepdim=True) + (0 if wrong else 1e-6)).rsqrt()
        return (factor * (dy - x * factor.square() * (dy * x).sum(1, keepdim=True)),)


class SquaredLength:
    kind, ordinary = VALUE, staticmethod(lambda: (trained(4, 6),))

    def forward(x: Tensor) -> Tensor:
        return x.norm(dim=1).square()

    def backward(wrong, dy, x):
        length = x.norm(dim=1, keepdim=True)
        return (2 * dy[:, None] * (length * (x / length) if wrong else x),)


class RowMaximum:
    kind, ordinary = VALUE, staticmethod(lambda: (trained(4, 6),))

    def forward(x: Tensor) -> Tensor:
        return x.amax(1)

    def backward(wrong, dy, x):
        hits = (x == x.amax(1, keepdim=True)).to(x)
        return (dy[:, None] * (hits if wrong else hits / hits.sum(1, keepdim=True)),)


class Lookup:
    kind, ordinary = VALUE, staticmethod(lambda: (trained(7, 3), torch.tensor([4, 0, 5, 2])))

    def forward(table: Tensor, indices: Tensor) -> Tensor:
        return table[indices]

    def backward(wrong, dy, table, indices):
        return (torch.zeros_like(table).index_put((indices,), dy, accumulate=not wrong),)


class IgnoredTarget:
    kind, ordinary = VALUE, staticmethod(lambda: (trained(5, 7), torch.tensor([4, 1, 4, 2, 6]), -100))

    def forward(x: Tensor, target: Tensor, ignored: int) -> Tensor:
        return F.cross_entropy(x, target, ignore_index=ignored, reduction="sum")

    def backward(wrong, dy, x, target, ignored):
        errors = x.softmax(1) - (target[:, None] == torch.arange(x.shape[1])).to(x)
        return (dy * (errors if wrong else errors * (target != ignored)[:, None]),)


OPERATIONS = (
    *(Reduction, Smoothing, Axis, CapAndScale, RowWeights, InitialState, SquareWeight, Chunks),
    *(Softplus, Normalise, SquaredLength, RowMaximum, Lookup, IgnoredTarget),
)


def gradients(operation, wrong, dy, arguments):
    """Return one entry for each argument."""
    found = operation.backward(wrong, dy, *arguments)
    return (*found, *[None] * (len(arguments) - len(found)))


def as_function(operation, wrong):
    class Planted(torch.autograd.Function):
        forward = staticmethod(operation.forward)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.arguments = inputs

        @staticmethod
        def backward(ctx, dy):
            return gradients(operation, wrong, dy, ctx.arguments)

    return Planted
