"""Five correct Triton kernels, each of which takes the name of a fault to plant in it.

Every kernel has the same form: `forward(x, other, flag, fault)`, and `backward(dy, x, other, flag, fault)`, which gives
both gradients. They compute in float32, or in float64 where they are given that.
"""

import torch
import triton
import triton.language as tl

# Rows in a tile, and in one of a tall matrix.
TILE, TALL_TILE = 16, 1024
TAIL, FLAG, STRIDE, HALF, UNWRITTEN, CONSTANT = FAULTS = (
    "dropped tail block",
    "ignored flag",
    "wrong stride",
    "half-precision accumulator",
    "unwritten memory",
    "wrong constant",
)


def wide(x):
    return torch.promote_types(x.dtype, torch.float32)


def launch(kernel, x, *arguments, drops_tail=False):
    """One program for each tile of rows."""
    rows, n = x.shape
    tile = TILE if rows < TALL_TILE else TALL_TILE
    programs = max(1, rows // tile) if drops_tail else triton.cdiv(rows, tile)
    accumulator = tl.float64 if x.dtype == torch.float64 else tl.float32
    kernel[(programs,)](*arguments, rows, n, accumulator, tile, triton.next_power_of_2(n))


def strides(tensor, ignored=False):
    return (tensor.shape[1], 1) if ignored else tensor.stride()


def sums(x, length, fault):
    """What a backward kernel adds into."""
    make = torch.empty if fault == UNWRITTEN else torch.zeros
    return make(length, dtype=x.dtype if fault == HALF else wide(x), device=x.device)


@triton.jit
def bias_gelu_kernel(
    X, B, DY, OUT, DB, xr, xc, dr, dc, gain, slope, rows, n, ACC: tl.constexpr, R: tl.constexpr, C: tl.constexpr
):
    row, col = tl.program_id(0) * R + tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    mask = (row < rows) & (col < n)
    z = tl.load(X + row * xr + col * xc, mask, 0.0).to(ACC) + tl.load(B + col, col < n, 0.0).to(ACC)
    gate = tl.sigmoid(1.75 * z)
    out = gain * z * gate
    if DY is not None:
        out = tl.load(DY + row * dr + col * dc, mask, 0.0).to(ACC) * gain * (gate + slope * z * gate * (1 - gate))
        tl.atomic_add(DB + col + 0 * row, out.to(DB.dtype.element_ty), mask)
    tl.store(OUT + row * n + col, out, mask)


class BiasGelu:
    faults = FAULTS

    @staticmethod
    def other(x):
        return torch.randn(x.shape[1])

    @staticmethod
    def forward(x, bias, doubled, fault):
        y = x.new_empty(x.shape)
        launch(bias_gelu_kernel, x, x, bias.contiguous(), None, y, None, *x.stride(), 0, 0, 1.0 + doubled, 0.0)
        return y

    @staticmethod
    def backward(dy, x, bias, doubled, fault):
        dx, dbias = x.new_zeros(x.shape), sums(x, x.shape[1], fault)
        gain, slope = 1.0 + (doubled and fault != FLAG), 1.0 if fault == CONSTANT else 1.75
        layout = *x.stride(), *strides(dy, fault == STRIDE)
        launch(bias_gelu_kernel, x, x, bias.contiguous(), dy, dx, dbias, *layout, gain, slope, drops_tail=fault == TAIL)
        return dx, dbias.to(bias.dtype)


@triton.jit
def rms_norm_kernel(
    X, W, DY, OUT, DW, xr, xc, dr, dc, offset, count, rows, n, ACC: tl.constexpr, R: tl.constexpr, C: tl.constexpr
):
    row, col = tl.program_id(0) * R + tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    mask = (row < rows) & (col < n)
    x = tl.load(X + row * xr + col * xc, mask, 0.0).to(ACC)
    weight = tl.load(W + col, col < n, 0.0).to(ACC) + offset
    rstd = 1 / tl.sqrt(tl.sum(x * x, 1)[:, None] / n + 0.0078125)
    normed = x * rstd
    out = normed * weight
    if DY is not None:
        dy = tl.load(DY + row * dr + col * dc, mask, 0.0).to(ACC)
        out = rstd * (dy * weight - normed * tl.sum(dy * weight * normed, 1)[:, None] / count)
        tl.atomic_add(DW + col + 0 * row, (dy * normed).to(DW.dtype.element_ty), mask)
    tl.store(OUT + row * n + col, out, mask)


class RmsNorm:
    faults = FAULTS

    @staticmethod
    def other(x):
        return torch.randn(x.shape[1])

    @staticmethod
    def forward(x, weight, plus_one, fault):
        y = x.new_empty(x.shape)
        arguments = x, weight.contiguous(), None, y, None, *strides(x, fault == STRIDE), 0, 0, float(plus_one), 0
        launch(rms_norm_kernel, x, *arguments, drops_tail=fault == TAIL)
        return y

    @staticmethod
    def backward(dy, x, weight, plus_one, fault):
        dx, dweight = x.new_empty(x.shape), sums(x, x.shape[1], fault)
        offset, count = float(plus_one and fault != FLAG), x.shape[1] + (fault == CONSTANT)
        launch(rms_norm_kernel, x, x, weight.contiguous(), dy, dx, dweight, *x.stride(), *dy.stride(), offset, count)
        return dx, dweight.to(weight.dtype)


@triton.jit
def softmax_kernel(
    X,
    B,
    DY,
    OUT,
    DB,
    xr,
    xc,
    dr,
    dc,
    bs,
    scale,
    LOG: tl.constexpr,
    rows,
    n,
    ACC: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
):
    row, col = tl.program_id(0) * R + tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    mask = (row < rows) & (col < n)
    z = 0.5 * tl.load(X + row * xr + col * xc, mask, 0.0).to(ACC) + tl.load(B + col * bs, col < n, -1e4).to(ACC)
    z -= tl.max(z, 1)[:, None]
    z -= tl.log(tl.sum(tl.exp(z), 1))[:, None]
    share = tl.exp(z)
    out = z if LOG else share
    if DY is not None:
        dy = tl.load(DY + row * dr + col * dc, mask, 0.0).to(ACC)
        dz = dy - share * tl.sum(dy, 1)[:, None] if LOG else share * (dy - tl.sum(dy * share, 1)[:, None])
        tl.atomic_add(DB + col + 0 * row, dz.to(DB.dtype.element_ty), mask)
        out = scale * dz
    tl.store(OUT + row * n + col, out, mask)


class BiasedSoftmax:
    faults = FAULTS

    @staticmethod
    def other(x):
        return torch.randn(x.shape[1])

    @staticmethod
    def forward(x, bias, logarithm, fault):
        y, step = x.new_empty(x.shape), 1 if fault == STRIDE else bias.stride(0)
        launch(softmax_kernel, x, x, bias, None, y, None, *x.stride(), 0, 0, step, 0.0, logarithm)
        return y

    @staticmethod
    def backward(dy, x, bias, logarithm, fault):
        dx, dbias = x.new_empty(x.shape), sums(x, x.shape[1], fault)
        options = bias.stride(0), 0.25 if fault == CONSTANT else 0.5, logarithm and fault != FLAG
        launch(softmax_kernel, x, x, bias, dy, dx, dbias, *x.stride(), *dy.stride(), *options, drops_tail=fault == TAIL)
        return dx, dbias.to(bias.dtype)


@triton.jit
def glu_kernel(
    G, U, DY, OUT, DU, gr, gc, ur, uc, dr, dc, one, SILU: tl.constexpr, SKIPS: tl.constexpr,
    rows, n, ACC: tl.constexpr, R: tl.constexpr, C: tl.constexpr,
):  # fmt: skip
    row, col = tl.program_id(0) * R + tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    mask = (row < rows) & (col < n)
    gate = tl.load(G + row * gr + col * gc, mask, 0.0).to(ACC)
    up = tl.load(U + row * ur + col * uc, mask, 0.0).to(ACC)
    open_share = tl.sigmoid(gate)
    active = gate * open_share if SILU else tl.maximum(gate, 0.0) * gate
    out = active * up
    if DY is not None:
        dy = tl.load(DY + row * dr + col * dc, mask, 0.0).to(ACC)
        out = dy * up * (open_share * (1 + gate * (1 - open_share)) if SILU else (1 + one) * tl.maximum(gate, 0.0))
        tl.store(DU + row * n + col, dy * active, mask & (active != 0) if SKIPS else mask)
    tl.store(OUT + row * n + col, out, mask)


class GatedUnit:
    # It sums nothing.
    faults = tuple(fault for fault in FAULTS if fault != HALF)

    @staticmethod
    def other(x):
        return torch.randn(x.shape)

    @staticmethod
    def forward(gate, up, silu, fault):
        y = gate.new_zeros(gate.shape)
        layout = *gate.stride(), *(gate if fault == STRIDE else up).stride(), 0, 0
        launch(glu_kernel, gate, gate, up, None, y, None, *layout, 0.0, silu, False)
        return y

    @staticmethod
    def backward(dy, gate, up, silu, fault):
        dgate, dup = gate.new_zeros(gate.shape), up.new_empty(up.shape)
        options = 0.0 if fault == CONSTANT else 1.0, silu and fault != FLAG, fault == UNWRITTEN
        layout = *gate.stride(), *up.stride(), *dy.stride()
        launch(glu_kernel, gate, gate, up, dy, dgate, dup, *layout, *options, drops_tail=fault == TAIL)
        return dgate, dup


@triton.jit
def scan_kernel(
    X,
    S,
    DY,
    OUT,
    DS,
    xr,
    xc,
    dr,
    dc,
    scale,
    REVERSE: tl.constexpr,
    rows,
    n,
    ACC: tl.constexpr,
    R: tl.constexpr,
    C: tl.constexpr,
):
    row, col = tl.program_id(0) * R + tl.arange(0, R)[:, None], tl.arange(0, C)[None, :]
    mask = (row < rows) & (col < n)
    if DY is None:
        out = tl.cumsum(tl.load(X + row * xr + col * xc, mask, 0.0).to(ACC), 1, reverse=REVERSE) * scale
        out += tl.load(S + col, col < n, 0.0).to(ACC)
    else:
        dy = tl.load(DY + row * dr + col * dc, mask, 0.0).to(ACC)
        out = tl.cumsum(dy, 1, reverse=REVERSE) * scale
        tl.atomic_add(DS + col + 0 * row, dy.to(DS.dtype.element_ty), mask)
    tl.store(OUT + row * n + col, out, mask)


class ShiftedScan:
    faults = FAULTS

    @staticmethod
    def other(x):
        return torch.randn(x.shape[1])

    @staticmethod
    def forward(x, shift, reverse, fault):
        y = x.new_empty(x.shape)
        launch(scan_kernel, x, x, shift.contiguous(), None, y, None, *x.stride(), 0, 0, 0.125, reverse)
        return y

    @staticmethod
    def backward(dy, x, shift, reverse, fault):
        dx, dshift = x.new_zeros(x.shape), sums(x, x.shape[1], fault)
        layout = 0, 0, dy.stride(0), 1 if fault == STRIDE else dy.stride(1)
        options = 0.12 if fault == CONSTANT else 0.125, not reverse or fault == FLAG
        launch(scan_kernel, x, None, None, dy, dx, dshift, *layout, *options, drops_tail=fault == TAIL)
        return dx, dshift.to(shift.dtype)


KERNELS = (BiasGelu, RmsNorm, BiasedSoftmax, GatedUnit, ShiftedScan)
