"""Run a case again, on fresh copies of its arguments, with one thing or another changed."""

import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autograd_lint.interpreter import why_not_interpretable
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import flatten
from autograd_lint.torch_compat.dispatch import compiling_allowed, eager_only
from autograd_lint.trials.case import Case
from autograd_lint.trials.data.devices import is_alive, synchronize
from autograd_lint.trials.data.holders import open_holder
from autograd_lint.trials.data.results import GradOutputs, ResultKey, Results
from autograd_lint.trials.data.strides import Strides, dense, laid_out
from autograd_lint.trials.data.values import copied, disguised, plain, widened
from autograd_lint.trials.errors import (
    BackwardRaised,
    ForwardRaised,
    Impossible,
    Inconclusive,
    Raised,
    is_out_of_memory,
)
from autograd_lint.trials.isolation.ambient_state import AmbientState, RandomState
from autograd_lint.trials.isolation.isolator import Isolator
from autograd_lint.trials.isolation.side_effects import COMMUNICATES, SideEffectMode
from autograd_lint.trials.replaying.copies import Copy, arranged, copy_of
from autograd_lint.trials.replaying.draws import switch_stream
from autograd_lint.trials.replaying.kernels import KernelWatch

# In a budget, a replay counts once more for each this many operators that it runs.
OPERATORS_IN_A_REPLAY = 200
# Entered around the user's code, and told whether that is "forward" or "backward".
ModeFactory = Callable[[str], AbstractContextManager[object]]


@dataclass(frozen=True)
class Variation:
    """How a replay differs from its case. Inputs and outputs go by their number."""

    values: Mapping[int, Tensor] = field(default_factory=dict)
    # Every coarser floating-point input is raised to this, and autocast is off.
    precision: torch.dtype | None = None
    strides: Mapping[int, Strides] = field(default_factory=dict)
    grad_output_strides: Mapping[int, Strides] = field(default_factory=dict)
    # Whether an input requires grad, where that is not as in the case.
    trains: Mapping[int, bool] = field(default_factory=dict)
    # Each copy is backed by this many times the memory that it needs.
    room: int = 1
    function: Callable[..., Any] | None = None
    # Each Python float among the arguments is multiplied by this.
    float_factor: float = 1.0
    # Whether backward starts from the random state that forward started from.
    repeats_draws: bool = False
    # Which other random numbers forward, or only backward, draws. 0 keeps those of the case.
    forward_stream: int = 0
    backward_stream: int = 0


PLAIN = Variation()


class Forward(NamedTuple):
    """The inputs and outputs of a forward that has run."""

    variation: Variation
    copies: list[Copy]
    # The tensors in its result, and an expression for each.
    outputs: list[Tensor]
    names: list[str]
    random: RandomState


