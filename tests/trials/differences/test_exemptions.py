"""A difference from finite differences is excused only for a reason that was measured."""

import pytest
import torch
from trials.support import function, randn, trained, tried

X, WIDE = trained(randn(4, 3)), trained(randn(16, 8))
POSITIVE = trained(2 + randn(6).abs())


def sampler(slope):
    class Noise(torch.autograd.Function):
        @staticmethod
        def forward(ctx, deviation):
            sample = (deviation**2 - 1).sqrt() * torch.randn(deviation.shape) + torch.randn(deviation.shape)
            ctx.save_for_backward(deviation, sample)
            return sample

        @staticmethod
        def backward(ctx, grad):
            return grad * slope(*ctx.saved_tensors)

    return Noise


def test_a_sampler_is_excused_only_if_its_gradient_is_unbiased():
    torch.manual_seed(0)
    assert "right only on average" in tried(sampler(lambda deviation, sample: sample / deviation), POSITIVE)
    assert "AGL601" in tried(sampler(lambda deviation, sample: sample), POSITIVE)
    assert "finding" not in tried(lambda a: torch.distributions.Dirichlet(a).rsample(), POSITIVE)


def test_a_lost_dropout_mask_is_not_right_on_average():
    torch.manual_seed(0)
    assert "AGL601" in tried(function(lambda x: 2 * x.sin() * (torch.rand(x.shape) > 0.5), lambda g, x: g * x.cos()), X)


def test_a_draw_in_backward_excuses_only_the_gradient_that_depends_on_it():
    op = function(torch.mul, lambda g, x, y: (g * y * 2 * torch.rand(g.shape), -g * x))
    text = tried(op, X, trained(randn(4, 3, seed=1)))
    assert text.startswith("Op: 1 finding\nAGL601 the gradient for `y` has the wrong sign")


def test_an_identity_may_scale_its_gradient_but_not_reorder_it():
    assert "taken as deliberate" in tried(function(torch.clone, lambda g, x: -g), X)
    assert "AGL601" in tried(function(torch.clone, lambda g, x: g.flip(1)), X)


@pytest.mark.parametrize("fn", [torch.linalg.cholesky, lambda x: torch.linalg.eigh(x)[0]])
def test_torchs_operators_on_symmetric_matrices_are_not_blamed(fn):
    assert tried(fn, trained(randn(3, 3) @ randn(3, 3).T + torch.eye(3))) == ""


def spike(x):
    return (x > 0.25).to(x.dtype)


def bell(x, width):
    return (-(((x - 0.25) / width) ** 2)).exp() / width


@pytest.mark.parametrize(
    ("forward", "slope", "is_reported"),
    [
        (spike, lambda x: -bell(x, 1), True),
        (spike, lambda x: -(x - 0.25).sign(), True),
        (torch.round, lambda x: -1, True),
        (spike, lambda x: bell(x, 1), False),
        (spike, lambda x: bell(x, 0.2) - 2 * bell(x, 3), False),
        (lambda x: -spike(x), lambda x: -bell(x, 1), False),
        (lambda x: (x.abs() < 1).to(x.dtype), lambda x: -x, False),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_direction_of_a_surrogate(forward, slope, is_reported, dtype):
    text = tried(function(forward, lambda g, x: g * slope(x)), trained(WIDE.detach().to(dtype)))
    assert ("AGL613 the gradient for `x` points the wrong way" in text) == is_reported
    assert "AGL601" not in text


def test_a_gradient_whose_terms_cancel_agrees_with_a_reference_of_zero():
    def backward(g, x, y):
        return ((g * y).sum(-1, keepdim=True) - (g * y).flip(-1).cumsum(-1)[:, -1:]), g

    def attend(x, y):
        return x.softmax(-1) * y

    assert tried(function(attend, backward), trained(randn(4, 1)), trained(randn(4, 64)), reference=attend) == ""


def test_a_second_backward_may_be_refused_but_not_fail_by_accident():
    def once(refuse):
        class Once(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.factor = 2
                return 2 * x

            @staticmethod
            def backward(ctx, grad):
                if refuse and ctx.factor is None:
                    raise RuntimeError("only one backward pass is supported")
                factor, ctx.factor = ctx.factor, None
                return factor * grad

        return Once

    assert tried(once(refuse=True), X) == ""
    assert "AGL606 backward raises in a second pass over one graph: TypeError" in tried(once(refuse=False), X)
