"""`gradcheck`, which takes the place of torch's and names the cause of a wrong gradient."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError as TorchGradcheckError

from autograd_lint.errors import AutogradError
from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.text import inert
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.api.report import finding_of
from autograd_lint.trials.checks import layout, state
from autograd_lint.trials.data.values import is_ordinary
from autograd_lint.trials.differences.judge import judge
from autograd_lint.trials.errors import BackwardRaised, ForwardRaised, Inapplicable, Inconclusive, headline
from autograd_lint.trials.faults import Fault, raising
from autograd_lint.trials.isolation.isolator import Isolator
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.copies import Copy
from autograd_lint.trials.replaying.replayer import PLAIN, Replayer, Variation
from autograd_lint.trials.reporting.failures import backward_failure


class GradcheckError(AutogradError, TorchGradcheckError):
    """The error of `gradcheck`. It is also torch's GradcheckError, so a test that expects that need not change."""


def gradcheck(
    fn: Callable[..., Any] | None = None,
    inputs: Any = (),
    *,
    func: Callable[..., Any] | None = None,
    raise_exception: bool = True,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    nondet_tol: float | None = None,
    check_undefined_grad: bool | None = None,
    check_grad_dtypes: bool | None = None,
    check_batched_grad: bool | None = None,
    check_batched_forward_grad: bool | None = None,
    check_forward_ad: bool | None = None,
    check_backward_ad: bool | None = None,
    fast_mode: bool | None = None,
    masked: bool | None = None,
) -> bool:
    """Check the gradients of `fn(*inputs)` against finite differences.

    Every tensor that requires grad is checked, also inside containers, dataclasses, Modules and Tensor-likes.
    Returns True, or raises an AutogradError that names the input and the cause, or says why it could not be checked.
    The keywords are those of torch's gradcheck, with their meaning; `func` is its name for `fn`.
    """
    keywords = {
        "eps": eps,
        "atol": atol,
        "rtol": rtol,
        "nondet_tol": nondet_tol,
        "check_undefined_grad": check_undefined_grad,
        "check_grad_dtypes": check_grad_dtypes,
        "check_batched_grad": check_batched_grad,
        "check_batched_forward_grad": check_batched_forward_grad,
        "check_forward_ad": check_forward_ad,
        "check_backward_ad": check_backward_ad,
        "fast_mode": fast_mode,
        "masked": masked,
    }
    given = GivenCall.of("gradcheck", func if fn is None else fn, inputs)
    try:
        _check(given, {name: value for name, value in keywords.items() if value is not None})
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def _check(given: GivenCall, keywords: dict[str, Any]) -> None:
    isolator = Isolator(may_communicate=True)
    try:
        with isolator.entered(given.case().ambient.devices):
            baseline = _baseline(given, isolator)
            try:
                fault = _by_torchs_rules(baseline, keywords) if keywords else _by_our_rules(baseline)
            except BackwardRaised as failure:
                fault = backward_failure(baseline, failure)
    except Inconclusive as reason:
        raise GradcheckError(f"{given.title} could not be checked: {reason}") from None
    except ForwardRaised as failure:
        cause = failure.__cause__ or failure
    else:
        if fault is None:
            return
        lines = [line for one in fault.all for line in (f"{given.title}: {one.text}", f"  help: {one.help}")]
        error = GradcheckError("\n".join(inert(part) for line in lines for part in line.split("\n")))
        error.findings = [finding_of(given, one) for one in fault.all]
        raise error from fault.error
    # Out here, so that the function's own exception passes unchanged.
    raise cause


def _baseline(given: GivenCall, isolator: Isolator) -> Baseline:
    """Make the baseline. The first call is in the original dtypes, so that a cache that it fills gets those."""
    with suppress(ForwardRaised):
        return Baseline(Replayer(given.case(), isolator))
    replayer = Replayer(given.case(), isolator)
    replayer.allows_modes = False
    try:
        return Baseline(replayer)
    except ForwardRaised:
        # It may have no kernel for those dtypes, or close over a float64 tensor.
        with suppress(ForwardRaised, Inconclusive), replayer.replay() as replay:
            arguments = replay.arguments([_as_leaf(copy) for copy in replay.copies(Variation(precision=torch.float64))])
            return Baseline(Replayer(given._replace(arguments=tuple(arguments)).case(), isolator))
        raise


