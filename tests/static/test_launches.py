"""What the rules make of a launch. The fixtures show under torch that each kind of fault is one."""

from textwrap import dedent, indent

import pytest

from autograd_lint import static
from autograd_lint.rules import DEFAULT_CODES
from autograd_lint.static.flow import inlining_policy

KERNELS = """
import functools
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

@triton.jit
def scale(X, OUT, factor, STORE: tl.constexpr = True):
    at = tl.arange(0, 4)
    if STORE:
        tl.store(OUT + at, tl.load(X + at) * factor)

@triton.jit
def rows(X, OUT, stride):
    at = tl.program_id(0) * stride + tl.arange(0, 4)
    tl.store(OUT + at, tl.load(X + at))

@triton.jit
def fill(UNUSED, X, OUT):
    tl.store(OUT + tl.arange(0, 4), tl.load(X + tl.arange(0, 4)))

@triton.jit
def accumulate(X, OUT):
    tl.atomic_add(OUT + tl.arange(0, 4), tl.load(X + tl.arange(0, 4)))

@triton.jit
def winners(X, INDEX, OUT, n):
    row = tl.program_id(0)
    tl.store(OUT + row * n + tl.load(INDEX + row), tl.load(X + row))

@triton.jit
def partial_sums(X, OUT, share, n):
    if tl.program_id(0) * share >= n:
        return
    tl.store(OUT + tl.program_id(0), tl.sum(tl.load(X + tl.arange(0, 4))))

@triton.jit
def through_descriptor(D):
    D.store([0], D.load([0]) * 2)

class Kernels:
    @staticmethod
    @triton.jit
    def negate(X):
        tl.store(X, -tl.load(X))

def dense(method):
    def wrapper(*args):
        return method(*[a.contiguous() if torch.is_tensor(a) else a for a in args])
    return wrapper

def traced(method):
    def wrapper(*args):
        return method(*args)
    return wrapper

def run(kernel, *args):
    kernel[(1,)](*args)

def scaled(x, factor=1.0, out=None, num_warps=4):
    out = torch.empty_like(x) if out is None else out
    scale[(1,)](x, out, factor, num_warps=num_warps)
    return out

@dense
def scaled_dense(x):
    return scaled(x)

@torch.library.custom_op("ops::double", mutates_args={"x"})
def double(x: torch.Tensor) -> None:
    torch.library.wrap_triton(scale)[(1,)](x, x, 2)

def chain_fwd(x, factor):
    return scaled(x, factor)

def chain_bwd(dy, factor):
    dx = scaled(dy)
    return dx, None

def outer_fwd(x, factor=1.0):
    return scaled(x, factor)

def outer_bwd(dy, factor=1.0):
    dx = scaled(dy, factor)
    return dx, None

def normed(x, scales=None):
    return scaled(x, scales.stride(0) if is_quantised(x) else 1), None

def flat(x):
    return x.contiguous().view(-1)

def pair(x):
    return scaled(x), scaled(x)

def strides_of(x):
    return unknown(x)
"""
FUNCTION = """
from kernels import *

class Op(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, option{default}):
        ctx.save_for_backward(x)
        ctx.option = option
{forward}

    @staticmethod
    {decorator}
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        dx = torch.empty_like(x)
{backward}
        return dx, None
"""


def case(code, backward="dx = grad * 2", forward="return x * 2", decorator="", default=""):
    parts = {"forward": indent(dedent(forward), " " * 8), "backward": indent(dedent(backward), " " * 8)}
    return pytest.param(FUNCTION.format(**parts, decorator=decorator, default=default), code, id=f"{code or 'ok'}")


