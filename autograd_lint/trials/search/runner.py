"""Running the derived calls of a search, and counting what they cost.

A search sees only what a runner returns, which is plain data. So it can be resumed from a list of those results.
"""

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.case import Case
from autograd_lint.trials.checks import Trial
from autograd_lint.trials.data.results import ResultKey, Results, has_nan, is_finite, norm
from autograd_lint.trials.data.values import is_ordinary, on_host, plain, same_values, signed_noise
from autograd_lint.trials.errors import OUT_OF_MEMORY, BackwardRaised, Inconclusive, Raised
from autograd_lint.trials.outcomes import CallReport, outcomes_of
from autograd_lint.trials.replaying.allocations import FillEmptyMode
from autograd_lint.trials.replaying.replayer import PLAIN, Replayer, Variation, gradients_of, outputs_of
from autograd_lint.trials.replaying.warmup import random_grad_outputs
from autograd_lint.trials.reporting.failures import refused_shapes
from autograd_lint.trials.search.variants import Variant, derived_case
from autograd_lint.trials.tracing.code_trace import CallCoverage, CodeTrace, ComparedValue
from autograd_lint.verdicts import Line

# Work is counted, not timed, so that a busy machine finds the same. A unit is about a millisecond of one core:
# a replay's own overhead, or this many operations of an interpreted kernel, lines of Python, or elements.
_KERNEL_STEPS, _STEPS, _ELEMENTS = 55, 60, 10_000
# A probe whose kernels run more operations than this is stopped.
_MOST_KERNEL_STEPS = 80_000


class Response(Enum):
    """How a function responds to a call."""

    ACCEPTED = auto()
    # forward raises in a statement of the author's, or else by accident or in a check of torch's.
    REFUSED = auto()
    FAILED = auto()
    # backward raises in a statement of the author's, or misses an attribute that the caller was to provide.
    UNSUPPORTED = auto()
    # backward uses a variable that this call has not set.
    UNBOUND = auto()
    BACKWARD_FAILED = auto()
    TOO_SLOW = auto()
    # It ended the worker.
    LOST = auto()


class Summary(NamedTuple):
    """Enough of a tensor to tell whether it has changed."""

    shape: tuple[int, ...]
    norm: float
    # On random directions. Along only one, different tensors are alike too often.
    projections: tuple[float, ...]

    def is_like(self, other: "Summary") -> bool:
        pairs = zip(self.projections, other.projections, strict=True)
        return self.shape == other.shape and all(abs(own - its) <= 2e-3 * self.norm for own, its in pairs)


class Probe(NamedTuple):
    """What one forward and backward of a call showed."""

    response: Response
    # The exception, or how the worker was lost.
    error: str = ""
    # The price of one replay of this call.
    cost: int = 1
    coverage: CallCoverage = CallCoverage()
    # Each step from one line to the next: the method, the file and the two lines.
    branches: frozenset[tuple[str, str, int, int]] = frozenset()
    # The statements that ran and that call `detach` or `no_grad`.
    detaching: frozenset[Line] = frozenset()
    # The comparisons that the code made, which suggest other values.
    hints: tuple[ComparedValue, ...] = ()
    shapes: tuple[tuple[int, ...], ...] = ()
    # Of the loops in forward.
    iterations: int = 0
    has_kernels: bool = False
    forward_has_kernels: bool = False
    # If torch refused a gradient for its shape, that shape.
    refused_shape: tuple[int, ...] | None = None
    # Whether no kernel of forward accessed memory out of bounds, and whether the outputs are free of NaN and Inf.
    is_in_bounds: bool = True
    is_finite: bool = True
    has_nan: bool = False
    has_finite_gradients: bool = True
    outputs: tuple[Summary, ...] = ()
    gradients: tuple[Summary, ...] = ()
    # The shapes of the tensors that forward saved.
    saved: tuple[tuple[int, ...], ...] = ()
    # The positions of the arguments that get a gradient that is not all zeros.
    inputs_with_gradient: frozenset[int] = frozenset()

    @property
    def is_accepted(self) -> bool:
        """Whether forward took the call."""
        return self.response not in (Response.REFUSED, Response.FAILED, Response.TOO_SLOW, Response.LOST)