def _by_our_rules(baseline: Baseline) -> Fault | None:
    return _wrong_value(baseline) or _wrong_in_use(baseline) or _wrong_without_gradient(baseline)


def _wrong_value(baseline: Baseline) -> Fault | None:
    if baseline.warmup.failure:
        raise baseline.warmup.failure
    return judge(baseline, baseline.trainable, is_strict=True)


def _wrong_in_use(baseline: Baseline) -> Fault | None:
    """Try a grad_output that is not contiguous, and a second backward pass."""
    baseline.require_repeatable()
    with suppress(Inapplicable):
        if fault := layout.try_grad_outputs(baseline):
            return fault
    return state.second_backward(baseline)


class _GivesNone(torch.autograd.Function):
    """A consumer of an output whose backward hands no gradient on, as any later Function may."""

    @staticmethod
    def forward(ctx: Any, output: Tensor) -> Tensor:
        return output.new_zeros(())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        return None


def _wrong_without_gradient(baseline: Baseline) -> Fault | None:
    """Give backward None for each output's gradient, as happens after `set_materialize_grads(False)`."""
    for number in baseline.grad_outputs if baseline.warmup.functions else ():
        with baseline.replayer.replay() as replay:
            forward = replay.forward(PLAIN)
            if type(forward.outputs[number]) is not Tensor or not is_ordinary(forward.outputs[number]):
                continue
            forward.outputs[number] = ending = _GivesNone.apply(forward.outputs[number])
            try:
                replay.backward(
                    forward, replay.prepare(forward, {**baseline.grad_outputs, number: torch.ones_like(ending)})
                )
            except BackwardRaised as failure:
                text = (
                    f"backward raises when {baseline.grad_output_name(number)} is None: {headline(failure.__cause__)}"
                )
                return raising(Fault("AGL110", text, "treat None as zeros, or let torch materialize them"), failure)
    return None


def _by_torchs_rules(baseline: Baseline, keywords: dict[str, Any]) -> Fault | None:
    """Let torch's gradcheck apply the caller's steps and tolerances, and explain a failure if we can."""
    checks_backward = keywords.get("check_backward_ad", True)
    if checks_backward and baseline.warmup.failure:
        raise baseline.warmup.failure
    try:
        _run_torchs_gradcheck(baseline, keywords)
    except TorchGradcheckError as failure:
        with suppress(Inconclusive):
            if checks_backward and (fault := _wrong_value(baseline)):
                return fault
        return Fault("AGL601", f"torch's gradcheck fails with these keywords: {failure}", "see which check that names")
    # With `nondet_tol`, torch has judged how far two passes may differ.
    return _wrong_in_use(baseline) if checks_backward and baseline.repeated.differing is None else None


def _run_torchs_gradcheck(baseline: Baseline, keywords: dict[str, Any]) -> None:
    variation = Variation(precision=baseline.precise.dtype if baseline.precise else None)
    with baseline.replayer.replay(under_modes=False) as replay:
        copies = replay.copies(variation)

        def flat(*leaves: Tensor) -> tuple[Tensor, ...]:
            swapped = {index: Copy(leaf, leaf) for index, leaf in zip(baseline.trainable, leaves, strict=True)}
            forward = replay.forward(variation, [swapped.get(index, copy) for index, copy in enumerate(copies)])
            return tuple(filter(is_inexact, forward.outputs))

        leaves = tuple(_as_leaf(copies[index]) for index in baseline.trainable)
        torch.autograd.gradcheck(flat, leaves, **keywords)


def _as_leaf(copy: Copy) -> Tensor:
    return copy.passed if copy.passed.is_leaf else copy.passed.detach().requires_grad_()