class Replayer:
    """Runs the replays of one case, and remembers what the first ones showed about how it must be run."""

    def __init__(self, case: Case, isolator: Isolator, limit: int | None = None) -> None:
        self.case, self.isolator, self.inputs = case, isolator, case.inputs
        self.count = 0
        # How many operators of torch's a forward and backward run, once that is known.
        self.operators = 0
        # Told what each replay counts for.
        self.on_replay: Callable[[int], None] = lambda cost: None
        # The inputs whose gradient is looked at.
        self.trainable = [index for index, given in enumerate(self.inputs) if given.trains and given.is_direct]
        # Inputs that the function reaches by closure too. Their own data is swapped for the length of a replay.
        self.borrowed = {index: given.original for index, given in enumerate(self.inputs) if given.is_captured}
        # Inputs whose gradient backward adds to one of their attributes.
        self.sinks: dict[int, str] = {}
        # Inputs whose gradient backward put into `.grad` of a non-leaf copy, from where autograd does not pass it on.
        self.stranded: set[int] = set()
        # Whether backward insists on a whole pass, as a reentrant checkpoint does.
        self.accumulates = False
        # Outputs that are given no gradient, since backward refuses one.
        self.unused_outputs: set[int] = set()
        # Some operators of torch's cannot run under a dispatch mode.
        self.allows_modes = True
        # Entered in every replay from now on.
        self.standing: list[ModeFactory] = []
        # What the Triton kernels of all replays have done, unless a trial has watched them itself.
        self.kernels = KernelWatch()
        self._limit = limit

    def for_case(self, case: Case) -> "Replayer":
        """Return a replayer for another call of the same function, whose replays are reported as this one's are."""
        other = Replayer(case, self.isolator, self._limit)
        other.on_replay, other.allows_modes = self.on_replay, self.allows_modes
        return other

    @contextmanager
    def replay(self, *modes: ModeFactory, thorough: bool = False, under_modes: bool = True) -> Iterator["Replay"]:
        """Begin a replay, and undo its effects afterwards.

        A `thorough` one finds out all that it changes, which is slow. One that is not `under_modes` runs under no mode.
        """
        if self._limit is not None and self.count >= self._limit:
            raise Inconclusive(f"it takes more than {self._limit} replays")
        cost = 1 + self.operators // OPERATORS_IN_A_REPLAY
        self.count += 1
        self.on_replay(cost)
        under_modes &= self.allows_modes
        around = [*self.standing, *modes] if under_modes else []
        under_modes &= thorough
        lent = [(one, one.data, one.grad if one.is_leaf else None, one.requires_grad) for one in self.borrowed.values()]
        try:
            yield Replay(self, around, self.isolator.side_effect_mode() if under_modes else None)
        finally:
            for tensor, data, gradient, trains in lent:
                tensor.grad, tensor.data = None, data
                tensor.requires_grad_(trains).grad = gradient
            self.isolator.restore(thoroughly=thorough)

    def result(self, variation: Variation, grad_outputs: GradOutputs | None, *modes: ModeFactory) -> Results:
        """Run one forward, and one backward unless `grad_outputs` is None, and return copies of their results."""
        with self.replay(*modes) as replay:
            return replay.result(variation, grad_outputs)

    def borrow_used(self) -> bool:
        """Borrow each input that the function was seen to reach by closure too. Return whether any is new."""
        known = len(self.borrowed)
        for index, given in enumerate(self.inputs):
            real = self.isolator.used.get(id(given.original))
            if real is not None and given.is_direct and given.trains and real.is_leaf:  # noqa: SIM102
                if (real.shape, real.dtype) == (given.original.shape, given.original.dtype):
                    self.borrowed[index] = real
        return len(self.borrowed) > known


