"""The warm-up: the first replays of a case, which find out how it has to be replayed."""

import sys
from contextlib import suppress
from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.data.results import GradOutputs, Results, is_finite, numbers
from autograd_lint.trials.data.values import HUGE, is_ordinary, is_packed, plain, same_values, signed_noise
from autograd_lint.trials.errors import BackwardRaised, ForwardRaised, Inconclusive
from autograd_lint.trials.replaying.allocations import FillEmptyMode, PathAndLine
from autograd_lint.trials.replaying.graph import functions_in, nodes_behind
from autograd_lint.trials.replaying.replayer import PLAIN, Forward, Replay, Replayer, gradients_of, outputs_of


class WarmupResult(NamedTuple):
    """What the first replay of a case showed."""

    names: list[str]
    grad_outputs: GradOutputs
    # With zeros in all memory that is allocated unwritten. Without gradients, if backward raised.
    result: Results
    failure: BackwardRaised | None
    allocations: dict[PathAndLine, str]
    # The floating-point types that its operators produced.
    dtypes: set[torch.dtype]
    forward_draws: bool
    backward_draws: bool
    # Whether backward builds a graph of its own.
    recomputes: bool
    # Whether backward writes to an argument that needs no gradient.
    backward_writes: bool
    # The custom Functions in its graph.
    functions: list[type]


def warm_up(replayer: Replayer) -> WarmupResult:
    """Replay a case for the first time, and set the replayer up in whichever way lets its backward run."""
    try:
        found = _attempt(replayer)
    except ForwardRaised:
        if unwatched := _without_modes(replayer):
            return unwatched
        raise
    if found.failure is None:
        return found
    with suppress(Inconclusive):
        return _with_fewer_outputs(replayer, found) or _as_whole_pass(replayer) or _without_modes(replayer) or found
    return found


def _without_modes(replayer: Replayer) -> WarmupResult | None:
    """Try under no dispatch mode. `torch.cond` and its kin compile their operands, which a mode prevents."""
    # A group's handshakes are a mode, and without them its ranks could wait for ever.
    if "torch._dynamo" not in sys.modules or replayer.standing or not replayer.allows_modes:
        return None
    replayer.allows_modes = False
    with suppress(ForwardRaised):
        if (found := _attempt(replayer)).failure is None:
            return found
    replayer.allows_modes = True
    return None


def _with_fewer_outputs(replayer: Replayer, failed: WarmupResult) -> WarmupResult | None:
    """Try only the outputs that the real loss used, since backward may refuse a gradient for another."""
    real = replayer.case.recorded_results.grad_outputs if replayer.case.recorded_results else None
    if not real or not real.keys() < failed.grad_outputs.keys() or (found := _attempt(replayer, set(real))).failure:
        return None
    replayer.unused_outputs = failed.grad_outputs.keys() - found.grad_outputs.keys()
    return found


def _as_whole_pass(replayer: Replayer) -> WarmupResult | None:
    """Try a whole backward pass, as a reentrant checkpoint needs. It runs parameters' hooks, so it needs isolation."""
    if (replayer.isolator.used or replayer.borrowed) and not replayer.isolator.is_isolated:
        return None
    replayer.accumulates = True
    found = _attempt(replayer)
    replayer.accumulates = found.failure is None
    return found if replayer.accumulates else None


def _attempt(replayer: Replayer, only: set[int] | None = None) -> WarmupResult:
    while True:
        filling = FillEmptyMode(0)
        with replayer.replay(filling.during, thorough=True) as replay:
            forward = replay.forward(PLAIN)
            if replayer.borrow_used():
                continue
            result, failure = outputs_of(forward), None
            grad_outputs = {n: grad for n, grad in random_grad_outputs(forward, 0).items() if only is None or n in only}
            functions = functions_in(nodes_behind(forward.outputs))
            buffers = _buffers(replayer, forward)
            try:
                gradients = _gradients(replayer, replay, forward, grad_outputs)
                if gradients is None:
                    continue
                result |= gradients_of(gradients)
            except BackwardRaised as raised:
                failure = raised
            writes = not all(is_ordinary(buffer) and same_values(buffer, before) for buffer, before in buffers)
        replayer.operators = replay.operators
        draws = not forward.random.equals(replayer.case.ambient.random)
        return WarmupResult(
            forward.names,
            grad_outputs,
            result,
            failure,
            filling.lines,
            replay.dtypes,
            draws,
            replay.backward_drew,
            replay.backward_recorded,
            writes,
            functions,
        )


def _buffers(replayer: Replayer, forward: Forward) -> list[tuple[Tensor, Tensor]]:
    pairs = zip(replayer.inputs, forward.copies, strict=True)
    return [
        (copy.passed, copy.passed.clone()) for given, copy in pairs if not given.trains and is_ordinary(copy.passed)
    ]


def _gradients(
    replayer: Replayer, replay: Replay, forward: Forward, grad_outputs: GradOutputs
) -> dict[int, Tensor] | None:
    """Run backward. Return None if a gradient turns out to be left in an attribute, so that it must run again."""
    attributes = [
        (index, name, held, held.clone())
        for index in set(replayer.trainable) - replayer.sinks.keys()
        for name, held in vars(forward.copies[index].passed).items()
        if type(held) is Tensor and is_ordinary(held) and held.shape == replayer.inputs[index].original.shape
    ]
    gradients = replay.backward(forward, replay.prepare(forward, grad_outputs))
    known = len(replayer.sinks)
    for index, name, held, before in attributes:
        is_blank = index not in gradients or not plain(gradients[index]).any()
        if is_blank and is_inexact(held) and not same_values(held, before):
            replayer.sinks[index] = name
    # Parameters inside an argument get theirs from a backward pass within backward.
    replayer.trainable = sorted({*replayer.trainable, *gradients})
    return gradients if len(replayer.sinks) == known else None


def random_grad_outputs(forward: Forward, seed: int) -> dict[int, Tensor]:
    """Return a random gradient for each differentiable output, in its dtype. Elements that are masks get zero."""
    grad_outputs = {}
    for number, output in enumerate(forward.outputs):
        if output.requires_grad and output.numel():
            values = plain(output)
            flat = (torch.view_as_real(values.resolve_conj()) if values.is_complex() else values).reshape(-1)
            flat = numbers(flat) if is_packed(flat.dtype) else flat
            noise = signed_noise(len(flat), 64 * seed + number, flat)
            if not is_finite(flat) or float(flat.abs().max()) >= HUGE:
                noise = noise.where(flat.isfinite() & (flat.abs() <= min(HUGE, torch.finfo(flat.dtype).max)), 0)
            noise = torch.view_as_complex(noise.view(-1, 2)) if values.is_complex() else noise
            grad_outputs[number] = noise.view(values.shape).to(values.dtype)
    return grad_outputs
