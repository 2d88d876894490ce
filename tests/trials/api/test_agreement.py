"""Where torch's gradcheck is sound, ours agrees with it: on torch's operators, and on spoilt copies of them."""

import pytest
import torch
from torch.autograd import Function
from torch.nn import functional

from autograd_lint import AutogradError, gradcheck


def definite(a):
    return a @ a.mH + torch.eye(len(a))


SQUARE, IMAGE = (3, 3), (1, 2, 4, 4)
ALSO_COMPLEX = {
    "exp": (torch.exp, SQUARE),
    "abs": (torch.abs, SQUARE),
    "div": (torch.div, SQUARE, (3,)),
    "matmul": (torch.matmul, (2, 2, 3), (3, 2)),
    "einsum": (lambda a, b: torch.einsum("ij,kj->ik", a, b), (2, 3), (4, 3)),
    "cumprod": (lambda a: a.cumprod(1), SQUARE),
    "var_mean": (lambda a: torch.var_mean(a, 0), SQUARE),
    "cat": (lambda a, b: torch.cat([a, b]), SQUARE, (1, 3)),
    "unbind": (lambda a: a.unbind(), (10, 2)),
    "index": (lambda a: a[[0, 0, 2]].T, SQUARE),
    "expand": (lambda a: a.expand(2, 3), (3,)),
    "fft": (torch.fft.fft, (4,)),
    "solve": (lambda a, b: torch.linalg.solve(definite(a), b), SQUARE, (3,)),
    "cholesky": (lambda a: torch.linalg.cholesky(definite(a)), SQUARE),
    "svdvals": (torch.linalg.svdvals, (2, 3)),
    "matrix_exp": (torch.linalg.matrix_exp, (2, 2)),
}
REAL = {
    "log": (lambda a: (a * a).log(), SQUARE),
    "relu": (torch.relu, SQUARE),
    "gelu": (functional.gelu, SQUARE),
    "clamp": (lambda a: a.clamp(-0.5, 0.5), SQUARE),
    "atan2": (torch.atan2, (3,), (3,)),
    "max": (lambda a: a.max(0), SQUARE),
    "sort": (torch.sort, (6,)),
    "median": (torch.median, (5,)),
    "softmax": (lambda a: a.softmax(1), SQUARE),
    "polar": (lambda a, b: torch.polar(a.abs(), b), (3,), (3,)),
    "slogdet": (lambda a: torch.linalg.slogdet(a)[1], SQUARE),
    "cdist": (torch.cdist, (2, 3), (3, 3)),
    "conv2d": (functional.conv2d, IMAGE, (2, 2, 2, 2), (2,)),
    "max_pool2d": (lambda a: functional.max_pool2d(a, 2), IMAGE),
    "interpolate": (lambda a: functional.interpolate(a, scale_factor=2, mode="bilinear"), IMAGE),
    "layer_norm": (lambda a, w: functional.layer_norm(a, (3,), w), SQUARE, (3,)),
    "batch_norm": (lambda a: functional.batch_norm(a, None, None, training=True), (4, 2)),
    "embedding": (lambda w: functional.embedding(torch.tensor([0, 2, 0]), w), SQUARE),
    "cross_entropy": (lambda a: functional.cross_entropy(a, torch.tensor([0, 2, 1])), SQUARE),
    "attention": (functional.scaled_dot_product_attention, (1, 2, 3), (1, 2, 3), (1, 2, 3)),
}
CASES = [pytest.param(case, torch.float64, id=name) for name, case in {**ALSO_COMPLEX, **REAL}.items()]
CASES += [pytest.param(case, torch.complex128, id=f"complex {name}") for name, case in ALSO_COMPLEX.items()]


class Spoil(Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.factor = factor
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor, None


def sample(shapes, dtype):
    generator = torch.Generator().manual_seed(0)
    return tuple(torch.randn(shape, dtype=dtype, generator=generator).requires_grad_() for shape in shapes)


def passes(fn, inputs):
    try:
        return gradcheck(fn, inputs)
    except AutogradError as error:
        assert "could not be checked" not in str(error)
        return False


@pytest.mark.parametrize(("case", "dtype"), CASES)
@pytest.mark.parametrize(("factor", "expected"), [(1.0, True), (1.01, False)])
def test_same_verdict_as_torch(case, dtype, factor, expected):
    operator, *shapes = case
    inputs = sample(shapes, dtype)

    def fn(first, *rest):
        return operator(Spoil.apply(first, factor), *rest)

    assert passes(fn, inputs) == torch.autograd.gradcheck(fn, inputs, raise_exception=False) == expected


def test_both_tolerate_a_slight_approximation():
    inputs = sample([SQUARE], torch.float64)
    assert gradcheck(lambda x: Spoil.apply(x, 1.0002).sin(), inputs)
    assert torch.autograd.gradcheck(lambda x: Spoil.apply(x, 1.0002).sin(), inputs)
