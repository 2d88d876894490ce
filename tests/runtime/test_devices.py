"""What differs where backward has a thread of its own, and values are not to be read."""

import pytest
import torch
from runtime.functions import Project, Sine, square
from runtime.support import codes, leaf, needs_torch
from torch.autograd import Function

import autograd_lint
from autograd_lint import AutogradError
from autograd_lint.torch_compat.modes import is_autocasting_with_mps


class Three(Function):
    """Its gradient is right only for three elements."""

    @staticmethod
    def forward(ctx, x):
        return x.sum()

    @staticmethod
    def backward(ctx, grad):
        return grad.expand(3)


@pytest.mark.parametrize("same_pass", [False, True])
def test_a_wrong_shape_is_blamed_on_its_own_call(sim, same_pass):
    def on_the_device(x):
        return Three.apply(x.to("sim")).cpu()

    with pytest.raises(AutogradError, match="AGL111") as caught, autograd_lint.debug():
        Three.apply(leaf(3)).backward()
        loss = on_the_device(leaf(4))
        (Three.apply(loss.expand(3)) if same_pass else loss).backward()
    assert f":{on_the_device.__code__.co_firstlineno + 1} " in str(caught.value)


def test_no_value_is_copied_to_the_host(sim):
    class Attend(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.cos()
            return x.sin(), x.sum()

        @staticmethod
        def backward(ctx, grad, _):
            return grad * ctx.slope

    x = leaf().detach().to("sim").requires_grad_()
    before = sim.counter("reads").value
    with autograd_lint.debug() as watch:
        torch.autograd.grad(Attend.apply(Sine.apply(square(x)))[0].sum(), x, create_graph=True)
    assert (sim.counter("reads").value, codes(watch)) == (before, [])


def test_autocast_is_seen_on_mps_too(monkeypatch):
    needs_torch("2.5")
    monkeypatch.setattr("autograd_lint.runtime.capture.recording.is_autocasting", is_autocasting_with_mps)

    class Mixed(Project):
        @staticmethod
        def backward(ctx, grad):
            return grad.half() @ ctx.saved_tensors[1].T, None

    with pytest.raises(AutogradError, match="AGL311"), autograd_lint.debug():
        torch.set_autocast_enabled("mps", True)
        try:
            output = Mixed.apply(leaf(2, 3), torch.ones(3, 3))
        finally:
            torch.set_autocast_enabled("mps", False)
        output.sum().backward()