# The name of an input, one of its dimensions, and the first or last index along that. With no dimension, it is the
# input's last element.
Edge = tuple[str, int | None, int]


class Runner(Protocol):
    """Runs variants of one call. Each method returns its result and its cost."""

    # Whether a call that breaks the function's contract can do no harm here.
    is_confined: bool

    def probe(self, variant: Variant) -> tuple[Probe, int]:
        """Run forward and backward once."""

    def judge(self, variant: Variant, trials: Sequence[Trial]) -> tuple[CallReport, int]:
        """Put the call through some trials. The cost is in replays."""

    def ignored_edges(self, variant: Variant, position: int | None) -> tuple[frozenset[Edge], int]:
        """Find the edges on which no output depends: of one argument, or else of all. The cost is in replays."""


class LocalRunner:
    """Runs the variants of a case in this process, under the isolator of a replayer."""

    def __init__(self, case: Case, parent: Replayer) -> None:
        self._case, self._parent = case, parent
        self.is_confined = parent.isolator.is_isolated or not case.on_accelerator

    def _replayer(self, variant: Variant) -> Replayer:
        return self._parent.for_case(derived_case(self._case, variant))

    def probe(self, variant: Variant) -> tuple[Probe, int]:
        replayer, trace = self._replayer(variant), CodeTrace(with_hints=True, most_steps=_MOST_KERNEL_STEPS)
        results: Results = {}
        saved: list[tuple[int, ...]] = []
        response, error, forward_steps = Response.ACCEPTED, "", 0
        try:
            with replayer.replay(FillEmptyMode(0).during, trace.during, thorough=True) as replay:
                forward = replay.forward(PLAIN)
                forward_steps = trace.kernel_steps
                grad_outputs = random_grad_outputs(forward, 0)
                results = {slot: one for slot, one in outputs_of(forward).items() if slot.number in grad_outputs}
                saved = _saved_shapes(forward.outputs)
                replayer.accumulates = self._parent.accumulates
                if not replayer.kernels.traces["forward"].invalid:
                    results |= gradients_of(replay.backward(forward, replay.prepare(forward, grad_outputs)))
        except Raised as failure:
            response, error = _response_to(failure), str(failure)
        except (Inconclusive, RuntimeError, *OUT_OF_MEMORY) as reason:
            response, error = Response.FAILED, str(reason)
        outputs = [one for slot, one in results.items() if slot.kind == "output"]
        served = [slot.number for slot, one in results.items() if slot.kind == "gradient" and one.any()]
        elements = sum(one.numel() for one in (*outputs, *(given.values for given in replayer.inputs)))
        cost = 1 + trace.kernel_steps // _KERNEL_STEPS + trace.steps // _STEPS + elements // _ELEMENTS
        probe = probe_of(trace, Response.TOO_SLOW if trace.is_cut_short else response)._replace(
            error=error,
            cost=cost,
            forward_has_kernels=forward_steps > 0,
            refused_shape=tuple(shapes[0]) if (shapes := refused_shapes(error)) else None,
            is_in_bounds=not replayer.kernels.traces["forward"].invalid,
            is_finite=all(map(is_finite, outputs)),
            has_finite_gradients=all(is_finite(one) for slot, one in results.items() if slot.kind == "gradient"),
            has_nan=any(map(has_nan, outputs)),
            outputs=tuple(map(_summary, outputs)),
            gradients=tuple(_summary(one) for slot, one in results.items() if slot.kind == "gradient"),
            saved=tuple(saved),
            inputs_with_gradient=frozenset(replayer.inputs[number].position for number in served),
        )
        # Tracing doubles the work.
        return probe, 2 * cost + 2

    def judge(self, variant: Variant, trials: Sequence[Trial]) -> tuple[CallReport, int]:
        replayer = self._replayer(variant)
        return CallReport.of(outcomes_of(replayer, trials)), replayer.count

    def ignored_edges(self, variant: Variant, position: int | None) -> tuple[frozenset[Edge], int]:
        replayer, filling, edges = self._replayer(variant), FillEmptyMode(0), set[Edge]()
        with suppress(Raised, Inconclusive):
            usual = replayer.result(PLAIN, None, filling.during)
            for index, given in enumerate(replayer.inputs):
                is_readable = is_inexact(given.original) and is_ordinary(given.original) and given.values.numel()
                if not is_readable or position not in (None, given.position):
                    continue
                ends = [(dim, end) for dim, size in enumerate(given.values.shape) if size > 1 for end in (0, -1)]
                for dim, end in [(None, -1), *ends]:
                    if not _is_read(replayer, usual, index, dim, end):
                        edges.add((given.name, dim, end))
        return frozenset(edges), replayer.count


