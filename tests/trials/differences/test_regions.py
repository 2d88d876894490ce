"""A wrong gradient's finding names the region that is wrong, and the size or argument that its factor equals."""

import pytest
import torch
from trials.support import function, randn, trained, tried

from autograd_lint.trials.checks import TRIALS

DERIVATIVE = [trial for trial in TRIALS if trial.checks_derivative]
ROWS, COLUMNS = torch.arange(12)[:, None], torch.arange(12)
X, MASK = randn(12, 12), randn(12, seed=1) > 0
REGIONS = {
    "the last row (index 11 of dimension 0)": ROWS == 11,
    "row 4 (index 4 of dimension 0)": ROWS == 4,
    "the first column (index 0 of dimension 1)": COLUMNS == 0,
    "the end of dimension 1, from index 8,": COLUMNS >= 8,
    "the rest of dimension 0, from index 4,": ROWS >= 4,
    "the border": (ROWS % 11 == 0) | (COLUMNS % 11 == 0),
    "the diagonal": ROWS == COLUMNS,
    "the part above the diagonal": ROWS < COLUMNS,
    "element [2, 7]": (ROWS == 2) & (COLUMNS == 7),
    "the part where `x < 0`": X < 0,
    "the part where `abs(x) > z`": X.abs() > 0.75,
    "the part where `y` is off": ~MASK,
}


def mixed(x, mask, bound):
    return x.sin().cumsum(0)


def text_for(spoil, *, has_reference, x=X):
    def backward(grad, x, mask, bound):
        return spoil(grad.flip(0).cumsum(0).flip(0) * x.cos()), None, None

    op = function(mixed, backward).apply
    return tried(op, trained(x), MASK, 0.75, trials=DERIVATIVE, reference=mixed if has_reference else None)


@pytest.mark.parametrize("has_reference", [False, True])
@pytest.mark.parametrize("region", REGIONS)
def test_a_region_is_named(region, has_reference):
    text = text_for(lambda right: right.where(~REGIONS[region], 3 * right), has_reference=has_reference)
    assert f"; only {region} {'differs' if has_reference else 'is wrong'}" in text
    assert "derive this gradient again" not in text


@pytest.mark.parametrize("share", [0.1, 0.5, 1])
def test_a_scattered_error_gets_no_region(share):
    scattered = torch.rand(12, 12, generator=torch.Generator().manual_seed(3)) < share
    text = text_for(
        lambda right: right.where(~scattered, right * (2 + randn(12, 12, seed=5).abs())), has_reference=False
    )
    assert "; only" not in text
    assert "derive this gradient again" in text


@pytest.mark.parametrize("has_reference", [False, True])
@pytest.mark.parametrize(
    ("factor", "note"),
    [
        (1 / 3, ", and 3 is `x.shape[0]`\n"),
        (21, ", and 21 is `x.numel()`\n"),
        (0.75, ", and 0.75 is the value of `z`\n"),
        (7**-0.5, ", and 2.646 is the square root of `x.shape[1]`\n"),
        (7 / 6, ", and 1.167 is `n / (n - 1)` for `n = x.shape[1]`\n"),
        (5, None),
    ],
)
def test_a_factor_is_named(factor, note, has_reference):
    text = text_for(lambda right: right * factor, has_reference=has_reference, x=randn(3, 7))
    assert "off by a constant factor" in text
    assert note in text if note else ", and" not in text


def test_a_missing_tensor_factor_is_named():
    op = function(lambda x, y: x.sin() * y, lambda grad, x, y: (grad * x.cos(), None))
    assert "; it lacks a factor of `y`" in tried(op.apply, trained(X), randn(12), trials=DERIVATIVE)
