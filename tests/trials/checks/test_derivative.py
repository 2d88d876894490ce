"""The derivative's trial: faults are found, and what may be meant is never called one."""

import ctypes

import pytest
import torch
from trials.support import randn, trained, verdict

X, Y, WIDE = trained(randn(4, 3)), trained(randn(4, 3, seed=1)), trained(randn(64, 100))
CONSTANT = randn(4, 3, seed=1)
MATRIX, HIDDEN = randn(3, 3), trained(randn(3))


def quantise(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return (x / scale).round() * scale


def lower_half_logdet(x):
    return 2 * torch.linalg.cholesky(x.tril() + x.tril(-1).T).diagonal().log().sum()


def median_backward(g, x):
    return g + g.sum() * torch.eye(3)[x.argsort()[1]]


def copy_as_float32(x):
    """A native kernel that never asks for the dtype."""
    x = x.contiguous()
    result = torch.zeros_like(x)
    ctypes.memmove(result.data_ptr(), x.data_ptr(), 4 * x.numel())
    return result


def fill_own_grad(g, x, y):
    y.grad = g * x
    return g * y, None


CORRECT = {
    "native forward": (lambda x: 3 * copy_as_float32(x), lambda g, x: 3 * g, X),
    "native backward": (lambda x: 3 * x, lambda g, x: 3 * copy_as_float32(g.contiguous()), X),
    "fills .grad itself": (torch.mul, fill_own_grad, X, Y),
    "tiny float32": (lambda x: x.float().square(), lambda g, x: 2 * g * x, trained(1e-7 * X.detach())),
    "elementwise": (torch.sin, lambda g, x: g * x.cos(), WIDE),
    "bfloat16 input": (torch.sin, lambda g, x: g * x.cos(), trained(X.detach().bfloat16())),
    "inner float32": (lambda x: x.float().square().mean().double() / 3, lambda g, x: g * x * 2 / 3 / x.numel(), WIDE),
    "closes over float32": (lambda x: x @ MATRIX, lambda g, x: g @ MATRIX.T, X),
    "many zeros at a kink": (torch.relu, lambda g, x: g * (x > 0), trained(WIDE.detach().relu())),
    "rounds in every dtype but float32": (
        torch.sin,
        lambda g, x: (g if g.dtype is torch.float32 else (256 * g).round() / 256) * x.cos(),
        X,
    ),
    "identity": (torch.clone, lambda g, x: g, X),
    "ones": (torch.square, lambda g, x: 2 * g * x, trained(torch.ones(3))),
    "zero bias": (torch.add, lambda g, x, y: (g, g.sum(0)), X, trained(torch.zeros(3))),
    "shape reference": (lambda x, y: 2 * x.view(y.shape), lambda g, x, y: (2 * g, None), X, Y),
    "one tensor twice": (torch.mul, lambda g, x, y: (2 * g * x, None), X, X),
    "scratch of its own": (lambda x: torch.tensor([1.0]).add_(1) * x, lambda g, x: 2 * g, X),
    "complex": (torch.exp, lambda g, x: g * x.exp().conj(), trained(torch.complex(X, Y).detach())),
    "symmetric": (lower_half_logdet, lambda g, x: g * x.inverse(), trained(MATRIX @ MATRIX.T + torch.eye(3))),
    "unit length": (lambda x: x / x.norm(), lambda g, x: g, trained(torch.tensor([0.6, 0.8]))),
    "triangular": (lambda x: x @ MATRIX, lambda g, x: (g @ MATRIX.T).tril(), trained(MATRIX.tril())),
}


@pytest.mark.parametrize("name", CORRECT)
def test_verified(name):
    assert verdict(*CORRECT[name]).startswith("verified")


def test_one_that_closes_over_a_parameter_is_verified():
    assert verdict(lambda x: x * HIDDEN, lambda g, x: g * HIDDEN, X).startswith("verified")


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ((torch.exp, lambda g, x: g * x, trained(torch.tensor([0.0, 1.0]))), "is wrong: d output"),
        ((torch.square, lambda g, x: g * x, trained(torch.ones(3))), "constant factor"),
        ((torch.sin, lambda g, x: g * (x.cos() + 0.005 * x.sin()), X), "is wrong: d output"),
        ((torch.sin, lambda g, x: -g * x.cos() + 0 * torch.rand_like(g), X), "wrong sign"),
        ((torch.relu, lambda g, x: g, WIDE), "is wrong: d output"),
        ((lambda x: (x - 1).relu(), lambda g, x: -g * (x > 1), WIDE), "wrong sign"),
        ((lambda x: 3 * copy_as_float32(x), lambda g, x: 6 * g, X), "it is 2 times"),
        ((lambda x: x.float().square().mean(), lambda g, x: 2 * g * x, WIDE), "it is 6400 times"),
        ((lambda x: x.float().square(), lambda g, x: g * x, trained(1e-7 * X.detach())), "0.5 (1/2) times"),
        ((lambda x, y: x * y * 2, fill_own_grad, X.detach(), Y), "`y` is off by a constant factor"),
        ((torch.sin, lambda g, x: -g * x.cos(), trained(WIDE.detach().relu())), "wrong sign"),
        ((torch.log, lambda g, x: g * x, trained(X.detach().softmax(1))), "is wrong"),
        ((lambda x: x @ MATRIX, lambda g, x: g @ MATRIX, X), "transposed"),
        ((torch.mul, lambda g, x, y: (g * x, g * y), X, Y), "swapped with that for `y`"),
        ((torch.mul, lambda g, x, y: (g * y, None), X, Y), "`y` gets no gradient"),
        ((torch.mul, lambda g, x, y: (g * y if y.requires_grad else None, None), X, Y.detach()), "`x` gets no"),
        ((lambda x: x.square().sum(), lambda g, x: 2 * x, X), "not multiplied"),
        ((lambda x, y: (2 * x, 2 * y), lambda b, a, x, y: (2 * a, 2 * b), X, Y), "from `output[0]`"),
        ((lambda x: x.mean(), lambda g, x: g.expand(256) / 255, trained(randn(256))), "it is 1.004 times"),
        ((lambda x: x.masked_fill(CONSTANT > 0, 0), lambda g, x: g, X), "is wrong: d output"),
        ((lambda x, y: quantise(x) + 2 * y, lambda g, x, y: (g, None), X, Y), "`y` gets no gradient"),
        ((lambda x, y: x * y.round(), lambda g, x, y: (16 * g * y.round(), g * x), X, Y), "it is 16 times"),
        ((lambda x: x.relu(), lambda g, x: g * (g > 0), WIDE), "is wrong: d output"),
    ],
)
def test_wrong(case, reason):
    result = verdict(*case)
    assert result.startswith("wrong: ")
    assert reason in result


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ((torch.round, lambda g, x: g, WIDE), "flat in `x`"),
        ((lambda x: (x > 0).to(x), lambda g, x: g * x.sigmoid(), X), "flat in `x`"),
        ((quantise, lambda g, x: g, WIDE), "steps in `x`"),
        ((quantise, lambda g, x: g, X), "steps in `x`"),
        ((lambda x: x * (x.abs() > 1), lambda g, x: g, X), "steps in `x`"),
        ((lambda x: (x.float() * 40000).sin(), lambda g, x: g * 40000 * (x * 40000).cos(), WIDE), "do not settle"),
        ((lambda x, y: (x / y).round() * y, lambda g, x, y: (g, g * ((x / y).round() - x / y)), X, Y), "flat in `x`"),
        ((lambda x: x.sign() * x.abs().mean(), lambda g, x: g, WIDE), "steps in `x`"),
        ((lambda x: quantise(x.float()), lambda g, x: g, WIDE), "`x`"),
        ((lambda x: x.clamp(-1, 1), lambda g, x: g, WIDE), "clamps `x`"),
        ((lambda x: x.clamp(0, 6), lambda g, x: g, X), "clamps `x`"),
        ((lambda x: x.clamp(min=0.1), lambda g, x: g, X), "clamps `x`"),
        ((lambda x: quantise(x) @ MATRIX[:, :2], lambda g, x: g @ MATRIX[:, :2].T, X), "`x`"),
        ((torch.sin, lambda g, x: (g * x.cos()).clamp(-1, 1), WIDE), "clips a large one"),
        ((torch.sin, lambda g, x: (4 * g).round() / 4 * x.cos(), WIDE), "rounds the incoming gradient"),
        ((torch.sin, lambda g, x: g * x.cos() * 2 * torch.rand_like(g), X), "draws random numbers of its own"),
        ((lambda x: x.view_as(x), lambda g, x: -g, X), "returns `x` unchanged"),
        ((lambda x: x * CONSTANT, lambda g, x: -g * x, trained((X > 0).float())), "holds only 0 and 1"),
        ((torch.sin, lambda g, x: None, X), "no gradient at all"),
        ((torch.square, lambda g, x: 3 * g * x, trained(torch.zeros(3))), "all zeros"),
        ((torch.sin, lambda g, x: g, trained(torch.zeros(3))), "all zeros"),
        ((torch.mul, lambda g, x, y: (g * y, g * x), X, trained(torch.zeros(4, 3))), "no output moves with `x`"),
        ((torch.mul, lambda g, x, y: (g, None), X, torch.ones(4, 3)), "`y` are all equal"),
        ((torch.max, lambda g, x: g * (x == x.max()), trained(torch.ones(3))), "do not settle"),
        ((lambda x: x + x.median(), median_backward, trained(torch.ones(3))), "as at a tie"),
        ((torch.sin, lambda g, x: g * x.cos() * (x != 0), trained(X.detach().relu())), "padding"),
        ((lambda x: (2 * x, x.mean()), lambda g, _, x: 2 * g, X), "ignores the gradient of `output[1]`"),
        ((lambda x: x.half().sin().double(), lambda g, x: g * x.cos(), X), "float16"),
    ],
)
def test_no_derivative_is_never_verified(case, reason):
    result = verdict(*case)
    assert result.startswith("partly checked: ")
    assert reason in result.partition("no result for the derivative, since")[2]


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        ((torch.sin, lambda g, x: 1 / 0, X), "in a replay, backward raised ZeroDivisionError"),
        ((lambda x: 1 / 0, lambda g, x: g, X), "in a real call, forward raised ZeroDivisionError"),
        ((torch.argmax, lambda g, x: None, X), "none of its outputs is differentiable"),
    ],
)
def test_not_checked(case, reason):
    assert verdict(*case).startswith(f"not checked: {reason}")


def test_a_surrogate_still_gets_the_other_trials():
    assert verdict(torch.sign, lambda g, x: g * x / x, trained(X.detach().relu())).startswith(
        "wrong: the gradient for `x` has NaN"
    )


@pytest.mark.parametrize("make", [torch.nn.Parameter, trained])
def test_backward_may_fill_the_grad_of_a_tensor_inside_an_argument_only_if_it_is_a_parameter(make):
    def backward(g, x, held):
        held[0].grad = g * x
        return g * held[0], None

    result = verdict(lambda x, held: x * held[0], backward, X, [make(CONSTANT)])
    assert ("sets `y[0].grad` itself" in result) == (make is trained)
    assert result.startswith("verified") == (make is not trained)