def probe_of(trace: CodeTrace, response: Response) -> Probe:
    """Return a probe with what a trace has seen."""
    return Probe(
        response,
        coverage=trace.coverage,
        branches=frozenset(trace.branches),
        detaching=trace.detaching,
        hints=tuple(trace.hints),
        shapes=tuple(trace.shapes),
        iterations=trace.iterations,
        has_kernels=trace.kernel_steps > 0,
    )


def _is_read(replayer: Replayer, usual: Results, index: int, dim: int | None, end: int) -> bool:
    source = replayer.inputs[index].values
    # A maximum or a rectifier reads an element, and yet shows only a large change in one direction.
    for sign in (1, -1):
        values = source.clone(memory_format=torch.contiguous_format)
        edge = values.view(-1)[end:] if dim is None else values.select(dim, end)
        edge += sign * 2 * (1 + values.abs().max()) * signed_noise(edge.numel(), 0).abs().view(edge.shape).to(edge)
        try:
            found = replayer.result(Variation(values={index: values}), None, FillEmptyMode(0).during)
        except Raised:
            return True
        if found.keys() != usual.keys() or not all(_is_same(found, usual, slot) for slot in usual):
            return True
    return False


def _is_same(one: Results, other: Results, slot: ResultKey) -> bool:
    return one[slot].shape == other[slot].shape and same_values(one[slot], other[slot])


def _response_to(failure: Raised) -> Response:
    error, is_deliberate = failure.__cause__, failure.is_deliberate
    # Triton's interpreter raises an error of its own for whatever goes wrong in a kernel.
    while error is not None and type(error).__name__ == "InterpreterError":
        error = error.__cause__
        is_deliberate = isinstance(error, AssertionError)
    if not isinstance(failure, BackwardRaised):
        return Response.REFUSED if is_deliberate else Response.FAILED
    lacks_attribute = isinstance(error, AttributeError) and isinstance(error.obj, Tensor | torch.nn.Module)
    if is_deliberate or lacks_attribute or isinstance(error, ImportError | NotImplementedError):
        return Response.UNSUPPORTED
    return Response.UNBOUND if isinstance(error, NameError) else Response.BACKWARD_FAILED


def _summary(output: Tensor) -> Summary:
    flat = on_host(plain(output)).reshape(-1).real.double().nan_to_num(0, 0, 0)
    projections = tuple(float(flat @ signed_noise(len(flat), seed)) for seed in range(3))
    return Summary(tuple(output.shape), norm(flat), projections)


def _saved_shapes(outputs: Sequence[Tensor]) -> list[tuple[int, ...]]:
    """Return the shapes of what the nodes of these outputs hold, saved or as attributes."""
    held: list[object] = []
    for node in dict.fromkeys(output.grad_fn for output in outputs):
        with suppress(RuntimeError):  # A saved tensor has been changed, which backward will say.
            held += [*getattr(node, "saved_tensors", ()), *getattr(node, "__dict__", {}).values()]
    return [tuple(one.shape) for one in held if isinstance(one, Tensor) and not one.is_nested]
