"""The baseline of a case: its unchanged replay, and a measure of what rounding alone can change."""

from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.data.devices import require_host_memory
from autograd_lint.trials.data.results import (
    ENDLESS,
    NO_DEVIATION,
    Deviation,
    GradOutputs,
    ResultKey,
    Results,
    deviation,
    distance,
    excerpt,
    norm,
    pair,
    tolerance,
)
from autograd_lint.trials.data.values import epsilon, is_ordinary, same_values, widened
from autograd_lint.trials.errors import Impossible, Inconclusive, Raised, is_out_of_memory
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.allocations import FillEmptyMode
from autograd_lint.trials.replaying.perturbations import perturbed, perturbed_inputs, shrunk_inputs
from autograd_lint.trials.replaying.replayer import PLAIN, ModeFactory, Replayer, Variation
from autograd_lint.trials.replaying.smaller import LARGE, LineTrace, smaller_cases
from autograd_lint.trials.replaying.warmup import warm_up

# A difference counts from this many times what perturbing the inputs by a few roundings does.
_MARGIN, _PERTURBATIONS, _ROUNDINGS = 4, 3, 2
# Results in two precisions that are further apart than this are not roundings of one another.
UNRELATED = 0.3
# The spacing of the numbers that tensor cores multiply when they are given float32.
TF32 = 2.0**-10
# The baseline and one replay hold about this many copies of a call's inputs and outputs.
_COPIES = 6


class Widened(NamedTuple):
    """The results of a call whose inputs were promoted to a wider dtype."""

    dtype: torch.dtype
    result: Results
    # The floating-point types that its operators produced.
    dtypes: set[torch.dtype]


class Repetition(NamedTuple):
    """What a second unchanged replay showed."""

    # The first result that is not as it was in the first replay.
    differing: ResultKey | None
    # The lines of Python that it ran. They are collected only for a large call and its smaller ones.
    lines: Collection[object]


