"""Each planted fault is named, and its correct twin passes, over several shapes, seeds and dtypes."""

import re

import pytest
import torch
from torch.autograd import Function

from autograd_lint import AutogradError, gradcheck


def function(forward, backward):
    class Op(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return forward(x, weight)

        @staticmethod
        def backward(ctx, grad):
            return backward(grad, *ctx.saved_tensors)

    return Op.apply


def wave(x, weight):
    return x.sin() * weight


def dx(g, x, weight):
    return g * x.cos() * weight


def dw(g, x, weight):
    return g * x.sin()


def randn(shape, seed, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed)).requires_grad_()


FAULTS = {
    "`weight` gets no gradient.*None": lambda *a: (dx(*a), None),
    "`x` gets no gradient.*zeros": lambda *a: (0 * dx(*a), dw(*a)),
    "`x` is swapped with that for `weight`": lambda *a: (dw(*a), dx(*a)),
    "`weight` has the wrong sign\n": lambda *a: (dx(*a), -dw(*a)),
    "`x` is off by a constant factor: it is 2 times": lambda *a: (2 * dx(*a), dw(*a)),
    r"`weight` is off by a constant factor: it is 0.3333 \(1/3\) times": lambda *a: (dx(*a), dw(*a) / 3),
    "`x` is off by a constant factor: it is 1.01 times": lambda *a: (1.01 * dx(*a), dw(*a)),
    "`weight` is not multiplied by the incoming gradient": lambda g, x, w: (dx(g, x, w), x.sin()),
    "`x` is wrong: d output.* / d x.* by backward, but .* by finite": lambda g, x, w: (g * x.sin() * w, dw(g, x, w)),
    "`x` is not finite": lambda *a: (dx(*a) * torch.nan, dw(*a)),
}
SHAPES = [(), (5,), (3, 3), (2, 3, 4), (40, 40)]
SEEDS_AND_DTYPES = [(0, torch.float64), (1, torch.float32), (2, torch.float64)]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("message", FAULTS)
def test_each_cause_is_named(message, shape):
    for seed, dtype in SEEDS_AND_DTYPES:
        with pytest.raises(AutogradError, match=message):
            gradcheck(function(wave, FAULTS[message]), (randn(shape, seed, dtype), randn(shape, seed + 9, dtype)))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_correct_twin_passes(shape):
    twin = function(wave, lambda *a: (dx(*a), dw(*a)))
    for seed, dtype in SEEDS_AND_DTYPES:
        assert gradcheck(twin, (randn(shape, seed, dtype), randn(shape, seed + 9, dtype))) is True


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("rows", "inner", "columns"), [(3, 3, 3), (2, 3, 4), (30, 30, 30), (20, 30, 25)])
def test_transposed(rows, inner, columns, seed):
    inputs = randn((rows, inner), seed), randn((inner, columns), seed + 9)
    assert gradcheck(function(torch.mm, lambda g, x, w: (g @ w.T, x.T @ g)), inputs)
    faults = [
        ("weight", lambda g, x, w: (g @ w.T, g.T @ x)),
        ("weight", lambda g, x, w: (g @ w.T, (g.T @ x).reshape(w.shape))),
    ]
    if rows == inner == columns:
        faults += [("x", lambda g, x, w: (g @ w, x.T @ g)), ("x", lambda g, x, w: (g.T @ w.T, x.T @ g))]
    for name, backward in faults:
        with pytest.raises(AutogradError, match=f"`{name}` .*transposed"):
            gradcheck(function(torch.mm, backward), inputs)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("shape", [(5,), (3, 3), (2, 3, 4), (40, 40)])
def test_wrong_only_when_not_contiguous(shape, seed):
    def kernel(g, x, w):
        return dx(g.as_strided(x.shape, x.stride()), x, w), dw(g, x, w)

    inputs = randn(shape, seed), randn(shape, seed + 9)
    assert torch.autograd.gradcheck(function(wave, kernel), inputs, fast_mode=True)
    with pytest.raises(AutogradError, match="`x` is wrong only for a non-contiguous incoming gradient"):
        gradcheck(function(wave, kernel), inputs)
    assert gradcheck(function(wave, lambda g, x, w: kernel(g.contiguous(), x, w)), inputs)


def test_raises_only_when_not_contiguous():
    viewing = function(wave, lambda g, x, w: (dx(g.view(-1).view(g.shape), x, w), dw(g, x, w)))
    with pytest.raises(AutogradError, match=r"raises only for a non-contiguous .*view size") as caught:
        gradcheck(viewing, (randn((2, 3), 0), randn((2, 3), 1)))
    assert isinstance(caught.value.__cause__, RuntimeError)


@pytest.mark.parametrize("shape", [(3,), (30, 30)])
def test_complex(shape):
    inputs = randn(shape, 0, torch.complex64), randn(shape, 1, torch.complex128)
    assert gradcheck(function(torch.mul, lambda g, x, w: (g * w.conj(), g * x.conj())), inputs)
    with pytest.raises(AutogradError, match="`weight` lacks a complex conjugate"):
        gradcheck(function(torch.mul, lambda g, x, w: (g * w.conj(), g * x)), inputs)
    with pytest.raises(AutogradError, match="`x` has the wrong sign"):
        gradcheck(function(torch.mul, lambda g, x, w: (-g * w.conj(), g * x.conj())), inputs)


