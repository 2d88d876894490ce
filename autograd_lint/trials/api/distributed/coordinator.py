"""Present a function that communicates, on the first rank, as one Function of the inputs of all ranks.

The trials run on that Function as on any other. It sends each rank its share of a replay, and gathers the results.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from autograd_lint.torch_compat.dispatch import active_modes, outside_modes
from autograd_lint.trials.api.distributed.ranks import Abandoned, Ranks, StepResult
from autograd_lint.trials.data.results import distance, norm, tolerance
from autograd_lint.trials.data.strides import PADDING_FACTOR, Strides, unexpanded
from autograd_lint.trials.data.values import is_ordinary, on_host, own_values, same_values
from autograd_lint.trials.errors import Inconclusive
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.allocations import FillEmptyMode, PadAllocationsMode, PathAndLine
from autograd_lint.trials.replaying.replayer import Forward, Replay, Replayer, Variation

# A tensor that both sides have: the call, what it is there, and its number.
Key = tuple[int, str, int]
# A trial keeps no more calls alive than this.
_LIVE_CALLS = 2


class Request(NamedTuple):
    """One rank's share of a forward, or of a backward."""

    call: int
    # For forward, the inputs; for backward, the incoming gradients. Each with its strides.
    tensors: dict[int, tuple[Tensor, Strides]]
    poison: tuple[float, PathAndLine | None]
    # None in a backward.
    trains: dict[int, bool] | None = None
    uses_reference: bool = False


class Answer(NamedTuple):
    """What one rank sends back for a request."""

    results: dict[int, Tensor]
    differentiable: set[int]
    allocations: dict[PathAndLine, str]
    # Tensors of this call and the last whose bytes have changed since they were sent.
    overwritten: dict[Key, Tensor]


class RankReplayer:
    """Runs one rank's share of each replay. Every rank has one, the first too."""

    def __init__(self, ranks: Ranks, replayer: Replayer) -> None:
        self._ranks, self._replayer = ranks, replayer
        self._calls: dict[int, tuple[ExitStack, Replay, Forward]] = {}
        self._shared: dict[Key, tuple[Tensor, Tensor]] = {}
        self._filling = FillEmptyMode(0)

    def handle(self, request: Request) -> list[StepResult]:
        with outside_modes(), torch.enable_grad():
            return self._ranks.step(partial(self._answer, request))[0]

    def forget(self, before: float = float("inf")) -> None:
        for call in [call for call in self._calls if call < before]:
            self._calls.pop(call)[0].close()
        self._shared = {key: pair for key, pair in self._shared.items() if key[0] >= before}

    def _answer(self, request: Request) -> Answer:
        self._filling.value, self._filling.only_at = request.poison
        results = self._backward(request) if request.trains is None else self._forward(request, request.trains)
        overwritten = {}
        for key, (memory, sent) in self._shared.items():
            if is_ordinary(memory) and not same_values(memory.cpu(), sent):
                overwritten[key] = on_host(memory)
                self._shared[key] = memory, overwritten[key]
        self._share(request.call, "gradient" if request.trains is None else "output", results)
        differentiable = {number for number, result in results.items() if result.requires_grad}
        return Answer({n: on_host(one) for n, one in results.items()}, differentiable, self._filling.lines, overwritten)

    def _share(self, call: int, role: str, tensors: dict[int, Tensor]) -> None:
        for number, tensor in tensors.items():
            if is_ordinary(tensor):
                self._shared[call, role, number] = own_values(tensor), on_host(tensor)

    def _forward(self, request: Request, trains: dict[int, bool]) -> dict[int, Tensor]:
        self.forget(request.call + 1 - _LIVE_CALLS)
        inputs = self._replayer.inputs
        wider = [
            values.real.dtype for n, (values, _) in request.tensors.items() if values.dtype != inputs[n].values.dtype
        ]
        variation = Variation(
            values={number: values for number, (values, _) in request.tensors.items()},
            precision=next(iter(wider), None),
            strides={number: strides for number, (_, strides) in request.tensors.items()},
            trains=trains,
            room=PADDING_FACTOR,
            function=self._replayer.case.reference if request.uses_reference else None,
        )
        with ExitStack() as stack:
            around = (self._ranks.during, PadAllocationsMode(PADDING_FACTOR).during, self._filling.during)
            replay = stack.enter_context(self._replayer.replay(*around))
            copies = replay.copies(variation)
            self._share(request.call, "input", {number: copy.passed for number, copy in enumerate(copies)})
            histories = [copy.passed.grad_fn for copy in copies]
            forward = replay.forward(variation, copies)
            self._calls[request.call] = stack.pop_all(), replay, forward
        for number, (copy, history) in enumerate(zip(copies, histories, strict=True)):
            if copy.passed.grad_fn is not history:  # The edit is declared.
                self._shared.pop((request.call, "input", number), None)
        return dict(enumerate(forward.outputs))

    def _backward(self, request: Request) -> dict[int, Tensor]:
        _, replay, forward = self._calls[request.call]
        strides = {number: strides for number, (_, strides) in request.tensors.items()}
        forward = forward._replace(variation=replace(forward.variation, grad_output_strides=strides))
        grads = replay.prepare(forward, {number: values for number, (values, _) in request.tensors.items()})
        self._share(request.call, "incoming", grads)
        return replay.backward(forward, grads, keep=True)


