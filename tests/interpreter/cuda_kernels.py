"""What compiled Triton does, with torch as the oracle. These run under the interpreter, and in tests/gpu on a GPU."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language import load
from triton.language.extra import libdevice

from autograd_lint.interpreter import is_installed

N = 64
SIZE = tl.constexpr(N)


@triton.jit
def elementwise(X, Y, OUT, FUNCTION: tl.constexpr):
    at = tl.arange(0, SIZE)
    tl.store(OUT + at, FUNCTION(load(X + at), load(Y + at)))


def applied(function, x, y=None, dtype=None):
    out = torch.empty(N, device="cuda", dtype=dtype or x.dtype)
    elementwise[(1,)](x, x if y is None else y, out, function)
    return out


def randn(seed=0, dtype=torch.float32):
    return torch.randn(N, generator=torch.Generator().manual_seed(seed)).to("cuda", dtype)


@triton.jit
def first(x, y):
    return x


def test_bfloat16_arithmetic_rounds_as_torch_does():
    @triton.jit
    def mixed(x, y):
        return tl.where(x > y, x * y, -x + 0.5)

    x, y = randn(0, torch.bfloat16), randn(1, torch.bfloat16)
    assert torch.equal(applied(mixed, x, y), torch.where(x > y, x * y, -x + 0.5))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2])
def test_casts_round_to_nearest_even(dtype):
    if dtype is torch.float8_e4m3fn and not is_installed() and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no float8_e4m3fn")
    x = randn() * 30
    x[:8] = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 1.0625, 1.1875, 1.99, 2**-9, 2**-10, -0.0])
    narrow = applied(first, x, dtype=dtype)
    assert torch.equal(narrow.float(), x.to(dtype).float())
    assert torch.equal(applied(first, narrow, dtype=torch.float32), narrow.float())


def test_bfloat16_products_sums_and_atomics():
    @triton.jit
    def kernel(X, PRODUCT, TOTALS):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        x = tl.load(X + at)
        tl.store(PRODUCT + at, tl.dot(x, x))
        tl.atomic_add(TOTALS + at % 2, x)
        tl.store(TOTALS + 2, tl.sum(x))

    x = (torch.arange(256, device="cuda") % 3 - 1).view(16, 16).bfloat16()
    product, totals = torch.empty(16, 16, device="cuda"), x.new_zeros(3)
    kernel[(1,)](x, product, totals)
    assert torch.equal(product, x.float() @ x.float())
    assert totals.tolist() == [*x.view(-1, 2).sum(0).tolist(), x.sum().item()]


def test_a_long_sum_in_float16():
    @triton.jit
    def kernel(OUT):
        tl.store(OUT + tl.arange(0, 2), tl.sum(tl.full((4096, 2), 1, tl.float16), 0))

    out = torch.empty(2, device="cuda")
    kernel[(1,)](out)
    assert out.tolist() == [4096, 4096]


UNARY = {
    **{name: getattr(torch, name) for name in ("tanh", "erf", "erfinv", "expm1", "log1p", "rsqrt", "asin", "lgamma")},
    "fast_expf": torch.exp,
    "rcp_rn": torch.reciprocal,
    "normcdf": torch.special.ndtr,
    "tgamma": lambda x: x.lgamma().exp(),
    "float2int_ru": torch.ceil,
    "isnan": torch.isnan,
}
BINARY = {"pow": torch.pow, "atan2": torch.atan2, "fast_dividef": torch.div, "div_rn": torch.div, "fmod": torch.fmod}


@pytest.mark.parametrize("name", [*UNARY, *BINARY])
def test_libdevice(name):
    @triton.jit
    def kernel(X, Y, OUT, FUNCTION: tl.constexpr, BINARY: tl.constexpr):
        at = tl.arange(0, SIZE)
        if BINARY:
            tl.store(OUT + at, FUNCTION(tl.load(X + at), tl.load(Y + at)))
        else:
            tl.store(OUT + at, FUNCTION(tl.load(X + at)))

    x, y, out = randn(0).sigmoid(), randn(1).sigmoid(), torch.empty(N, device="cuda")
    kernel[(1,)](x, y, out, getattr(tl.extra.cuda.libdevice, name), name in BINARY)
    expected = BINARY[name](x, y) if name in BINARY else UNARY[name](x)
    torch.testing.assert_close(out, expected.float(), rtol=1e-4, atol=1e-5)


def test_the_portable_libdevice():
    @triton.jit
    def function(x, y):
        return libdevice.round(x) + libdevice.popc(y)

    x, y = torch.arange(N, device="cuda") - 31.5, torch.arange(N, device="cuda", dtype=torch.int32)
    assert applied(function, x, y).tolist() == [n - 32 + (n > 31) + n.bit_count() for n in range(N)]


@pytest.mark.filterwarnings("ignore")
def test_python_operators_apply_to_each_element():
    @triton.jit
    def function(x, y):
        return tl.where((x > 0 and y > 0) or not x > -1, max(x, y), min(x, y))

    x, y = randn(0), randn(1)
    expected = torch.where((x > 0) & (y > 0) | (x <= -1), torch.maximum(x, y), torch.minimum(x, y))
    assert torch.equal(applied(function, x, y), expected)


def test_scalars_have_the_types_of_a_compiled_kernel():
    @triton.jit
    def kernel(OUT, scale, large, wide: tl.int64, n):
        for index in range(n, n + 1):
            tl.store(OUT, index.to(tl.float32) * scale.to(tl.float32))
            tl.store(OUT + 1, index * 2**30)
        tl.store(OUT + 2, large * 4)
        tl.store(OUT + 3, wide * 2**30)

    out = torch.empty(4, device="cuda", dtype=torch.float64)
    kernel[lambda meta: [meta["n"] - 2]](out, 0.5, 2**31, 8, 3)
    assert out.tolist() == [1.5, -(2**30), 2**33, 2**33]


def test_a_kernel_sees_its_closure():
    @triton.jit
    def doubled(x):
        return 2 * x

    @triton.jit
    def function(x, y):
        return doubled(x)

    assert torch.equal(applied(function, randn()), 2 * randn())


def test_custom_scans_and_reductions():
    @triton.jit
    def compose(gain, total, next_gain, next_total):
        return gain * next_gain, total * next_gain + next_total

    @triton.jit
    def recurrence(x, y):
        return tl.associative_scan((x, y), 0, compose, reverse=True)[1]

    @triton.jit
    def larger(one, other):
        return one if one > other else other

    @triton.jit
    def plus(one, other):
        return one + other

    @triton.jit
    def reduced(x, y):
        rows = tl.reduce(tl.reshape(y, (8, 8)), 1, plus, keep_dims=True)
        return x - tl.reduce(x, 0, larger) + tl.reshape(tl.broadcast_to(rows, (8, 8)), (SIZE,))

    x, y, expected = randn(0).sigmoid(), randn(1), [0.0]
    for gain, term in zip(x.flip(0).tolist(), y.flip(0).tolist(), strict=True):
        expected.append(expected[-1] * gain + term)
    torch.testing.assert_close(applied(recurrence, x, y), x.new_tensor(expected[:0:-1]))
    torch.testing.assert_close(applied(reduced, x, y), x - x.max() + y.view(8, 8).sum(1).repeat_interleave(8))


def test_the_autotuner_passes_over_a_failed_static_assert():
    @triton.autotune([triton.Config({"BLOCK": 2}), triton.Config({"BLOCK": 8})], key=[])
    @triton.heuristics({"LAST": lambda arguments: arguments["BLOCK"] - 1})
    @triton.jit
    def kernel(OUT, BLOCK: tl.constexpr, LAST: tl.constexpr):
        tl.static_assert(BLOCK > 4)
        tl.store(OUT, LAST)

    out = torch.zeros(1, device="cuda")
    kernel[(1,)](out)
    assert out.item() == 7 and kernel.best_config.kwargs == {"BLOCK": 8}


def test_the_driver_and_a_warmed_up_kernel():
    driver = triton.runtime.driver.active
    device, x, out = driver.get_active_torch_device(), randn(), torch.empty(N, device="cuda")
    assert x.device == device and driver.get_current_target().backend == "cuda"
    compiled = elementwise.warmup(x, x, out, FUNCTION=first, grid=(1,))
    compiled._init_handles()
    assert 0 < compiled.n_regs < driver.utils.get_device_properties(device.index)["max_num_regs"]
    compiled[(1, 1, 1)](x, x, out, first)
    assert torch.equal(out, x)
    assert triton.testing.do_bench(lambda: x + 1, warmup=0.01, rep=0.01) > 0


def test_an_operator_made_of_a_kernel():
    @triton.jit
    def kernel(X, OUT):
        tl.store(OUT, tl.load(X) + 1)

    @torch.library.triton_op("interpreted::increment", mutates_args=())
    def increment(x: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(x)
        torch.library.wrap_triton(kernel)[(1,)](x, out)
        return out

    assert increment(torch.ones(1, device="cuda")).item() == 2


def test_a_launch_returns_the_kernel():
    x, out = randn(), torch.empty(N, device="cuda")
    assert elementwise[(1,)](x, x, out, first).n_regs > 0 and torch.equal(out, x)
