"""A large call is settled by a smaller one and a few replays at its full size, and loses no fault by that."""

import pytest
import torch
from trials.support import function, memory, randn, trained, tried

from autograd_lint.trials.checks import derivative
from autograd_lint.trials.data import devices
from autograd_lint.trials.replaying import baseline, smaller

X = trained(randn(2000, 8))


@pytest.fixture(autouse=True)
def _small_calls_count_as_large(monkeypatch):
    for module in (baseline, smaller):
        monkeypatch.setattr(module, "LARGE", 4096)
    monkeypatch.setattr(derivative, "_AFFORDABLE", 0)


def sine(slope=torch.cos, forward=torch.sin):
    return function(forward, lambda g, x: g * slope(x))


@pytest.mark.parametrize(("dtype", "most"), [(torch.float32, 10), (torch.bfloat16, 16)])
def test_few_replays_have_the_full_size(dtype, most):
    sizes = []
    assert tried(sine(forward=lambda x: sizes.append(len(x)) or x.sin()), trained(X.detach().to(dtype))) == ""
    # Three more find what the call trains.
    assert sizes.count(len(X)) <= most + 3 < len(sizes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_fault_that_only_the_full_size_has(dtype):
    text = tried(sine(lambda x: x.cos() * (torch.arange(len(x)) < 1024)[:, None]), trained(X.detach().to(dtype)))
    assert "AGL601 the gradient for `x` is wrong: along one direction" in text
    assert "it is right in a call with x=" in text


def test_a_single_wrong_element(monkeypatch):
    monkeypatch.setattr(derivative, "_AFFORDABLE", 10**6)
    op = sine(lambda x: x.cos() + 0.05 * (torch.arange(x.numel()) == 8 * 1999).view(x.shape))
    assert "d output[1999, 0] / d x[1999, 0]" in tried(op, X)


def test_the_smaller_call_names_the_cause():
    assert "it is 2 times the true gradient" in tried(sine(lambda x: 2 * x.cos()), X)
    assert "AGL603 `output` changes when `x` is transposed" in tried(sine(forward=lambda x: memory(x).sin()), X)


def test_a_smaller_call_that_takes_another_branch_settles_nothing():
    def forward(x):
        if len(x) > 1000:
            return memory(x).sin()
        return x.sin()

    assert "AGL603" in tried(sine(forward=forward), X)


def test_slicing_a_permutation_draws_no_finding():
    def backward(g, x, order):
        return g[order.argsort()], None

    order = torch.randperm(len(X), generator=torch.Generator().manual_seed(0))
    assert tried(function(lambda x, order: x[order], backward), X, order) == ""


@pytest.mark.parametrize(
    "fn",
    [
        torch.relu,
        lambda x: x.float().softmax(-1),
        lambda x: (x.sin(), x.square().mean()),
        lambda x: x.view(2000, 2, 4).amax(-1),
        lambda x: x.masked_fill(torch.arange(8) == 1, -torch.inf),
        lambda x: torch.nn.functional.dropout(x, 0.5),
        lambda x: torch.fft.fft(x),
    ],
)
def test_right_functions_pass(fn):
    assert tried(fn, X) == ""


def test_a_linear_function_in_half_precision_passes():
    assert tried(torch.mul, trained(X.detach().bfloat16()), trained(torch.ones(8).bfloat16())) == ""


def test_above_the_memory_budget_it_is_not_checked(monkeypatch):
    monkeypatch.setattr(devices, "_NEGLIGIBLE", 0)
    monkeypatch.setattr(devices, "free_host_memory", lambda: 1000)
    assert "could not be checked: it needs about" in tried(sine(), X)


def test_the_free_memory_is_known():
    assert devices.free_host_memory() > 2**20
