"""True covers everything that the call trains, and the error carries its findings as data."""

import pickle

import pytest
import torch
from torch import nn
from trials.support import complaint, function, randn, trained

import autograd_lint

X, ROW = trained(randn(4, 3)), randn(3, seed=1)


def product(for_x=1, for_y=1):
    return function(torch.mul, lambda g, x, y: (for_x * g * y, for_y * (g * x).sum(0))).apply


class Layer(nn.Module):
    def __init__(self, op):
        super().__init__()
        self.weight, self.unused, self.op = nn.Parameter(ROW.clone()), nn.Parameter(ROW.clone()), op

    def forward(self, x):
        return self.op(x, self.weight)


@pytest.mark.parametrize("x", [X, X.detach()], ids=["trained input", "frozen input"])
def test_the_parameters_of_a_module(x):
    assert complaint(Layer(product()), x) == ""
    assert "the gradient for `weight` is off by a constant factor: it is -7" in complaint(Layer(product(1, -7)), x)


def test_the_module_is_left_as_it_was():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), Layer(product()))
    model[0].weight.grad = gradient = torch.ones(3, 3)
    before = {name: (one.clone(), one.data_ptr()) for name, one in model.state_dict().items()}
    assert complaint(model, X) == ""
    for name, one in model.state_dict().items():
        assert torch.equal(one, before[name][0])
        assert (one.dtype, one.data_ptr()) == (before[name][0].dtype, before[name][1])
    assert model[0].weight.grad is gradient
    assert [one.grad for one in model.parameters()][1:] == [None] * 5
    assert all(one.requires_grad for one in model.parameters())


def test_buffers_and_frozen_parameters_are_promoted_with_the_rest():
    model = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.BatchNorm1d(3)).bfloat16()
    assert complaint(model, trained(randn(16, 3).bfloat16())) == ""
    assert [one.requires_grad for one in model.parameters()] == [False, False, True, True]
    assert model[1].running_mean.dtype is torch.bfloat16
    assert not model[1].running_mean.any()


def test_tensors_in_a_closure():
    layer, leaf, op = Layer(product(1, 2)), trained(ROW), product(1, -1)
    scaled = 2 * leaf
    assert "`layer.weight` is off by a constant factor" in complaint(lambda x: layer(x).sin(), X)
    assert "`leaf` has the wrong sign" in complaint(lambda x: op(x, leaf), X)
    assert "`scaled` has the wrong sign" in complaint(lambda x: op(x, scaled), X)
    assert complaint(lambda x: x * scaled, X) == ""
    assert "could not be checked: it trains both `scaled` and" in complaint(lambda x: x * scaled + leaf, X)
    scaled.sum().backward()
    assert leaf.grad.tolist() == [2, 2, 2]


def test_a_parameter_that_only_a_functions_forward_reads_is_missed_and_a_detached_one_is_not():
    weight = trained(ROW)
    assert "`weight` gets no gradient" in complaint(function(lambda x: x * weight, lambda g, x: g * weight), X)
    assert complaint(lambda x: x * weight.detach(), X) == ""


def test_a_reference_covers_the_parameters_that_it_shares_and_finite_differences_the_rest():
    right, wrong = Layer(product()), Layer(product(1, 3))
    assert complaint(right, X, reference=lambda x: x * right.weight) == ""
    assert "3 times the reference's" in complaint(wrong, X, reference=lambda x: x * wrong.weight)
    assert complaint(right, X, reference=Layer(torch.mul)) == ""
    assert "3 times the true gradient" in complaint(wrong, X, reference=Layer(torch.mul))


def scale(x, *, by, exact=True):
    return product(1, 1 if exact else 2)(x, by)


def test_keywords():
    assert complaint(scale, X, kwargs={"by": trained(ROW)}, reference=lambda x, *, by: x * by) == ""
    assert "the gradient for `by` is off" in complaint(scale, X, kwargs={"by": trained(ROW), "exact": False})
    with pytest.raises(TypeError, match="kwargs must be a dict"):
        autograd_lint.verify(scale, X, kwargs=[ROW])


def test_each_wrong_input_is_a_finding():
    op = function(lambda x, y, z: x * y * z, lambda g, x, y, z: (-g * y * z, 2 * g * x * z, None))
    with pytest.raises(autograd_lint.AutogradError) as caught:
        autograd_lint.verify(op, [trained(randn(3, seed=seed)) for seed in range(3)])
    findings = pickle.loads(pickle.dumps(caught.value)).findings
    assert [one.message.split("`")[1] for one in findings] == ["x", "y", "z"]
    assert {(one.code, one.name) for one in findings} == {("AGL601", "wrong-gradient")}
    assert all(one.path.endswith("support.py") for one in findings)


def test_nan_in_one_gradient_does_not_hide_another():
    op = function(lambda x, y: x.abs() + y, lambda g, x, y: (g * x / x.abs(), -g))
    text = complaint(op, trained(X.detach().relu()), X)
    assert "AGL113 the gradient for `x` has NaN" in text
    assert "AGL601 the gradient for `y` has the wrong sign" in text


def test_control_characters_in_a_name_are_escaped():
    op = function(torch.sin, lambda g, x: -g * x.cos())
    op.__name__ = "Op\x1b[2J"
    assert "\x1b" not in complaint(op, X)
    with pytest.raises(autograd_lint.AutogradError, match=r"^Op[^\x1b]*$"):
        autograd_lint.gradcheck(op, X)
