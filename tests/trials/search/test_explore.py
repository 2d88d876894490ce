"""What a program is told by `explore`, and what its verdicts say about the lines of backward."""

import inspect
import json
from pathlib import Path

import pytest
import torch
from torch.autograd import Function
from trials.support import randn, trained, watched

import autograd_lint
from autograd_lint.trials.reproduction import load_call
from autograd_lint.verdicts import Verdict, weakest


class Total(Function):
    @staticmethod
    def forward(ctx, x, reduction="sum"):
        ctx.shape, ctx.reduction = x.shape, reduction
        return x.mean() if reduction == "mean" else x.sum()

    @staticmethod
    def backward(ctx, dy):
        if ctx.reduction == "mean":
            dy = dy / ctx.shape[0]
        return dy.expand(ctx.shape), None


BRANCH = inspect.getsourcelines(Total.backward)[1] + 3


def verdict_of(watch):
    (function,) = watch.functions.values()
    return function.verdict


def test_verify_names_the_branch_that_no_call_took():
    verdict = verdict_of(watched(lambda: Total.apply(trained(randn(3, 2))).backward()))
    assert str(verdict).endswith(f"; 66% of backward's lines checked, not test_explore.py:{BRANCH}")
    assert verdict.unchecked_lines == ((__file__, BRANCH),)
    assert Verdict.from_json(json.loads(json.dumps(verdict.as_json()))) == verdict
    other = verdict_of(watched(lambda: Total.apply(trained(randn(3)), "mean").backward()))
    assert weakest([verdict, other]).coverage == "100% of backward's lines checked"


def test_a_finding_says_that_the_call_was_derived_and_its_script_shows_it():
    with pytest.warns(autograd_lint.AutogradWarning), autograd_lint.debug(explore=True) as watch:
        Total.apply(trained(randn(3, 2))).backward()
    (finding,) = watch.findings
    assert finding.message.endswith(
        "(in a call with reduction='mean', which the program did not make: x=float32[1, 2], reduction='mean')"
    )
    with load_call(Path(finding.reproduce).with_suffix(".record")) as call:
        assert (call.arguments[0].shape, call.arguments[1]) == (torch.Size([1, 2]), "mean")
        with pytest.raises(autograd_lint.AutogradError, match="AGL601"):
            call.check("derivative")