class Baseline:
    """The unchanged replay of a case, and its noise floor. Every trial compares its own replays with this one."""

    def __init__(self, replayer: Replayer) -> None:
        self.replayer, self.case, self.inputs = replayer, replayer.case, replayer.inputs
        if not any(self.inputs[index].values.numel() for index in replayer.trainable):
            raise Inconclusive("no input is or holds a floating-point tensor, with elements, that requires grad")
        self._tensors = [given.values for given in self.inputs]
        self.require_memory(1)
        self.warmup = warm_up(replayer)
        self.grad_outputs, self.plain = self.warmup.grad_outputs, self.warmup.result
        self._tensors += [tensor for slot, tensor in self.plain.items() if slot.kind == "output"]
        # Both are of the last thorough replay, which was the warm-up's.
        self.changes_state = replayer.isolator.changes_state
        self.draws_privately = replayer.isolator.draws_privately
        if self.warmup.allocations:
            replayer.standing.append(FillEmptyMode(0).during)
        # The codes of the faults that have been found in this Function so far.
        self.found: set[str] = set()
        # The faults that have been found in this very call.
        self.faults: list[Fault] = []
        # The captured inputs that the reference does not use.
        self.unreferenced: list[int] = []
        # The inputs whose gradient is right only along steps that keep a property of theirs, such as symmetry.
        self.constrained: set[int] = set()
        self._noise: dict[int, tuple[GradOutputs, dict[ResultKey, Deviation]]] = {}

    @property
    def trainable(self) -> list[int]:
        return self.replayer.trainable

    @property
    def size(self) -> int:
        """The number of elements in the call's inputs and outputs."""
        return sum(tensor.numel() for tensor in self._tensors)

    @property
    def is_large(self) -> bool:
        # A call that stands for several ranks has the same sizes on all of them, which a slice would not keep.
        return self.size > LARGE and not self.case.ranks

    def require_memory(self, times: float) -> None:
        """Raise TooLarge unless the host has room for this many times an ordinary replay. A device raises by itself."""
        on_host = [tensor for tensor in self._tensors if tensor.device.type == "cpu"]
        require_host_memory(times * _COPIES * sum(tensor.numel() * tensor.dtype.itemsize for tensor in on_host))

    @cached_property
    def smaller(self) -> "Baseline | None":
        """The baseline of a smaller call that runs the same lines of Python, if this call is large and has one."""
        if not self.is_large or self.case.is_sliced or self.replayer.sinks:
            return None
        for case in smaller_cases(self.case):
            with suppress(Raised, Inconclusive):
                other = Baseline(self.replayer.for_case(case))
                if other.warmup.failure is None and other.plain.keys() == self.plain.keys():
                    other.require_repeatable()
                    if other.repeated.lines == self.repeated.lines:
                        other.found = self.found
                        return other
        return None

    def fault(self, code: str, slot: ResultKey, text: str, advice: str) -> Fault:
        """Return a fault in one result. `text` follows the result's name."""
        name = self.name(slot)
        return Fault(code, f"{name} {text}", advice, slot.method, self.position(slot), subject=name)

    def is_reported(self, slot: ResultKey, *codes: str) -> bool:
        """Return whether an earlier trial of this call has reported one of these rules for this result."""
        return any(fault.code in codes and fault.subject == self.name(slot) for fault in self.faults)

    def result(self, variation: Variation, *modes: ModeFactory, grad_outputs: GradOutputs | None = None) -> Results:
        return self.replayer.result(variation, self.grad_outputs if grad_outputs is None else grad_outputs, *modes)

    def name(self, slot: ResultKey) -> str:
        if slot.kind == "output":
            return f"`{self.warmup.names[slot.number]}`"
        return f"the gradient for `{self.inputs[slot.number].name}`"

    def grad_output_name(self, output: int) -> str:
        if name := self.case.grad_output_names.get(output):
            return f"the incoming gradient `{name}`"
        several = len(self.warmup.names) > 1
        return f"the incoming gradient of `{self.warmup.names[output]}`" if several else "the incoming gradient"

    def position(self, slot: ResultKey) -> int | None:
        return self.inputs[slot.number].position if slot.kind == "gradient" else None

    @cached_property
    def coarsest(self) -> torch.dtype:
        """The coarsest floating-point type that the call computes in, as far as can be seen."""
        dtypes = [tensor.dtype for tensor in self.plain.values() if is_inexact(tensor)]
        dtypes += self.warmup.dtypes
        return max((dtype for dtype in dtypes if dtype.itemsize > 1), key=epsilon, default=torch.float32)

    @cached_property
    def uses_tf32(self) -> bool:
        """Whether forward reads only the first 10 bits of the mantissa of a float32 input, as `tl.dot` does.

        No flag tells what a kernel does, so it is measured: the lower bits change nothing, and the higher ones do.
        """
        if epsilon(self.coarsest) != epsilon(torch.float32):
            return False
        outputs = [slot for slot in self.plain if slot.kind == "output" and slot.number in self.grad_outputs]

        def change(index: int, values: Tensor) -> float:
            found = self.replayer.result(Variation(values={index: values}), None)
            return sum(distance(*pair(found, self.plain, slot)) for slot in outputs)

        for index, given in enumerate(self.inputs):
            if given.original.dtype is torch.float32 and is_ordinary(given.original) and given.values.numel() > 1:
                bits = given.values.contiguous().view(torch.int32)
                usable = given.values.isfinite() & (given.values != 0)
                # Bit 12 stays, so that rounding to the nearest gives what it gave, as truncation does.
                low, high = ((bits ^ mask).view(torch.float32).where(usable, given.values) for mask in (0xFFF, 0x2000))
                with suppress(Raised, Inconclusive):
                    if change(index, low) < change(index, high) / 100:
                        return True
        return False

    @property
    def rounding(self) -> float:
        """The spacing of the coarsest numbers that the call computes with, relative to their size."""
        return TF32 if self.uses_tf32 else epsilon(self.coarsest)

    def differing(
        self,
        found: Results,
        expected: Results | None = None,
        grad_outputs: GradOutputs | None = None,
        ignored: Collection[ResultKey] = (),
    ) -> ResultKey | None:
        """Return the first result that differs by more than rounding explains, outputs before gradients."""
        expected = self.plain if expected is None else expected
        for slot in sorted({*found, *expected}, key=lambda slot: (slot.kind != "output", slot.number)):
            if slot in ignored:
                continue
            one, other = pair(found, expected, slot)
            apart = deviation(one, other, tolerance(self.coarsest) if is_inexact(other) else 0)
            if apart.largest:
                noise = self.noise(self.grad_outputs if grad_outputs is None else grad_outputs).get(slot, NO_DEVIATION)
                if apart.largest > _MARGIN * noise.largest or apart.mean > _MARGIN * noise.mean:
                    return slot
        return None

    def changed_by(self, change: Callable[[Variation], ResultKey | None]) -> ResultKey | None:
        """Return what `change` finds both at the inputs and nearby. At one point, a rounding can tip a comparison."""
        if (slot := change(PLAIN)) is None:
            return None
        with suppress(Raised):  # Then the nearby values are outside the function's domain.
            if change(self.shrunk) is None:
                return None
        return slot

    def unvaried(self, variation: Variation) -> Results:
        return self.plain if variation is PLAIN else self.result(variation)

    @cached_property
    def shrunk(self) -> Variation:
        return Variation(values=shrunk_inputs(self.inputs, self.trainable))

    def perturbed(self, base: Variation, grad_outputs: GradOutputs, share: float, number: int) -> Results:
        """Return the result with every trainable input and incoming gradient off by up to this share."""
        confined = self.case.on_accelerator
        values = perturbed_inputs(self.inputs, dict.fromkeys(self.trainable, share), number, confined=confined)
        moved = {output: perturbed(grad, share, number) for output, grad in grad_outputs.items()}
        try:
            return self.result(replace(base, values=values), grad_outputs=moved)
        except Raised:  # It may insist on a property of its inputs, such as symmetry.
            return self.result(base, grad_outputs=moved)

    def noise(self, grad_outputs: GradOutputs) -> dict[ResultKey, Deviation]:
        if id(grad_outputs) not in self._noise:
            usual = self.plain if grad_outputs is self.grad_outputs else self.result(PLAIN, grad_outputs=grad_outputs)
            share = _ROUNDINGS * max(epsilon(self.coarsest), epsilon(torch.float32))
            noise = dict.fromkeys(usual, NO_DEVIATION)
            for number in range(_PERTURBATIONS):
                other = self.perturbed(PLAIN, grad_outputs, share, number)
                for slot in usual:
                    noise[slot] = Deviation(*map(max, noise[slot], deviation(*pair(other, usual, slot))))
            self._noise[id(grad_outputs)] = grad_outputs, noise
        return self._noise[id(grad_outputs)][1]

    @cached_property
    def repeated(self) -> Repetition:
        """What a second unchanged replay showed."""
        trace = LineTrace()
        again = self.result(PLAIN, *([trace.during] if self.is_large or self.case.is_sliced else []))
        for slot in {**self.plain, **again}:
            one, other = pair(again, self.plain, slot)
            if is_inexact(other) and (apart := deviation(one, other)) != NO_DEVIATION:
                # Beside the other results, a gradient whose terms cancel is only rounding.
                largest = max(norm(tensor) for tensor in self.plain.values() if is_inexact(tensor))
                if apart == ENDLESS or distance(one, other) > 0.05 * norm(other) + tolerance(self.coarsest) * largest:
                    return Repetition(slot, trace.lines)
        return Repetition(None, trace.lines)

    def require_repeatable(self) -> None:
        """Raise Impossible if two replays differ by more than another order of summation explains."""
        if (slot := self.repeated.differing) is not None:
            raise Impossible(f"two replays from the same state give different values in {self.name(slot)}")

    @cached_property
    def reproduces(self) -> bool:
        """Whether the unchanged replay gives what the real call gave."""
        if (recorded_results := self.case.recorded_results) is None:
            return True
        real = {ResultKey("output", number): values for number, values in recorded_results.outputs.items()}
        grad_outputs, result = self.grad_outputs, self.plain
        if recorded_results.grad_outputs and recorded_results.gradients:
            real |= {ResultKey("gradient", n): values for n, values in recorded_results.gradients.items()}
            grad_outputs = recorded_results.grad_outputs
            result = self.result(PLAIN, grad_outputs=grad_outputs)
        ignored = {ResultKey("gradient", index) for index in self.replayer.sinks}
        return self.differing(_overlaid(result, real), result, grad_outputs, ignored) is None

    @cached_property
    def precise(self) -> Widened | None:
        """The results in the most precise dtype that the call accepts and does not misread. None if that is its own."""
        if self.is_large and epsilon(self.coarsest) > epsilon(torch.float32):
            # float32 is enough to judge half precision, and takes half the memory.
            single = self._widened(torch.float32)
            if single is not None and are_related(single.result, self.plain):
                return single
        double = self._widened(torch.float64)
        # Random numbers differ from one dtype to another.
        if double is not None and (self.warmup.forward_draws or are_related(double.result, self.plain)):
            return double
        single = self._widened(torch.float32)
        # Where two precisions agree, it is the call's own that is far off.
        if double is not None and single is not None and are_related(double.result, single.result):
            return double
        return single if single is not None and are_related(single.result, self.plain) else None

    def is_corroborated(self, slot: ResultKey) -> bool:
        """Return whether float32 agrees with float64 on a result, in a call that is in neither."""
        single, precise = self._widened(torch.float32), self.precise
        if single is None or precise is None or precise.dtype is not torch.float64:
            return False
        one, other = pair(single.result, precise.result, slot)
        return distance(one, other) <= 0.01 * norm(other)

    def _widened(self, precision: torch.dtype) -> Widened | None:
        dtypes = [given.original.dtype for given in self.inputs]
        if all(widened(dtype, precision) == dtype for dtype in dtypes) and not self.case.ambient.autocast:
            return None
        try:
            self.require_memory(precision.itemsize / self.coarsest.itemsize)
            with self.replayer.replay(thorough=True) as replay:
                result = replay.result(Variation(precision=precision), self.grad_outputs)
                return Widened(precision, result, replay.dtypes)
        except Raised as failure:
            if failure.is_fatal:
                raise
        except Inconclusive:  # Also when its kernel for this dtype would have to be compiled, and may not be.
            pass
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        return None


def are_related(one: Results, other: Results, kind: str = "output") -> bool:
    slots = [slot for slot in one.keys() & other.keys() if slot.kind == kind and is_inexact(other[slot])]
    return all(distance(one[slot], other[slot]) <= UNRELATED * norm(other[slot]) for slot in slots)


def _overlaid(result: Results, excerpts: dict[ResultKey, Tensor]) -> Results:
    """Return the result, with these elements in place of its own."""
    overlaid = dict(result)
    for slot, values in excerpts.items():
        if slot in result:
            if excerpt(result[slot]).shape == values.shape and same_values(excerpt(result[slot]), values):
                continue
            overlaid[slot] = result[slot].clone(memory_format=torch.contiguous_format)
            if excerpt(overlaid[slot]).shape == values.shape:
                excerpt(overlaid[slot]).copy_(values)
            else:
                overlaid[slot] = values
    return overlaid
