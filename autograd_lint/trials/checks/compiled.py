"""Under `torch.compile` a Function must give what it gives eagerly, and an operator must pass torch's opcheck."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any
from unittest import mock

import torch

from autograd_lint.interpreter import is_installed
from autograd_lint.torch_compat.dispatch import compiling_allowed, operator_of
from autograd_lint.trials.errors import ForwardRaised, Inapplicable, Raised, headline
from autograd_lint.trials.faults import Fault, raising
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import Variation

# The tests of opcheck, and what to do about each. Its fourth repeats the trial with torch.compile.
_OPCHECKS = {
    "test_schema": "declare in `mutates_args` what the kernel writes, and return no input or view of one",
    "test_autograd_registration": "give the operator its backward with `register_autograd`",
    "test_faketensor": "give `register_fake` a function whose results have the real shapes, dtypes and strides",
    "test_aot_dispatch_dynamic": "make backward and the fake function from traceable operators, for any size",
}


def try_compile(baseline: Baseline) -> Fault | None:
    # The compiler would see CPU tensors, and so another program than the one that runs.
    if is_installed():
        raise Inapplicable
    if operator_of(baseline.case.function) is not None:
        raise Inapplicable  # opcheck does the same, and says more.

    def compiled(*arguments: Any, **keywords: Any) -> Any:
        def call(*given: Any) -> Any:
            return baseline.case.function(*given, **keywords)

        # dynamo keeps what it has decided on the code object, where it would reach the trials of other Functions.
        call.__code__ = call.__code__.replace()
        # This backend traces forward and backward as the default does, but needs no compiler for the kernels.
        return torch.compile(call, backend="aot_eager", dynamic=False)(*arguments)

    advice = (
        "give each operator a function with `register_fake`, and wrap whatever else cannot be traced in "
        "`torch.library.custom_op` or `torch.compiler.disable`"
    )
    try:
        with compiling_allowed(), _interpreter_untraced(), baseline.replayer.replay(under_modes=False) as replay:
            result = replay.result(Variation(function=compiled), baseline.grad_outputs)
    except Raised as failure:
        text = f"{failure.method} raises only under torch.compile: {headline(_first_cause(failure))}"
        return raising(Fault("AGL608", text, advice, failure.method), failure)
    if (slot := baseline.differing(result)) is None or baseline.warmup.forward_draws:
        return None
    return Fault(
        "AGL608", f"{baseline.name(slot)} changes under torch.compile", advice, slot.method, baseline.position(slot)
    )


def _first_cause(error: BaseException) -> BaseException:
    """Return the original error, which the compiler wraps several times."""
    while (earlier := error.__cause__ or error.__context__) is not None and str(earlier):
        error = earlier
    return error


def _interpreter_untraced() -> AbstractContextManager[object]:
    """Keep dynamo from tracing into Triton's interpreter, which stands in for a kernel."""
    if (interpreter := sys.modules.get("triton.runtime.interpreter")) is None:
        return nullcontext()
    kernel = interpreter.InterpretedFunction
    return mock.patch.object(kernel, "run", torch.compiler.disable(kernel.run))


def try_opcheck(baseline: Baseline) -> Fault | None:
    if (
        (operator := operator_of(baseline.case.function)) is None
        or not hasattr(torch.library, "opcheck")
        or is_installed()
    ):
        raise Inapplicable
    for test, advice in _OPCHECKS.items():
        if baseline.warmup.forward_draws and test == "test_aot_dispatch_dynamic":
            continue

        def check(*arguments: Any, **keywords: Any) -> None:
            torch.library.opcheck(operator, arguments, keywords, test_utils=test)  # noqa: B023

        try:
            with compiling_allowed(), baseline.replayer.replay(under_modes=False) as replay:
                replay.forward(Variation(function=check))
        except ForwardRaised as failure:
            said = headline(_first_cause(failure))
            return Fault("AGL608", f"it fails {test} of torch.library.opcheck: {said}", advice, "forward")
    return None
