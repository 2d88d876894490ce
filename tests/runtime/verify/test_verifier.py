"""`--verify` as its users meet it: through `debug()`, `run` and pytest."""

import ctypes
import json
import random
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch import distributed, nn
from torch.autograd import Function
from torch.utils.checkpoint import checkpoint

import autograd_lint

pytestmark = pytest.mark.filterwarnings("ignore::autograd_lint.AutogradWarning")


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()


def line_of(finding):
    return Path(finding.path).read_text(encoding="utf-8").splitlines()[finding.line - 1].strip()


class Scale(Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x * weight

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        grad_weight = (grad * x).mean(0)
        return grad * weight, grad_weight


class Double(Function):
    @staticmethod
    def forward(x):
        return 2 * x

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, upstream):
        flat = upstream.view(-1)
        return 2 * flat.view(upstream.shape)


class Surrogate(Function):
    @staticmethod
    def forward(ctx, x):
        return x.tanh()

    @staticmethod
    def backward(ctx, grad):
        return grad  # noqa: AGL601


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.exp_())
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


def test_a_wrong_gradient_is_reported_once_where_it_is_computed():
    with autograd_lint.debug(verify=True) as watch:
        for _ in range(3):
            Scale.apply(randn(4, 3), randn(3)).sum().backward()
    (found,) = watch.findings
    assert (found.code, found.severity, line_of(found)) == ("AGL601", "warning", "grad_weight = (grad * x).mean(0)")
    assert found.message.startswith("Scale.backward: the gradient for `weight` is off by a constant factor: it is 0.25")
    assert found.message.endswith("(in a call with x=float32[4, 3], weight=float32[3])")


def test_it_is_opt_in():
    with autograd_lint.debug() as watch:
        Scale.apply(randn(4, 3), randn(3)).sum().backward()
    assert watch.findings == watch.verdicts() == []


def test_a_stride_fault_is_found_before_the_run_meets_it():
    with pytest.warns(autograd_lint.AutogradWarning, match=r"`upstream = upstream.contiguous\(\)`"):  # noqa: SIM117
        with autograd_lint.debug(verify=True) as watch:
            Double.apply(randn(2, 3))
    (found,) = watch.findings
    assert (found.code, line_of(found)) == ("AGL407", "flat = upstream.view(-1)")
    assert found.message.startswith("Double.backward raises only for a non-contiguous incoming gradient")


def test_the_summary_has_a_verdict_for_each_function():
    with autograd_lint.debug(verify=True) as watch:
        Exp.apply(randn(3).clone())
        Surrogate.apply(randn(3))
        Scale.apply(torch.ones(4, 3), torch.ones(3))
        torch.func.grad(lambda x: Double.apply(x).sum())(torch.ones(1))
    verdicts = watch.verdicts()
    assert watch.findings == []
    assert [re.sub(r"\d+ trials", "N trials", verdict) for verdict in verdicts] == [
        "Exp: verified (1 distinct call, N trials); 100% of backward's lines checked",
        "Surrogate: partly checked: N trials passed; its finding AGL601 is silenced",
        "Scale: not checked: no call needed a gradient",
        "Double: verified (1 distinct call, N trials); 100% of backward's lines checked",
    ]


def test_uninformative_inputs_are_followed_by_another_try():
    with autograd_lint.debug(verify=True) as watch:
        Scale.apply(torch.zeros(4, 3, requires_grad=True), torch.zeros(3, requires_grad=True))
        assert watch.verdicts()[0].endswith("no result for the derivative, since its inputs are all zeros")
        Scale.apply(randn(4, 3), randn(3))
    assert [found.code for found in watch.findings] == ["AGL601"]


def test_a_nested_function_is_described_in_its_own_structures():
    @autograd_lint.nested
    class Pair(Function):
        @staticmethod
        def forward(ctx, terms):
            return {"total": terms[0] + terms[1], "twice": 2 * terms[1]}

        @staticmethod
        def backward(ctx, grads):
            return [grads["total"], grads["total"] - 2 * grads["twice"]]

    with autograd_lint.debug(verify=True) as watch:
        Pair.apply([randn(2, 3), randn(2, 3).square()])
    (found,) = watch.findings
    assert found.message.startswith(
        "Pair.backward: the gradient for `terms[1]` from `output['twice']` has the wrong sign"
    )


def test_a_call_that_records_only_inside_backward():
    x = randn(4, 3)
    with autograd_lint.debug(verify=True) as watch:
        checkpoint(lambda x: Exp.apply(x.clone()), x, use_reentrant=True).sum().backward()
    assert watch.verdicts()[0].startswith("Exp: verified")
    assert torch.equal(x.grad, x.exp())


def test_a_collective_is_not_replayed(tmp_path):
    class AllReduce(Function):
        @staticmethod
        def forward(ctx, x):
            return 2 * x

        @staticmethod
        def backward(ctx, grad):
            grad = grad.clone()
            distributed.all_reduce(grad)
            return grad

    distributed.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        with autograd_lint.debug(verify=True) as watch:
            AllReduce.apply(randn(3)).sum().backward()
    finally:
        distributed.destroy_process_group()
    assert watch.verdicts() == [
        "AllReduce: not checked: it communicates; call autograd_lint.verify(..., group=...) on every rank"
    ]


