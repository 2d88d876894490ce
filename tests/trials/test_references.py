"""`register_reference`, which travels with a record into the worker."""

import pytest
import torch
from trials.support import complaint, function, randn, trained, watched

from autograd_lint import register_reference


def spike(slope=4, threshold=0):
    def backward(grad, x):
        smooth = (slope * x).sigmoid()
        return grad * slope * smooth * (1 - smooth)

    return function(lambda x: (x > threshold).to(x.dtype), backward)


def reference(x):
    smooth = (4 * x).sigmoid()
    return smooth + ((x > 0).to(x.dtype) - smooth).detach()


def verdict_on(op):
    (line,) = watched(lambda: op.apply(trained(randn(4, 8))).sum().backward()).verdicts()
    return line


def test_a_surrogate_is_verified_once_it_has_a_reference():
    op = spike()
    assert "`register_reference` can say what it should be" in verdict_on(op)
    register_reference(op.apply, reference)
    assert verdict_on(op).startswith("Op: verified")
    assert complaint(op, trained(randn(4, 8))) == ""


@pytest.mark.parametrize(
    ("mistake", "wrong"), [({"slope": 3}, "the gradient for `x`"), ({"threshold": 0.5}, "`output`")]
)
def test_backward_and_forward_are_both_checked(mistake, wrong):
    register_reference(op := spike(**mistake), reference)
    assert f"wrong: {wrong} differs from the reference" in verdict_on(op)


def test_a_reference_that_is_only_smooth_is_told_how_to_step():
    register_reference(op := spike(), lambda x: (4 * x).sigmoid())
    assert "smooth + (step - smooth).detach()" in complaint(op, trained(randn(4, 8)))


def test_a_subclass_does_not_inherit_it():
    register_reference(op := spike(), reference)
    assert "register_reference" in complaint(type("Other", (op,), {}), trained(randn(4, 8)))


def test_bad_arguments_are_named():
    op = spike()
    with pytest.raises(TypeError, match="not a function"):
        register_reference(reference, op)
    with pytest.raises(TypeError, match="must be a function, not a Tensor"):
        register_reference(op, torch.ones(1))
    with pytest.raises(ValueError, match="its own reference"):
        register_reference(op, op.apply)
