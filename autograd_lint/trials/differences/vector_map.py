"""The function under check, as a map between flat float64 vectors on the CPU. A complex number takes two places."""

import copy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.case import Input
from autograd_lint.trials.data.devices import require_host_memory
from autograd_lint.trials.data.results import element
from autograd_lint.trials.data.values import HUGE, is_ordinary, plain, widened
from autograd_lint.trials.errors import Inconclusive
from autograd_lint.trials.replaying.perturbations import value_range
from autograd_lint.trials.replaying.replayer import Forward, Replayer, Variation

_MOST_SEPARATE_OUTPUTS = 16
# Finite differences hold about this many bytes for each element of the inputs and outputs.
_BYTES_AN_ELEMENT = 100


def vector(tensor: Tensor) -> Tensor:
    values = plain(tensor).cpu()
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    return values.to(torch.float64, copy=True).reshape(-1)


@dataclass(frozen=True)
class Form:
    """The shape and the dtype that turn a vector back into a tensor."""

    shape: torch.Size
    dtype: torch.dtype

    @property
    def size(self) -> int:
        return self.shape.numel() * (1 + self.dtype.is_complex)

    def view(self, flat: Tensor) -> Tensor:
        if self.dtype.is_complex:
            flat = torch.complex(flat[0::2], flat[1::2])
        return flat.reshape(self.shape)

    def element(self, name: str, place: int) -> str:
        return element(name, self.shape, place, is_complex=self.dtype.is_complex)


@dataclass(frozen=True)
class Variable:
    """A floating-point input."""

    given: Input
    form: Form
    # Among all the inputs of the case.
    number: int

    @property
    def name(self) -> str:
        return self.given.name


@dataclass(frozen=True)
class Output:
    """A floating-point output."""

    name: str
    form: Form
    # Among all the outputs of the case; and its places in the vector.
    number: int
    span: slice


class VectorMap:
    """The function at one point, with its inputs and outputs as vectors."""

    def __init__(self, replayer: Replayer, variation: Variation, *, confined: bool = False) -> None:
        """Run forward once. If `confined`, no value may leave the range that its input has."""
        self._replayer, self._variation, self.case = replayer, variation, replayer.case
        self.inputs = [
            Variable(given, Form(given.original.shape, widened(given.original.dtype, variation.precision)), number)
            for number, given in enumerate(replayer.inputs)
            if number in replayer.trainable or _may_vary(given)
        ]
        require_host_memory(_BYTES_AN_ELEMENT * sum(variable.form.size for variable in self.inputs))
        self.point = [vector(variable.given.values) for variable in self.inputs]
        self.trainable = [index for index, one in enumerate(self.inputs) if one.number in replayer.trainable]
        self.bounds = [value_range(at) if confined and len(at) else None for at in self.point]
        with replayer.replay() as replay:
            forward = replay.forward(variation)
            self.outputs = _find_outputs(forward)
            require_host_memory(_BYTES_AN_ELEMENT * self.outputs[-1].span.stop)
            self.has_history = forward.outputs[self.outputs[0].number].requires_grad
            self.base = self._vector_of(forward)
        # Outputs are checked one at a time, so that a large one cannot hide a small one.
        self.parts = [(output.name, output.span) for output in self.outputs]
        if len(self.parts) > _MOST_SEPARATE_OUTPUTS:
            self.parts = [("output", slice(0, len(self.base)))]

    def moved(self, point: list[Tensor]) -> "VectorMap":
        twin = copy.copy(self)
        twin.point = [self._confined(index, at) for index, at in enumerate(point)]
        values = {one.number: one.form.view(at) for one, at in zip(self.inputs, twin.point, strict=True)}
        twin._variation = replace(self._variation, values=values)
        twin.base = twin.values()
        return twin

    def with_streams(self, *, forward: int = 0, backward: int = 0) -> "VectorMap":
        """Return the same map under other random numbers. Its `base` stays that of the first ones."""
        twin = copy.copy(self)
        twin._variation = replace(self._variation, forward_stream=forward, backward_stream=backward)
        return twin

    def all_trainable(self) -> "VectorMap":
        """Return the map with every floating-point input requiring grad, which shows a gradient in the wrong slot."""
        twin = copy.copy(self)
        twin.trainable = list(range(len(self.inputs)))
        twin._variation = replace(self._variation, trains={one.number: True for one in self.inputs})
        return twin

    def values(self, index: int | None = None, shift: Tensor | None = None) -> Tensor:
        """Return the outputs, with one input shifted."""
        variation = self._variation
        if index is not None and shift is not None:
            shifted = self.inputs[index].form.view(self._confined(index, self.point[index] + shift))
            variation = replace(variation, values={**variation.values, self.inputs[index].number: shifted})
        with self._replayer.replay() as replay:
            return self._vector_of(replay.forward(variation))

    def gradients(self, grad_output: Tensor) -> list[Tensor | None]:
        """Return what backward gives each input."""
        grad_outputs = {output.number: output.form.view(grad_output[output.span]) for output in self.outputs}
        # An output that the real loss left out may refuse a gradient.
        grad_outputs = {
            number: grad for number, grad in grad_outputs.items() if number not in self._replayer.unused_outputs
        }
        with self._replayer.replay() as replay:
            forward = replay.forward(self._variation)
            found = replay.backward(forward, replay.prepare(forward, grad_outputs))
            return [vector(found[one.number]) if one.number in found else None for one in self.inputs]

    def _confined(self, index: int, at: Tensor) -> Tensor:
        bounds = self.bounds[index]
        return at if bounds is None else at.clamp(*bounds).where(self.point[index].abs() < HUGE, self.point[index])

    def _vector_of(self, forward: Forward) -> Tensor:
        for output in self.outputs:
            if output.number >= len(forward.outputs) or forward.outputs[output.number].shape != output.form.shape:
                raise Inconclusive(f"the shape of `{output.name}` changes when the inputs move a little")
        parts = [vector(forward.outputs[output.number]) for output in self.outputs]
        return parts[0] if len(parts) == 1 else torch.cat(parts)


def _may_vary(given: Input) -> bool:
    original = given.original
    is_argument = given.is_direct and not given.is_captured
    return is_argument and is_inexact(original) and original.dtype.itemsize > 1 and is_ordinary(original)


def _find_outputs(forward: Forward) -> list[Output]:
    inexact = [n for n, output in enumerate(forward.outputs) if is_inexact(output) and output.shape.numel()]
    if not inexact:
        raise Inconclusive("no output is or holds a floating-point tensor with elements")
    outputs, start = [], 0
    # As in torch's gradcheck, an output without history is taken as meant, unless none has any.
    for number in [n for n in inexact if forward.outputs[n].requires_grad] or inexact:
        form = Form(forward.outputs[number].shape, forward.outputs[number].dtype)
        outputs.append(Output(forward.names[number], form, number, slice(start, start + form.size)))
        start += form.size
    return outputs
