"""Running one candidate call in the worker, and measuring how far it gets."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import torch

from autograd_lint.tensors.predicates import is_inexact, is_tensor
from autograd_lint.tensors.structure import flatten
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.data.results import is_finite
from autograd_lint.trials.errors import headline
from autograd_lint.trials.replaying.smaller import LineTrace
from autograd_lint.trials.worker import watchdog

_SECONDS = 8


class Stage(IntEnum):
    """How far a call got, from worst to best."""

    FORWARD_RAISED = 0
    NOT_DIFFERENTIABLE = 1
    BACKWARD_RAISED = 2
    NOT_FINITE = 3
    # Its output is the same everywhere, or its gradients are zero.
    DULL = 4
    GOOD = 5


class Attempt(NamedTuple):
    """The arguments of a call as source, and what became of it."""

    arguments: tuple[str, ...]
    stage: Stage
    # How many lines ran: in forward itself, and in all the user's code. A helper that refuses may run many.
    lines: tuple[int, int]
    error: str = ""
    # The positions of the arguments that got a gradient.
    trained: tuple[int, ...] = ()


def evaluate(arguments: Sequence[str]) -> list[Any]:
    """Return the values that a test makes of these expressions."""
    torch.manual_seed(0)
    return [eval(compile(text, "<test>", "eval"), {"torch": torch}) for text in arguments]


def attempt_call(function: Callable[..., Any], arguments: Sequence[str], *, trains_all: bool) -> Attempt:
    """Run forward and backward. `trains_all` makes every floating-point tensor require grad."""
    trace, stage, trained = LineTrace(), Stage.FORWARD_RAISED, []
    forward = getattr(GivenCall(function, ()).written[0], "__name__", "")
    watchdog.allow(_SECONDS)
    try:
        values = evaluate(arguments)
        for value in values:
            if trains_all and is_tensor(value) and is_inexact(value):
                value.requires_grad_()
        leaves = {number: one for number, one in enumerate(values) if is_tensor(one) and one.requires_grad}
        with trace.during("forward"):
            # A leaf may not be changed in place.
            result = function(*(one.clone() if number in leaves else one for number, one in enumerate(values)))
        stage = Stage.NOT_DIFFERENTIABLE
        if outputs := [one for one in flatten(result)[0] if is_tensor(one) and one.requires_grad]:
            stage = Stage.BACKWARD_RAISED
            with trace.during("backward"):
                torch.autograd.backward(outputs, [torch.randn_like(output) for output in outputs])
            trained = [number for number, leaf in leaves.items() if leaf.grad is not None]
            stage = _quality([output.detach() for output in outputs], [leaves[number].grad for number in trained])
    except (Exception, SystemExit) as error:
        return Attempt(tuple(arguments), stage, _counted(trace, forward), headline(error))
    return Attempt(tuple(arguments), stage, _counted(trace, forward), trained=tuple(trained))


def _counted(trace: LineTrace, forward: str) -> tuple[int, int]:
    return sum(code.co_name == forward for code, _ in trace.lines), len(trace.lines)


def _quality(outputs: list[Any], gradients: list[Any]) -> Stage:
    if not all(map(is_finite, (*outputs, *gradients))):
        return Stage.NOT_FINITE
    varies = any(one.numel() == 1 or bool((one != one.reshape(-1)[:1]).any()) for one in outputs)
    return Stage.GOOD if varies and any(bool((gradient != 0).any()) for gradient in gradients) else Stage.DULL
