"""Triton Functions for the experiments. `fault` plants one mistake."""

import torch
import triton
import triton.language as tl

CONFIGS = [triton.Config({}, num_warps=2), triton.Config({}, num_warps=4)]


@triton.jit
def norm_forward(X, W, Y, stride, n, BLOCK: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    # The hint allows vector loads, which fault where a row does not start on 16 bytes.
    x = tl.load(X + tl.multiple_of(row * stride, 4) + cols, mask=cols < n, other=0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / n + 1e-6)
    tl.store(Y + row * n + cols, x * scale * tl.load(W + cols, mask=cols < n), mask=cols < n)


@triton.jit
def norm_backward(DY, X, W, DX, DW, n, factor, BLOCK: tl.constexpr):
    cols = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * n + cols, cols < n
    x, dy = tl.load(X + at, inside, 0.0).to(tl.float32), tl.load(DY + at, inside, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x) / n + 1e-6)
    weighted = dy * tl.load(W + cols, inside, 0.0)
    tl.store(DX + at, scale * (weighted - x * scale * scale * tl.sum(weighted * x) / n), inside)
    tl.atomic_add(DW + cols, factor * dy * x * scale, inside)


untuned_backward = triton.autotune(CONFIGS, key=["n"])(norm_backward)
tuned_backward = triton.autotune(CONFIGS, key=["n"], restore_value=["DW"])(norm_backward)


class Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, fault):
        ctx.save_for_backward(x, weight)
        ctx.fault, (rows, n) = fault, x.shape
        x, y = x if fault == "strides" else x.clone(memory_format=torch.contiguous_format), x.new_empty(rows, n)
        norm_forward[(rows,)](x, weight.contiguous(), y, x.stride(0), n, BLOCK=triton.next_power_of_2(n))
        return y

    @staticmethod
    def backward(ctx, dy):
        x, weight = (tensor.contiguous() for tensor in ctx.saved_tensors)
        (rows, n), dx = x.shape, torch.empty_like(x)
        dw = (torch.empty if ctx.fault == "unwritten" else torch.zeros)(n, device=x.device)
        kernel = untuned_backward if ctx.fault == "autotuner" else tuned_backward
        factor = 2.0 if ctx.fault == "doubled" else 1.0
        kernel[(rows,)](dy.contiguous(), x, weight, dx, dw, n, factor, BLOCK=triton.next_power_of_2(n))
        return dx, dw.to(weight.dtype), None


def norm_inputs(rows=8, n=64, dtype=torch.float32, device="cuda"):
    """The weight is all ones, as in a fresh layer."""
    options = {"device": device, "dtype": dtype, "requires_grad": True}
    return torch.randn(rows, n, **options), torch.ones(n, **options)


@triton.jit
def dot(A, B, C, N: tl.constexpr):
    at = tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    total = tl.zeros((N, N), tl.float32)
    total += tl.dot(tl.load(A + at), tl.load(B + at)).to(tl.float32)
    tl.store(C + at, total)


def product(a, b):
    c = a.new_empty(a.shape)
    dot[(1,)](a.contiguous(), b.contiguous(), c, len(a))
    return c


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, fault):
        weights = (product(q, k.T) / 4).softmax(-1)
        ctx.save_for_backward(q, k, v, weights)
        ctx.factor = 2 if fault == "doubled" else 1
        return product(weights, v)

    @staticmethod
    def backward(ctx, dy):
        q, k, v, weights = ctx.saved_tensors
        dweights = product(dy, v.T)
        dscores = weights * (dweights - (dweights * weights).sum(-1, keepdim=True)) / 4
        return ctx.factor * product(dscores, k), product(dscores.T, q), product(weights.T, dy), None


@triton.jit
def scale_kernel(X, Y, factor, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Y + at, factor * tl.load(X + at, at < n), at < n)


def scaled(x, factor):
    y = x.new_empty(x.shape)
    torch.library.wrap_triton(scale_kernel)[(triton.cdiv(x.numel(), 64),)](x.contiguous(), y, factor, x.numel(), 64)
    return y