class Placement(NamedTuple):
    """The ranks that hold one tensor of the combined Function, and its number there."""

    # One rank, or all if it is replicated.
    ranks: Sequence[int]
    number: int


class Coordinator:
    """Splits each replay of the combined Function among the ranks, and gathers their results.

    It lives on the first rank.
    """

    def __init__(
        self, ranks: Ranks, worker: RankReplayer, places: list[Placement], names: list[str], one_output: bool
    ) -> None:
        self._ranks, self._worker, self._places, self._names = ranks, worker, places, names
        self._one_output = one_output
        self._calls = 0
        self._mirrors: dict[tuple[int, Key], Tensor] = {}
        # Something that is said to be replicated is not the same on all ranks.
        self.disagreement: Fault | None = None

    def function(self, *, uses_reference: bool) -> Callable[..., Any]:
        def call(*tensors: Tensor) -> Any:
            outputs: list[Placement] = []
            results = _AllRanks.apply(self, uses_reference, outputs, *tensors)
            if self._one_output:
                return results[0] if len(results) == 1 else results
            by_rank = {
                f"rank {rank}": [one for one, place in zip(results, outputs, strict=True) if rank in place.ranks]
                for rank in range(self._ranks.size)
            }
            return {rank: own[0] if len(own) == 1 else own for rank, own in by_rank.items()}

        return call

    def forward(
        self, ctx: Any, uses_reference: bool, outputs: list[Placement], tensors: Sequence[Tensor]
    ) -> list[Tensor]:
        self._calls += 1
        ctx.call, ctx.outputs = self._calls, outputs
        self._mirrors = {key: one for key, one in self._mirrors.items() if key[1][0] > ctx.call - _LIVE_CALLS}
        requests = [
            request._replace(
                trains=self._shares(self._places, ctx.needs_input_grad[3:], rank), uses_reference=uses_reference
            )
            for rank, request in enumerate(self._requests(ctx.call, "input", self._places, tensors))
        ]
        answers = self._command(requests, "forward")
        everyone = range(self._ranks.size)
        for ranks in [everyone] if self._one_output else [[rank] for rank in everyone]:
            outputs += [Placement(ranks, number) for number in answers[ranks[0]].results]
        results = [self._gathered(answers, ctx.call, "output", place, "the output") for place in outputs]
        constant = [place.number not in answers[place.ranks[0]].differentiable for place in outputs]
        ctx.mark_non_differentiable(*(one for one, is_constant in zip(results, constant, strict=True) if is_constant))
        return [result for result in results if result is not None]

    def backward(self, ctx: Any, grads: Sequence[Tensor]) -> list[Tensor | None]:
        answers = self._command(self._requests(ctx.call, "incoming", ctx.outputs, grads), "backward")
        return [
            self._gathered(answers, ctx.call, "gradient", place, f"the gradient for `{name}`")
            for place, name in zip(self._places, self._names, strict=True)
        ]

    @staticmethod
    def _shares(places: Sequence[Placement], values: Sequence[Any], rank: int) -> dict[int, Any]:
        return {place.number: value for place, value in zip(places, values, strict=True) if rank in place.ranks}

    def _requests(self, call: int, role: str, places: Sequence[Placement], tensors: Sequence[Tensor]) -> list[Request]:
        fillings = [mode for mode in active_modes() if isinstance(mode, FillEmptyMode)]
        poison = (fillings[-1].value, fillings[-1].only_at) if fillings else (0.0, None)
        requests = []
        for rank in range(self._ranks.size):
            own = self._shares(places, tensors, rank)
            self._mirrors |= {(rank, (call, role, number)): own_values(tensor) for number, tensor in own.items()}
            requests.append(Request(call, {n: (on_host(tensor), tensor.stride()) for n, tensor in own.items()}, poison))
        return requests

    def _command(self, requests: list[Request], method: str) -> list[Answer]:
        self._ranks.exchange(requests)
        endings = self._worker.handle(requests[0])
        raise_first_error(endings)
        answers: list[Answer] = [ending.value for ending in endings]
        for rank, answer in enumerate(answers):
            for mode in active_modes():
                if isinstance(mode, FillEmptyMode):
                    mode.lines |= answer.allocations
            for key, values in answer.overwritten.items():
                if (mirror := self._mirrors.get((rank, key))) is not None and mirror.shape == values.shape:
                    with outside_modes():
                        unexpanded(mirror.data, mirror.stride()).copy_(unexpanded(values, mirror.stride()))
        return answers

    def _gathered(self, answers: list[Answer], call: int, role: str, place: Placement, described: str) -> Tensor | None:
        first, *others = (answers[rank].results.get(place.number) for rank in place.ranks)
        if first is not None:
            self._mirrors[place.ranks[0], (call, role, place.number)] = own_values(first)
        if self.disagreement is None and not all(_agree(first, other) for other in others):
            advice = "every rank needs the sum of all ranks' shares: all-reduce it in backward"
            if role == "output":
                advice = 'make forward give all ranks the same, or take "output" out of `replicated`'
            self.disagreement = Fault("AGL601", f"{described}, which is replicated, differs between the ranks", advice)
        return first


def _agree(first: Tensor | None, other: Tensor | None) -> bool:
    if first is None or other is None:
        return first is other
    return distance(first, other) <= 4 * tolerance(first.dtype) * norm(first)


class RankFailed(Exception):
    """The user's code raised on some rank."""


def raise_first_error(endings: Sequence[StepResult]) -> None:
    """Raise the error of a rank that failed by itself, or else that of one that only gave up waiting."""
    errors = [(rank, *ending.error) for rank, ending in enumerate(endings) if ending.error]
    for rank, kind, text in sorted(errors, key=lambda error: error[1] == Abandoned.__name__):
        if kind.endswith("Raised"):
            raise RankFailed(f"on rank {rank}, {text}")
        raise Inconclusive(text if kind == Abandoned.__name__ else f"on rank {rank}, {text}")


class _AllRanks(Function):
    @staticmethod
    def forward(
        ctx: Any, coordinator: Coordinator, uses_reference: bool, outputs: list[Placement], *tensors: Tensor
    ) -> Any:
        ctx.coordinator = coordinator
        return tuple(coordinator.forward(ctx, uses_reference, outputs, tensors))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, None, None, *ctx.coordinator.backward(ctx, grads)