def train():
    """Functions with every kind of state that a replay must leave alone. Gives all that the run leaves behind."""
    torch.manual_seed(0)
    random.seed(0)
    private, total, log = torch.Generator().manual_seed(1), torch.zeros(()), []

    class Noisy(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.gain = random.random() + torch.rand(x.shape) + torch.rand(x.shape, generator=private)
            return x * ctx.gain

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.gain

    class Counted(Function):
        calls = 0

        @staticmethod
        def forward(ctx, x, mean):
            Counted.calls += 1
            log.append(Counted.calls)
            mean.lerp_(x.mean(0), 0.1)
            return x - x.mean(0)

        @staticmethod
        def backward(ctx, grad):
            return grad - grad.mean(0), None

    class Tally(Function):
        @staticmethod
        def forward(ctx, x):
            return x / 2

        @staticmethod
        def backward(ctx, grad):
            total.add_(grad.abs().sum())
            return grad / 2

    model = nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.Dropout(0.2), nn.Linear(6, 3))
    gain, mean = nn.Parameter(torch.ones(3)), torch.zeros(3)
    optimiser = torch.optim.Adam([*model.parameters(), gain], lr=0.05)
    for _ in range(5):
        hidden = checkpoint(Counted.apply, Noisy.apply(model(torch.randn(8, 5))), mean, use_reentrant=False)
        loss = Scale.apply(Exp.apply(Tally.apply(hidden)), gain).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        log.append(loss.item())
    tensors = [*model.state_dict().values(), gain, gain.grad, mean, total, torch.get_rng_state(), private.get_state()]
    return [tensor.tolist() for tensor in tensors], log, Counted.calls, random.getstate()


def test_a_training_run_keeps_its_bits():
    with autograd_lint.debug(verify=True) as watch:
        verified = train()
    assert verified == train()
    assert [re.split(r" \(|: (?=a replay|the )", verdict)[0] for verdict in watch.verdicts()] == [
        "Noisy: verified",
        "Counted: verified",
        "Tally: verified",
        "Exp: verified",
        "Scale: wrong",
    ]


PROGRAM = """\
import torch

class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return -2 * grad * ctx.saved_tensors[0]

def test_square():
    Square.apply(torch.tensor([1.0, 2.0], requires_grad=True)).sum().backward()

if __name__ == "__main__":
    test_square()
"""


def output_of(folder, *command):
    (folder / "test_square.py").write_text(PROGRAM, encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "-m", *command, "test_square.py"], cwd=folder, capture_output=True, text=True, check=True
    )
    return done.stdout + done.stderr


def test_run(tmp_path):
    output = output_of(tmp_path, "autograd_lint", "run", "--verify", "--report", "report.json")
    (found,) = json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))
    assert (found["code"], found["line"]) == ("AGL601", 11)
    assert "autograd_lint: Square: wrong: wrong values (AGL601); the derivative failed\n" in output


def test_pytest(tmp_path):
    output = output_of(tmp_path, "pytest", "--autograd-lint-verify")
    assert "AGL601 Square.backward" in output
    assert "  test: test_square.py::test_square\n" in output
    assert "\nSquare: wrong: wrong values (AGL601); the derivative failed\n" in output


def tagged_product(remembers):
    class Tagged(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight * gain(weight)

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            grad = grad * gain(weight) if remembers else grad
            return grad * weight, grad * x

    def gain(weight):
        return getattr(weight, "lr_scale", 1) * (0.5 if isinstance(weight, nn.Parameter) else 1)

    return Tagged


@pytest.mark.parametrize(("remembers", "expected"), [(True, "verified"), (False, "it is 10 times the true gradient")])
def test_copies_keep_their_attributes_and_stay_parameters(remembers, expected):
    weight = nn.Parameter(randn(1, 3)[0])
    weight.lr_scale = 0.2
    with autograd_lint.debug(verify=True) as watch:
        tagged_product(remembers).apply(randn(3), weight)
    assert expected in watch.verdicts()[0]


class Sharded(nn.Parameter):
    pass


@pytest.mark.parametrize(("factor", "expected"), [(1, "verified"), (2, "it is 2 times the true gradient")])
@pytest.mark.parametrize("kind", [nn.Parameter, Sharded])
def test_a_gradient_that_a_kernel_adds_to_an_attribute_is_judged_there(kind, factor, expected):
    class Fused(Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            for index, value in enumerate((factor * grad * x).tolist()):
                ctypes.c_float.from_address(weight.accumulated.data_ptr() + 4 * index).value += value
            return grad * weight, None

    x, weight = randn(3), kind(randn(1, 3)[0] + 1)
    weight.accumulated = torch.zeros(3)
    with autograd_lint.debug(verify=True) as watch:
        Fused.apply(x, weight).sum().backward()
    assert torch.equal(weight.accumulated, factor * x)
    assert expected in watch.verdicts()[0]


@pytest.mark.parametrize("tool", ["verify", "gradcheck"])
def test_a_cache_that_cannot_be_put_back_keeps_the_real_dtype(tool):
    cache = threading.local()

    class Ramp(Function):
        @staticmethod
        def forward(ctx, x):
            if not hasattr(cache, "ramp"):
                cache.ramp = torch.linspace(1, 2, len(x), dtype=x.dtype)
            return x * cache.ramp

        @staticmethod
        def backward(ctx, grad):
            return grad * cache.ramp

    if tool == "gradcheck":
        assert autograd_lint.gradcheck(Ramp.apply, randn(3))
    with autograd_lint.debug(verify=True) as watch:
        assert Ramp.apply(randn(3)).dtype == torch.float32
    assert watch.verdicts()[0].startswith("Ramp: verified")
