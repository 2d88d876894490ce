"""The trials on an accelerator, where they must stay inside the kernel's domain."""

import os

import pytest
import torch
from trials.support import complaint, function, memory, randn, trained, verdict, watched

from autograd_lint.trials.data.strides import EXPANDED, REARRANGED, laid_out, span
from autograd_lint.trials.recording import sampling


def inputs(device):
    return trained(randn(4, 3).to(device)), trained(randn(3, seed=1).to(device))


def product(factor=1):
    return lambda x, y: x.sin() * y, lambda g, x, y: (factor * g * x.cos() * y, (g * x.sin()).sum(0))


def test_a_correct_function_is_verified(device):
    op = function(*product())
    (found,) = watched(lambda: op.apply(*inputs(device)).square().sum().backward()).verdicts()
    assert found.startswith("Op: verified")
    assert complaint(op, *inputs(device)) == ""


def test_faults_are_found(device):
    assert "it is 2 times the true gradient" in verdict(*product(2), *inputs(device))
    assert "non-contiguous incoming" in verdict(torch.neg, lambda g, x: -memory(g), inputs(device)[0])


def test_a_device_without_float64(sim, monkeypatch):
    sim.counter("no_double").value = 1
    monkeypatch.setenv("SIM_NO_DOUBLE", "1")
    assert verdict(*product(), *inputs("sim")).startswith("verified")
    assert verdict(*product(2), *inputs("sim")).startswith("wrong")


@pytest.mark.parametrize(
    "backward", [lambda g, x: g / x, lambda g, x: 2 * g / x, lambda g, x: g * x, lambda g, x: g * 0]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_no_step_leaves_the_range_of_an_input(sim, backward, dtype):
    x, index = trained((randn(5, 4).abs() + 0.01).to("sim", dtype)), torch.tensor([3, 0, 2]).to("sim")
    low, high = float(x.detach().min()), float(x.detach().max())

    def forward(x, y):
        if not low <= float(x.min()) <= float(x.max()) <= high or y.tolist() != [3, 0, 2]:
            os.abort()
        return x.log()

    found = verdict(forward, lambda g, x, y: (backward(g, x), None), x, index)
    assert "crashed" not in found
    assert not found.startswith("not checked")


def test_a_scalar_has_room_for_a_step(sim):
    x, scale = inputs("sim")[0], trained(torch.tensor(2.0).to("sim"))
    found = verdict(torch.mul, lambda g, x, y: (g * y, (g * x).sum()), x, scale)
    assert found.startswith("verified")


def test_running_out_of_memory_is_not_checked_and_the_others_go_on(sim):
    small, large = inputs("sim")[0], trained(randn(256, 256).to("sim"))

    program_id = os.getpid()

    def run_out(x):
        raise torch.cuda.OutOfMemoryError("out of memory")

    class Large(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: -x if os.getpid() == program_id else run_out(x))
        backward = staticmethod(lambda ctx, grad: -grad)

    def program():
        Large.apply(large)
        function(torch.neg, lambda g, x: -g).apply(small)

    first, second = watched(program).verdicts()
    assert first == "Large: not checked: a replay ran out of memory"
    assert second.startswith("Op: verified")


def test_calls_that_are_not_recorded_read_nothing(sim, monkeypatch):
    monkeypatch.setattr(sampling, "REPEATS", 0)
    op, (x, y) = function(*product()), inputs("sim")

    def program():
        for _ in range(4):
            op.apply(x, y).sum().backward()
        memory_before, reads = sim.counter("bytes").value, sim.counter("reads").value
        for _ in range(8):
            op.apply(x, y).sum().backward()
        assert sim.counter("reads").value == reads
        # Each call leaves three sums, to be read later.
        assert sim.counter("bytes").value - memory_before <= 8 * 4 * 4

    watched(program)


@pytest.mark.parametrize("layout", [*REARRANGED, *EXPANDED], ids=lambda layout: layout.text)
def test_a_kernel_that_ignores_strides_reads_only_given_values(layout):
    values = torch.arange(1, 13).view(4, 3)
    strides = layout.strides(values.shape)
    copy = laid_out(values, strides)
    reach = max(values.numel(), span(values.shape, strides))
    assert set(copy.as_strided((reach,), (1,)).tolist()) <= set(range(1, 13))
    assert torch.equal(copy, values) == (0 not in strides)
