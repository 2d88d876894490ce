"""`run --write-tests`. The guide's test runs a written file with the real `verify`."""

import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from runtime.support import python

import autograd_lint
from autograd_lint.cli import main
from autograd_lint.testwriter.expressions import expression

PROGRAM = """\
import torch
from torch.autograd import Function

GAIN = torch.tensor(2.0)

class Pick(Function):
    @staticmethod
    def forward(ctx, shares, labels, rows):
        assert rows == len(shares) and torch.allclose(shares.sum(1), torch.ones(rows))
        ctx.save_for_backward(shares, labels)
        return GAIN * shares.gather(1, labels[:, None])
    @staticmethod
    def backward(ctx, grad):
        shares, labels = ctx.saved_tensors
        return torch.zeros_like(shares).scatter(1, labels[:, None], GAIN * grad), None, None

class Linear(Function):
    @staticmethod
    def forward(ctx, x, weight, mode, bias=None):
        batch, length, width = x.shape
        if mode not in ("it's \\"dense\\"", "sparse"):
            raise ValueError(mode)
        ctx.save_for_backward(x, weight, bias)
        return x @ weight.T + bias
    @staticmethod
    def backward(ctx, grad):
        x, weight, bias = ctx.saved_tensors
        return grad @ weight, torch.einsum("blo,bli->oi", grad, x), None, grad.sum_to_size(bias.shape)

class Picky(Function):
    @staticmethod
    def forward(ctx, x):
        open("left_behind", "w").close() if x.dim() == 3 else None
        raise ValueError('no \\"\\"\\" call\\\\\\x1b')
    @staticmethod
    def backward(ctx, grad):
        return grad

def quantizer(bits):
    class Round(Function):
        @staticmethod
        def forward(ctx, verify):
            return (verify * 2**bits).round()
        @staticmethod
        def backward(ctx, grad):
            return grad
    return Round.apply

@torch.library.custom_op("written::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return 2 * x

double.register_autograd(lambda ctx, grad: 2 * grad)

with open("runs", "a") as log:
    log.write("x")
shares = torch.randn(300, 1000, requires_grad=True).softmax(1)
Pick.apply(shares, torch.randint(1000, (300,)), 300).sum().backward()
"""


@pytest.mark.skipif(not hasattr(torch.library, "custom_op"), reason="needs torch 2.4")
def test_a_script_gets_a_call_that_runs_for_each_function_and_is_not_run_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").write_text(PROGRAM)
    result = python("-m", "autograd_lint", "run", "--write-tests", "tests/test_ops.py", "train.py", cwd=tmp_path)
    assert result.stderr.endswith("Wrote 5 tests (1 skipped, each with its reason). Next: pytest tests/test_ops.py\n")
    calls = {}

    def verify(function, inputs, explore):
        apply = getattr(function, "apply", function)
        apply(*inputs).sum().backward()
        calls[getattr(function, "__name__", "")] = inputs

    monkeypatch.setattr(autograd_lint, "verify", verify)
    monkeypatch.setattr(sys, "path", list(sys.path))
    tests = runpy.run_path("tests/test_ops.py")
    for name in ("test_pick", "test_linear", "test_round", "test_double"):
        tests[name]()
    with pytest.raises(pytest.skip.Exception, match=re.escape('raised ValueError: no """ call\\\x1b')):
        tests["test_picky"]()
    shares, labels, rows = calls["Pick"]
    assert (shares.shape, labels.shape, rows) == ((3, 4), (3,), 3)
    assert [one.requires_grad for one in calls["Linear"] if torch.is_tensor(one)] == [True] * 3
    # Round is a surrogate, and Pick refuses the steps of finite differences.
    assert Path("tests/test_ops.py").read_text().count("with until_it_can_be_checked():") == 2
    assert (Path("runs").read_text(), Path("left_behind").exists()) == ("x", False)


def test_a_file_is_never_overwritten(tmp_path, capsys):
    (path := tmp_path / "test_ops.py").write_text("")
    with pytest.raises(SystemExit, match="2"):
        main(["run", "--write-tests", str(path), "-m", "json"])
    assert "exists, and will not be overwritten" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("make", "holds"),
    [
        (lambda x: x.exp() + 1, lambda y: y > 0),
        (lambda x: (x > 0).float(), lambda y: y * (1 - y) == 0),
        (lambda x: x.log_softmax(-1), lambda y: (y.exp().sum(-1) - 1).abs() < 1e-4),
        (lambda x: x @ x.T, lambda y: torch.linalg.eigvalsh(y) > 0),
        (lambda x: x.tanh(), lambda y: y.abs() <= 1),
        (lambda x: x[0].argsort(), lambda y: y.sort().values == torch.arange(5)),
        (lambda x: x.argmax(1), lambda y: y < 5),
        (lambda x: x.half().requires_grad_(), lambda y: torch.tensor(y.requires_grad and y.dtype == torch.half)),
    ],
)
def test_a_small_tensor_keeps_the_properties_of_the_real_one(make, holds):
    torch.manual_seed(0)
    small = eval(expression(make(torch.randn(50, 50)), {50: 5}))
    assert set(small.shape) == {5}
    assert holds(small).all()
