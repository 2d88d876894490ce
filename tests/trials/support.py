"""Small Functions made from two lambdas, and what `--verify` says of one call of them."""

import ctypes
import warnings
from contextlib import suppress

import torch
from torch.autograd import Function

import autograd_lint
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.api.report import conclude
from autograd_lint.trials.checks import TRIALS
from autograd_lint.trials.isolation.isolator import Isolator
from autograd_lint.trials.outcomes import CallReport, run_trials
from autograd_lint.trials.replaying.replayer import Replayer


def function(forward, backward, **members):
    """backward is given the gradients, and then the arguments."""

    class Op(Function):
        @staticmethod
        def forward(ctx, x, y=None, z=None):
            ctx.arguments = (x, y, z)[: len(ctx.needs_input_grad)]
            return forward(*ctx.arguments)

        @staticmethod
        def backward(ctx, *grads):
            return backward(*grads, *ctx.arguments)

    for name, member in members.items():
        setattr(Op, name, staticmethod(member))
    return Op


def watched(program):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", autograd_lint.AutogradWarning)
        with autograd_lint.debug(verify=True) as watch:
            program()
    assert not watch.faults, watch.faults
    return watch


def verdict(forward, backward, *arguments):
    """Of a program that runs only forward, so that all that is found is the trials' doing."""

    def program():
        with suppress(ZeroDivisionError):
            function(forward, backward).apply(*arguments)

    (line,) = watched(program).verdicts()
    return line.removeprefix("Op: ")


def complaint(fn, *inputs, **options):
    """What `verify` raises. Empty if it passes."""
    try:
        assert autograd_lint.verify(fn, inputs, **options) is True
    except autograd_lint.AutogradError as error:
        return str(error)
    return ""


def tried(fn, *inputs, trials=TRIALS, **options):
    """Run the trials in this process, which is quick, and return the text that `verify` would raise."""
    given, outcomes = GivenCall.of("verify", fn, inputs).traced(), {}
    case, isolator = given.case(**options), Isolator()
    with isolator.entered(case.ambient.devices):
        run_trials(Replayer(case, isolator), trials, set(), outcomes.__setitem__)
    report = CallReport.of(outcomes)
    try:
        conclude(given, report.faults, report.gaps)
    except autograd_lint.AutogradError as error:
        return str(error)
    return ""


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def trained(tensor):
    return tensor.clone().requires_grad_()


def memory(tensor):
    """What a kernel sees through a pointer."""
    return tensor.as_strided((tensor.numel(),), (1,)).view(tensor.shape)


def store(target, values):
    """Write as a raw kernel does, behind torch's back. Gives the target."""
    values = values.to(target.dtype).contiguous()
    if target.is_contiguous():
        ctypes.memmove(target.data_ptr(), values.data_ptr(), values.numel() * values.element_size())
    else:
        target.data.copy_(values)
    return target
