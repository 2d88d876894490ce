"""Whatever torch's gradcheck fails, ours fails too, and so does the derivative trial. Right gradients pass both."""

import random

import pytest
import torch
from trials.support import function, tried

import autograd_lint
from autograd_lint.trials.checks import TRIALS

DERIVATIVE = [trial for trial in TRIALS if trial.checks_derivative]
SIZES = [0, *(10.0**power for power in range(-6, 2))]


def planted(seed, size):
    """Return a random smooth function whose Jacobian is off by about `size` in a random pattern, and its input."""
    choose, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    rows, columns = choose.choice([1, 3, 12, 40]), choose.choice([1, 4, 12, 30])
    x = torch.randn(columns, dtype=torch.float64, generator=generator) * choose.choice([0.1, 1, 3])
    matrix, noise = torch.randn(2, rows, columns, dtype=torch.float64, generator=generator)
    matrix *= choose.choice([0.01, 1, 100]) * choose.choice([1, torch.eye(rows, columns), noise > 0.5])
    row, column = torch.eye(rows)[choose.randrange(rows)][:, None], torch.eye(columns)[choose.randrange(columns)]
    error = 3 * size * choose.choice([row * column, row * noise, column * noise, noise, matrix, noise * (matrix == 0)])
    # An error that torch forgives must not hide one that it does not.
    forgiven = choose.choice([0, 5e-4]) * matrix if size else 0
    op = function(lambda x: matrix @ (x + x.sin()), lambda g, x: g @ ((matrix + forgiven) * (1 + x.cos()) + error))
    return op.apply, x.requires_grad_()


@pytest.mark.parametrize("size", SIZES)
def test_planted_errors(size, seeds=range(8)):
    failed = 0
    for seed in (seed + 1000 * SIZES.index(size) for seed in seeds):
        fn, x = planted(seed, size)
        passes = torch.autograd.gradcheck(fn, (x,), raise_exception=False)
        ours, text = autograd_lint.gradcheck(fn, (x,), raise_exception=False), tried(fn, x, trials=DERIVATIVE)
        if not passes:
            failed += 1
            assert not ours, seed
            assert "AGL601" in text or "deliberate" in text, (seed, text)
        elif not size:
            assert ours, seed
            assert "finding" not in text, (seed, text)
    assert failed or size < 1e-5


@pytest.mark.parametrize("is_guarded", [True, False])
def test_an_undefined_gradient(is_guarded):
    class Double(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            return None if is_guarded and grad is None else 2 * grad

    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    assert autograd_lint.gradcheck(Double.apply, (x,), raise_exception=False) == is_guarded