@pytest.mark.parametrize("shape", [(4, 5), (300, 400)])
@pytest.mark.parametrize("activation", [torch.sin, torch.relu])
def test_one_wrong_element_is_found_with_both_values(shape, activation):
    def backward(g, x, w):
        slope = x.cos() if activation is torch.sin else (x > 0).double()
        slope[2, 3] += 0.05
        return g * slope, None

    x = randn(shape, 0)
    with pytest.raises(AutogradError, match=r"d output\[2, 3\] / d x\[2, 3\]") as caught:
        gradcheck(function(lambda x, w: activation(x), backward), (x, torch.ones(1)))
    claim, truth = map(float, re.search(r"is (\S+) by backward, but (\S+) by", str(caught.value)).groups())
    (expected,) = torch.autograd.grad(activation(x)[2, 3], x)
    assert truth == pytest.approx(expected[2, 3].item(), abs=1e-5)
    assert claim == pytest.approx(truth + 0.05, abs=1e-5)


def test_equal_inputs_do_not_make_every_error_a_factor():
    ones = torch.ones(3, requires_grad=True)
    with pytest.raises(AutogradError, match=r"is wrong: .* is 1 by backward, but 2\.71828 by"):
        gradcheck(function(lambda x, w: x.exp(), lambda g, x, w: (g * x, None)), (ones, torch.ones(1)))


def test_a_difference_is_both_swapped_and_of_the_wrong_sign():
    with pytest.raises(AutogradError, match="wrong sign, or is swapped with that for `weight`"):
        gradcheck(function(torch.sub, lambda g, x, w: (-g, g)), (randn(3, 0), randn(3, 1)))


def test_an_input_with_the_same_gradient_is_no_swap():
    with pytest.raises(AutogradError, match="constant factor"):
        gradcheck(function(torch.add, lambda g, x, w: (2 * g, g)), (randn(3, 0), randn(3, 1)))


def test_a_gradient_that_goes_to_a_frozen_input():
    with pytest.raises(AutogradError, match="`x` is swapped with that for `weight`"):
        gradcheck(function(wave, lambda *a: (None, dx(*a))), (randn(3, 0), randn(3, 1).detach()))


def test_swapped_inputs_of_different_shapes():
    with pytest.raises(AutogradError, match=r"`x` has shape \[3, 4\], not \[2, 3\], .*swapped with that for `weight`"):
        gradcheck(function(torch.mm, lambda g, x, w: (x.T @ g, g @ w.T)), (randn((2, 3), 0), randn((3, 4), 1)))


def test_a_small_gradient_is_not_excused_by_its_size():
    halved = function(lambda x, w: 1e-7 * x.sin(), lambda g, x, w: (0.5e-7 * g * x.cos(), None))
    with pytest.raises(AutogradError, match=r"0\.5 \(1/2\) times"):
        gradcheck(halved, (randn(4, 0), torch.ones(1)))


def test_not_linear_in_the_incoming_gradient():
    with pytest.raises(AutogradError, match="not linear in the incoming gradient"):
        gradcheck(function(wave, lambda g, x, w: (dx(g.abs(), x, w), dw(g, x, w))), (randn(8, 0), randn(8, 1)))


def test_an_ignored_output_is_named():
    both = type(
        "Both",
        (Function,),
        {"forward": staticmethod(lambda ctx, x: (2 * x, 3 * x)), "backward": staticmethod(lambda ctx, a, b: 2 * a)},
    )
    with pytest.raises(AutogradError, match=r"Both: `x` gets no gradient: `output\[1\]` depends on it"):
        gradcheck(both, randn(3, 0))


def test_a_backward_that_spoils_its_second_pass():
    class Spoils(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.cos()
            return x.sin()

        @staticmethod
        def backward(ctx, grad):
            return ctx.slope.mul_(grad).clone()

    with pytest.raises(AutogradError, match="changes in a second backward pass"):
        gradcheck(Spoils.apply, randn(3, 0))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("fn", "scale", "offset"),
    [(lambda x: x.float().sigmoid(), 1e-7, 0), (lambda x: (50 * x.float()).sin(), 1, 300), (torch.sin, 1e9, 0)],
    ids=["steps lost in rounding", "steps near the period", "steps of many periods"],
)
def test_what_cannot_be_measured_is_not_called_wrong(fn, scale, offset, seed):
    try:
        assert gradcheck(fn, randn((16, 8), seed) * scale + offset)
    except AutogradError as error:
        assert "could not be checked" in str(error)


def test_what_rounding_leaves_of_a_zero_gradient_passes():
    assert gradcheck(function(lambda x, w: x.sign(), lambda g, x, w: (1e-7 * g, None)), (randn(4, 0), torch.ones(1)))


def test_a_factor_beyond_any_integer_type():
    with pytest.raises(AutogradError, match=r"it is -1e\+25 times"):
        gradcheck(function(wave, lambda *a: (-1e25 * dx(*a), dw(*a))), (randn(3, 0), randn(3, 1)))
