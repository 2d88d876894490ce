"""In a kernel that computes only in half precision, a gross error is found, and nothing else is blamed."""

import pytest
import torch
from torch.nn import functional
from trials.support import randn, trained, verdict

WEIGHT = randn(24, 24, seed=1) / 5
SMOOTH = {
    "tanh": torch.tanh,
    "softmax": lambda x: x.softmax(-1),
    "norm": lambda x: functional.layer_norm(x, x.shape[-1:]),
    "attention": lambda x: (x @ x.T / 5).softmax(-1) @ x,
    "linear": lambda x: functional.gelu(x @ WEIGHT),
    "loss": lambda x: functional.cross_entropy(x, torch.arange(len(x)), reduction="none"),
}


def verdict_in(dtype, forward, backward):
    x = trained(randn(16, 24).to(dtype))
    return verdict(lambda x: forward(x.float()).to(dtype), lambda g, x: backward(g.float(), x.float()).to(dtype), x)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", SMOOTH)
def test_a_wrong_sign_or_factor_is_found(name, dtype):
    def with_factor(factor):
        return verdict_in(
            dtype, SMOOTH[name], lambda g, x: factor * torch.autograd.functional.vjp(SMOOTH[name], x, g)[1]
        )

    assert "too coarse for finite differences" in with_factor(1)
    assert "times that by finite differences" in with_factor(-1 if dtype is torch.float16 else 2)


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        (lambda x: x, lambda g, x: -0.3 * g),
        (torch.round, lambda g, x: g),
        (lambda x: (x > 0).float(), lambda g, x: g / (1 + 5 * x.abs()) ** 2),
        (lambda x: (x * 64).round() / 64, lambda g, x: g),
        (lambda x: 2 * x, lambda g, x: (2 * g).clamp(-0.5, 0.5)),
    ],
)
def test_a_surrogate_is_not_blamed(forward, backward):
    assert not verdict_in(torch.bfloat16, forward, backward).startswith("wrong")