class Replay:
    """One replay, in which there may be several forwards and backwards."""

    def __init__(self, replayer: Replayer, modes: Sequence[ModeFactory], side_effects: SideEffectMode | None) -> None:
        self._replayer, self._case, self._modes = replayer, replayer.case, modes
        self._side_effects = side_effects
        # The floating-point types that operators have produced, if the replay is thorough.
        self.dtypes = side_effects.dtypes if side_effects else set()
        # Of the last backward, likewise: whether it drew random numbers, and ran operators with gradients on.
        self.backward_drew = self.backward_recorded = False

    @property
    def operators(self) -> int:
        return self._side_effects.operators if self._side_effects else 0

    def result(self, variation: Variation, grad_outputs: GradOutputs | None) -> Results:
        forward = self.forward(variation)
        outputs = outputs_of(forward)
        if grad_outputs is None:
            return outputs
        return outputs | gradients_of(self.backward(forward, self.prepare(forward, grad_outputs)))

    def copies(self, variation: Variation) -> list[Copy]:
        copies = []
        for index, given in enumerate(self._replayer.inputs):
            values, strides = variation.values.get(index), variation.strides.get(index)
            trains = variation.trains.get(index, given.trains)
            if (real := self._replayer.borrowed.get(index)) is None:
                dtype = widened(given.original.dtype, variation.precision)
                copies.append(copy_of(given, values, dtype, strides, trains=trains, room=variation.room))
                continue
            dtype = widened(given.values.dtype, variation.precision)
            if dtype != given.values.dtype and not self._may_convert(real):
                raise Inconclusive("an input that the function reaches by closure cannot be promoted")
            real.grad, real.data = None, arranged(given, values, dtype, strides, variation.room)
            if real.is_leaf:
                real.requires_grad_(trains)
            copies.append(Copy(real, real))
        self.own(tensor for copy in copies for tensor in copy.tensors)
        return copies

    def _may_convert(self, real: Tensor) -> bool:
        """Return whether a tensor's dtype may change. That replaces its AccumulateGrad node, where DDP has hooks."""
        is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        return real.is_leaf and (self._replayer.isolator.is_isolated or not is_distributed)

    def own(self, tensors: Iterable[Tensor]) -> None:
        """Let the user's code write to tensors that were made for it."""
        if self._side_effects is not None:
            self._side_effects.own(tensors)

    def arguments(self, passed: Sequence[Tensor]) -> list[Any]:
        """Return the case's arguments, with these tensors for its inputs."""
        standing_in = {id(given.original): twin for given, twin in zip(self._replayer.inputs, passed, strict=True)}
        return [shape.fill(standing_in.get(id(leaf), leaf) for leaf in leaves) for leaves, shape in self._case.parts]

    def forward(self, variation: Variation, copies: list[Copy] | None = None, *, reseed: bool = True) -> Forward:
        copies = self.copies(variation) if copies is None else copies
        arguments = self.arguments([copy.passed for copy in copies])
        arguments = [one * variation.float_factor if type(one) is float else one for one in arguments]
        ambient = self._case.ambient
        if reseed:
            ambient.random.restore()
        if variation.forward_stream:
            switch_stream(self._case.devices, variation.forward_stream)
        with self.users_code(ForwardRaised, ambient, autocast=variation.precision is None):
            returned = self._case.call(variation.function or self._case.function, arguments)
        leaves, structure = flatten(returned, open_holder)
        named = [pair for pair in zip(leaves, structure.paths("output"), strict=True) if is_tensor(pair[0])]
        outputs, names = [output for output, _ in named], [name for _, name in named]
        return Forward(variation, copies, outputs, names, RandomState(ambient.devices))

    def prepare(self, forward: Forward, grad_outputs: GradOutputs) -> dict[int, Tensor]:
        """Return fresh copies of these gradients, in the dtypes and layouts in which backward is to get them."""
        grads = {}
        for number, grad in grad_outputs.items():
            output = forward.outputs[number] if number < len(forward.outputs) else None
            if output is None or output.shape != grad.shape:
                raise Inconclusive("the shape of an output changes from one replay to the next")
            if output.requires_grad:
                strides = forward.variation.grad_output_strides.get(number, dense(grad.shape))
                values = laid_out(grad.to(dtype=output.dtype).to(output.device), strides, forward.variation.room)
                grads[number] = _gradient_for(output, values)
        self.own(grads.values())
        return grads

    def backward(self, forward: Forward, grads: dict[int, Tensor], *, keep: bool = False) -> dict[int, Tensor]:
        """Run backward, and return the very tensors that it gives the inputs."""
        replayer, recorded_results, copies = self._replayer, self._case.recorded_results, forward.copies
        wanted = [index for index, copy in enumerate(copies) if copy.leaf.requires_grad]
        if not grads or not wanted:
            return {}
        seen = recorded_results.backward_ambient if recorded_results else None
        random = seen.random if seen else forward.random
        if forward.variation.repeats_draws:
            random = self._case.ambient.random
        random.restore()
        if forward.variation.backward_stream:
            switch_stream(self._case.devices, forward.variation.backward_stream)
        sunk = {index: getattr(copies[index].passed, name).clone() for index, name in replayer.sinks.items()}
        outputs, grad_outputs = [forward.outputs[number] for number in grads], list(grads.values())
        found: Sequence[Tensor | None] = [None] * len(wanted)
        autocast = seen is not None and forward.variation.precision is None
        if self._side_effects is not None:
            self._side_effects.records_graph = False
        with self.users_code(BackwardRaised, seen or self._case.ambient, autocast=autocast):
            if replayer.accumulates:
                torch.autograd.backward(outputs, grad_outputs, retain_graph=keep)
            else:
                leaves = [copies[index].leaf for index in wanted]
                found = torch.autograd.grad(outputs, leaves, grad_outputs, retain_graph=keep, allow_unused=True)
        if self._side_effects is not None:
            self.backward_drew = not RandomState(random.devices).equals(random)
            self.backward_recorded = self._side_effects.records_graph
        gradients = {}
        for index, returned in zip(wanted, found, strict=True):
            filled, reached_leaf = _take_grad(copies[index])
            if index in sunk and forward.variation.function is None:
                gradients[index] = getattr(copies[index].passed, replayer.sinks[index]) - sunk[index]
            elif returned is not None:
                gradients[index] = returned
            # A backward may fill the `.grad` of a parameter itself, and return None for it.
            elif filled is not None and (replayer.accumulates or replayer.inputs[index].original.is_leaf):
                gradients[index] = filled
                if not reached_leaf:
                    replayer.stranded.add(index)
        return gradients

    @contextmanager
    def users_code(self, failure: type[Raised], ambient: AmbientState, *, autocast: bool) -> Iterator[None]:
        try:
            with ExitStack() as stack:
                stack.enter_context(ambient.imposed(autocast=autocast))
                stack.enter_context(self._replayer.kernels.during(failure.method))
                for make_mode in self._modes:
                    stack.enter_context(make_mode(failure.method))
                # The last mode is the first to see an operator.
                if self._side_effects is not None or self._modes:
                    stack.enter_context(eager_only())
                if not self._replayer.allows_modes and "torch._dynamo" in sys.modules:
                    stack.enter_context(compiling_allowed())
                if self._side_effects is not None:
                    stack.enter_context(self._side_effects)
                yield
            synchronize(self._case.devices)
        except Inconclusive:
            raise
        except (Exception, SystemExit) as error:
            if is_out_of_memory(error):
                raise
            if _came_from_distributed(error) and not self._replayer.isolator.may_communicate:
                self._replayer.isolator.refuse(COMMUNICATES)
            if reason := why_not_interpretable(error):
                raise Impossible(reason) from error
            raised = failure()
            raised.is_fatal = not is_alive(self._case.devices)
            raise raised from error
        finally:
            self._replayer.isolator.raise_refusal()


def outputs_of(forward: Forward) -> Results:
    return {ResultKey("output", number): copied(output) for number, output in enumerate(forward.outputs)}


def gradients_of(gradients: dict[int, Tensor]) -> Results:
    return {ResultKey("gradient", index): copied(gradient) for index, gradient in gradients.items()}


def _gradient_for(output: Tensor, values: Tensor) -> Tensor:
    if output.layout is not torch.strided:
        return disguised(values * (plain(output) != 0), output)
    try:
        return disguised(values, output)
    except Inconclusive:  # A plain gradient is legal for any subclass.
        return values


def _take_grad(copy: Copy) -> tuple[Tensor | None, bool]:
    """Clear `.grad` of a copy. Return what was there, and whether that was on its leaf."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of reading it from a non-leaf.
        on_leaf = copy.leaf.grad is not None
        filled = copy.leaf.grad if on_leaf else copy.passed.grad
    copy.leaf.grad = copy.passed.grad = None
    return filled, on_leaf


def _came_from_distributed(error: BaseException) -> bool:
    """Return whether torch.distributed raised it. By the time of a replay, the process group is often gone."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__name__") == "torch.distributed.distributed_c10d" for frame, _ in frames)
