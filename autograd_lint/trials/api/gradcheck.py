"""`gradcheck`."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.gradcheck import GradcheckError as TorchGradcheckError

from autograd_lint.errors import AutogradError
from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.api.given import Given
from autograd_lint.trials.bench import Bench, are_related
from autograd_lint.trials.checks import layout, state
from autograd_lint.trials.copies import Copy
from autograd_lint.trials.differences.causes import explain
from autograd_lint.trials.differences.comparison import Agreement, Comparison, compare, compare_nearby
from autograd_lint.trials.differences.slopes import Differences
from autograd_lint.trials.differences.vector_map import VectorMap
from autograd_lint.trials.errors import BackwardRaised, ForwardRaised, Inapplicable, Raised, Unchecked
from autograd_lint.trials.failures import backward_failure
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.isolation.enclosure import Enclosure
from autograd_lint.trials.replay import Replayer, Variation

# An input is checked element by element while that takes no more work than this, counted in elements copied.
_EXHAUSTIVE_WORK, _WORK_PER_TENSOR = 1_000_000, 2_000


class GradcheckError(AutogradError, TorchGradcheckError):
    """Also what torch's gradcheck raises, so that a test that expects its failure need not change."""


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
    given = Given.of("gradcheck", func if fn is None else fn, inputs)
    try:
        _check(given, {name: value for name, value in keywords.items() if value is not None})
    except GradcheckError:
        if raise_exception:
            raise
        return False
    return True


def _check(given: Given, keywords: dict[str, Any]) -> None:
    enclosure = Enclosure(may_communicate=True)
    try:
        with enclosure.entered(given.case().conditions.devices):
            bench = _bench(given, enclosure)
            try:
                fault = _by_torchs_rules(bench, keywords) if keywords else _by_our_rules(bench)
            except BackwardRaised as failure:
                fault = backward_failure(bench, failure)
    except Unchecked as reason:
        raise GradcheckError(f"{given.title} could not be checked: {reason}") from None
    except ForwardRaised as failure:
        cause = failure.__cause__ or failure
    else:
        if fault is None:
            return
        raise GradcheckError(f"{given.title}: {fault.text}\n  help: {fault.help}") from fault.error
    # Out here, so that the function's own exception passes unchanged.
    raise cause


def _bench(given: Given, enclosure: Enclosure) -> Bench:
    """The first call is in the original dtypes, so that a cache that it fills gets those."""
    with suppress(ForwardRaised):
        return Bench(Replayer(given.case(), enclosure))
    replayer = Replayer(given.case(), enclosure)
    replayer.allows_modes = False
    try:
        return Bench(replayer)
    except ForwardRaised:
        # It may have no kernel for those dtypes, or close over a float64 tensor.
        with suppress(ForwardRaised, Unchecked), replayer.replay() as replay:
            arguments = replay.arguments([copy.leaf for copy in replay.copies(Variation(precision=torch.float64))])
            return Bench(Replayer(given._replace(arguments=tuple(arguments)).case(), enclosure))
        raise


def _by_our_rules(bench: Bench) -> Fault | None:
    return _wrong_value(bench) or _wrong_in_use(bench)


def _wrong_value(bench: Bench) -> Fault | None:
    if bench.survey.failure:
        raise bench.survey.failure
    precise = bench.precise
    fault = _first_difference(bench, precise.dtype if precise else None)
    # A native backward that never asks for the dtype misreads the wider copies.
    if fault and precise and not are_related(precise.result, bench.plain, "gradient"):
        return _first_difference(bench, None)
    return fault


def _first_difference(bench: Bench, precision: torch.dtype | None) -> Fault | None:
    differences = Differences(VectorMap(bench.replayer, Variation(precision=precision)))
    unknown = None
    for comparison in _comparisons(differences):
        if comparison.wrong:
            cause = explain(comparison, compare_nearby(comparison))
            return Fault("AGL601", cause.text, cause.help)
        if comparison.outcome is Agreement.UNKNOWN:
            unknown = unknown or comparison
    if unknown:
        raise Unchecked(
            f"finite differences for `{unknown.name}` do not settle, as at a kink, a jump or the edge of the "
            "domain, or under heavy rounding; try other values"
        )
    if not differences.mapping.has_history:
        raise Unchecked("no output requires grad, or moves with the inputs")
    return None


def _comparisons(differences: Differences) -> Iterator[Comparison]:
    mapping = differences.mapping
    forms = [given.form for given in mapping.inputs] + [output.form for output in mapping.outputs]
    work = sum(_WORK_PER_TENSOR + form.size for form in forms)
    for index in mapping.trainable:
        if size := mapping.inputs[index].form.size:
            every_element = size * work * len(mapping.trainable) ** 0.5 <= _EXHAUSTIVE_WORK
            for part in range(len(mapping.parts)):
                yield compare(differences, index, part, every_element)


def _wrong_in_use(bench: Bench) -> Fault | None:
    """With an incoming gradient that is not contiguous, or in a second pass."""
    try:
        bench.require_repeatable()
    except Unchecked:  # A backward that does not repeat itself proves nothing by differing.
        return None
    with suppress(Inapplicable):
        if fault := layout.try_incoming(bench):
            return fault
    # Refusing a second pass is loud, and can be deliberate.
    with suppress(Raised):
        return state.second_backward(bench)
    return None


def _by_torchs_rules(bench: Bench, keywords: dict[str, Any]) -> Fault | None:
    """Steps and tolerances that the caller chose are torch's to apply. A failure is ours to explain, if we can."""
    checks_backward = keywords.get("check_backward_ad", True)
    if checks_backward and bench.survey.failure:
        raise bench.survey.failure
    try:
        _run_torchs_gradcheck(bench, keywords)
    except TorchGradcheckError as failure:
        with suppress(Unchecked):
            if checks_backward and (fault := _wrong_value(bench)):
                return fault
        return Fault("AGL601", f"torch's gradcheck fails with these keywords: {failure}", "see which check that names")
    return _wrong_in_use(bench) if checks_backward else None


def _run_torchs_gradcheck(bench: Bench, keywords: dict[str, Any]) -> None:
    variation = Variation(precision=bench.precise.dtype if bench.precise else None)
    with bench.replayer.replay(fenced=False) as replay:
        copies = replay.copies(variation)

        def flat(*leaves: Tensor) -> tuple[Tensor, ...]:
            swapped = {index: Copy(leaf, leaf) for index, leaf in zip(bench.trainable, leaves, strict=True)}
            forward = replay.forward(variation, [swapped.get(index, copy) for index, copy in enumerate(copies)])
            return tuple(filter(is_inexact, forward.outputs))

        passed = [copies[index].passed for index in bench.trainable]
        leaves = tuple(one if one.is_leaf else one.detach().requires_grad_() for one in passed)
        torch.autograd.gradcheck(flat, leaves, **keywords)