DENSE = "grad = grad.contiguous()\n"
CASES = [
    case("AGL405", DENSE + "scale[(1,)](grad, grad.view(-1), 2)\ndx = grad"),
    case("AGL405", DENSE + "dx = scaled(grad, out=grad)"),
    case("AGL405", DENSE + "run(scale, grad, grad, 2)\ndx = grad"),
    case("AGL405", DENSE + "double(grad)\ndx = grad"),
    case("AGL405", DENSE + "Kernels.negate[(1,)](grad)\ndx = grad"),
    case("AGL405", DENSE + "through_descriptor[(1,)](TensorDescriptor.from_tensor(grad, [4]))\ndx = grad"),
    case("AGL405", "scale[(1,)](grad, grad, 2)\ndx = grad", decorator="@dense"),
    case("AGL405", DENSE + "scale[(1,)](grad, grad, 2, ctx.option)\ndx = grad", default="=True"),
    case("", DENSE + "scale[(1,)](grad, grad, 2, ctx.option)\ndx = grad", default="=False"),
    case("", DENSE + "scale[(1,)](grad, grad, 2, STORE=False)\ndx = grad"),
    case("", DENSE + "scale[(1,)](grad, grad, 2, **settings())\ndx = grad"),
    case("", DENSE + "dx = grad.clone()\nscale[(1,)](dx, dx, 2)"),
    case("AGL404", forward="y = scaled(x, out=x)\nreturn y"),
    case("AGL404", forward="rows = flat(x)\nscale[(1,)](rows, rows, 2)\nreturn x.sum()"),
    case("", forward="y = scaled(x, out=x)\nctx.mark_dirty(x)\nreturn y"),
    case("", forward="scaled(x, out=option)\nreturn x * 2"),
    case("", forward="scaled(x, out=x)\ntorch.autograd.graph.increment_version(x)\nreturn x * 2"),
    case("AGL209", DENSE + "dx = scaled(grad, out=x)"),
    case("AGL209", "dx = scaled(ctx.kept, grad.item(), ctx.kept)", "ctx.kept = x * 2\nreturn x.sum()"),
    case("", DENSE + "dx = scaled(grad, out=ctx.kept).clone()", "ctx.kept = x * 2\nreturn x * 2"),
    case("AGL209", DENSE + "dx = scaled(grad, out=ctx.y).clone()", "ctx.y = x * 2\nreturn ctx.y.detach()"),
    case("", "dx = grad * scaled(x, 2, out=ctx.y)", "ctx.y = x * 2\nreturn ctx.y.detach()"),
    case("AGL407", "dx = scaled(grad.reshape(-1))"),
    case("AGL407", "dx = scaled(grad)", decorator="@traced"),
    case("AGL407", "rows[(2,)](grad, dx, grad.stride(0))"),
    case("AGL407", "assert grad.stride(-1) == 1\nrows[(2,)](grad, dx, x.stride(0))"),
    case("", "assert grad.stride(-1) == 1\nrows[(2,)](grad, dx, grad.stride(0))"),
    case("", "assert grad.stride() == x.stride()\nrows[(2,)](grad, dx, x.stride(0))"),
    case("", "rows[(2,)](grad, dx, strides_of(grad))"),
    case("", "if not grad.is_contiguous():\n    grad = grad.contiguous()\ndx = scaled(grad)"),
    case("", "dx = scaled(grad)", decorator="@dense"),
    case("", "dx = scaled(grad)", decorator="@unknown"),
    case("", "dx = scaled_dense(grad)"),
    case("", "dx = scaled(unknown(grad))"),
    case("", "dx = scaled(grad * 2)"),
    case("AGL406", "fill[(1,)](grad, x, dx)"),
    case("", DENSE + "fill[(1,)](x, grad, dx)"),
    case("AGL602", DENSE + "accumulate[(1,)](grad, dx)"),
    case("AGL602", DENSE + "run(accumulate, grad, dx)"),
    case("AGL602", "dx += grad"),
    case("AGL602", DENSE + "scale[(1,)](grad, dx, 2, STORE=ctx.option)"),
    case("AGL602", DENSE + "winners[(2,)](grad, x, dx, 2)"),
    case("AGL602", DENSE + "parts = x.new_empty(8)\npartial_sums[(8,)](grad, parts, 2, len(x))\ndx = parts.sum()"),
    case("", DENSE + "n = len(x)\nparts = x.new_empty(n)\npartial_sums[(n,)](grad, parts, 1, n)\ndx = parts.sum()"),
    case("", DENSE + "parts = x.new_empty(8)\npartial_sums[(8,)](grad, parts, 2, len(x))\ndx = parts[:2].sum()"),
    case("", DENSE + "scale[(1,)](grad, dx, 2, STORE=ctx.needs_input_grad[0])"),
    case("", DENSE + "dx.zero_()\naccumulate[(1,)](grad, dx)"),
    case("", DENSE + "dx.chunk(1)[0].zero_()\naccumulate[(1,)](grad, dx)"),
    case("", DENSE + "{'a': dx}['a'].zero_()\naccumulate[(1,)](grad, dx)"),
    case("", DENSE + "unknown(dx)\naccumulate[(1,)](grad, dx)"),
    case("", DENSE + "scaled(grad, out=dx)\naccumulate[(1,)](grad, dx)"),
    case("", "for i in range(len(x)):\n    if i:\n        dx += grad\n    else:\n        dx.copy_(grad)"),
    case("AGL313", DENSE + "dx = scaled(grad)", "y = scaled(x, option)\nreturn y"),
    case("AGL313", DENSE + "dx, _ = chain_bwd(grad, ctx.option)", "y = chain_fwd(x, option)\nreturn y"),
    case("AGL313", DENSE + "dx, _ = outer_bwd(grad)", "return outer_fwd(x, option)"),
    case("", DENSE + "dx = scaled(grad, ctx.option)", "return scaled(x, option)"),
    case("", DENSE + "dx = scaled(grad) * ctx.option", "return scaled(x, option)"),
    case("", DENSE + "dx = scaled(grad)", "return scaled(x, num_warps=option)"),
    case("", DENSE + "dx = scaled(grad)", "return scaled(x, out=option)"),
    case("", DENSE + "dx = scaled(grad, ctx.option) if ctx.option else scaled(grad)", "return scaled(x, option)"),
    case("", DENSE + "dx = scaled(grad)\nreturn dx, grad.sum()", "return scaled(x, option)"),
    case("", DENSE + "dx = scaled(grad.relu() if ctx.option else grad)", "return scaled(x, option)"),
    case("", DENSE + "dx, _ = normed(grad)"),
    case("AGL314", DENSE + "dx, _, _ = pair(grad)"),
    case("AGL314", forward="y, _, _ = pair(x)\nreturn y"),
    case("", DENSE + "dx, *_ = pair(grad)"),
    case("AGL301", forward="return pair(x)"),
    case("AGL104", DENSE + "dx = pair(grad)"),
]


@pytest.fixture
def lint(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    return lambda source: static.Project().check(str(tmp_path / "op.py"), source, DEFAULT_CODES).findings


@pytest.mark.parametrize(("source", "code"), CASES)
def test_a_launch_is_seen_through(lint, source, code):
    assert [finding.code for finding in lint(source)] == ([code] if code else []), source


@pytest.mark.parametrize(("source", "code"), CASES)
def test_following_every_helper_finds_no_more(lint, source, code, monkeypatch):
    monkeypatch.setattr(inlining_policy, "_REASONS", [lambda state, call: True])
    assert [finding.code for finding in lint(source)] == ([code] if code else []), source


def test_a_finding_points_at_the_store_in_the_other_file(lint, tmp_path):
    (finding,) = lint(case("", DENSE + "dx = scaled(grad, out=grad)").values[0])
    lines = KERNELS.split("\n")
    shown = [lines[place.line - 1].strip() for place in finding.related if place.path == str(tmp_path / "kernels.py")]
    assert shown == ["scale[(1,)](x, out, factor, num_warps=num_warps)", "tl.store(OUT + at, tl.load(X + at) * factor)"]
