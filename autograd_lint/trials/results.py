"""What a replay gave, and how far two such results are apart."""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.values import HUGE, epsilon, same_values

_EXCERPT = 2048


class Slot(NamedTuple):
    kind: Literal["output", "gradient"]
    # Of the output, or of the input.
    number: int

    @property
    def method(self) -> Literal["forward", "backward"]:
        """The one that gives it."""
        return "forward" if self.kind == "output" else "backward"


# On the host. A gradient that is None is left out.
Result = dict[Slot, Tensor]
# The incoming gradient of each output that gets one, on the host.
Seeds = Mapping[int, Tensor]


class Gap(NamedTuple):
    largest: float
    mean: float


NO_GAP, ENDLESS = Gap(0.0, 0.0), Gap(math.inf, math.inf)


def numbers(tensor: Tensor) -> Tensor:
    """Flat and real, on the host, in a dtype that holds its values and their differences."""
    tensor = tensor.cpu()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.to(torch.complex128))
    is_narrow = tensor.is_floating_point() and tensor.dtype.itemsize < 4
    return tensor.reshape(-1).to(torch.float32 if is_narrow else torch.float64)


def excerpt(tensor: Tensor) -> Tensor:
    """A view, where it is contiguous, of elements from all over it."""
    # An odd step, lest all come from one column.
    return tensor.reshape(-1)[:: (tensor.numel() // _EXCERPT) | 1]


def pair(found: Result, expected: Result, slot: Slot) -> tuple[Tensor, Tensor]:
    """With zeros for a gradient that is None."""
    one, other = found.get(slot), expected.get(slot)
    return (
        torch.zeros_like(expected[slot]) if one is None else one,
        torch.zeros_like(found[slot]) if other is None else other,
    )


def tolerance(dtype: torch.dtype) -> float:
    """What another order of summation, or a matrix product in TF32, changes without any cancellation."""
    return max(2e-3, 2 * epsilon(dtype)) if epsilon(dtype) else 0.0


def gap(found: Tensor, expected: Tensor, share: float = 0.0) -> Gap:
    """How far elements differ, beyond this share of their own size and of a typical one's."""
    if found.shape != expected.shape:
        return ENDLESS
    if same_values(found, expected) or not expected.numel():
        return NO_GAP
    one, other = numbers(found), numbers(expected)
    usable = other.abs() < HUGE
    # A mask of -inf or finfo.min only has to stay one.
    if not torch.equal(usable, one.abs() < HUGE):
        return ENDLESS
    excess = (one - other).abs()
    if share:
        sizes = excerpt(other).abs()
        sizes = sizes[(sizes > 0) & (sizes < HUGE)]
        excess -= share * (other.abs() + (sizes.median() if len(sizes) else 0))
    excess = excess.where(usable, 0).clamp_(min=0)
    return Gap(float(excess.max()), float(excess.mean()))


def norm(tensor: Tensor, usable: Tensor | None = None) -> float:
    """Over the usable elements; by default, those that are finite and no mask."""
    flat = numbers(tensor)
    return float(flat.where(flat.abs() < HUGE if usable is None else usable, 0).double().norm())


def distance(found: Tensor, expected: Tensor) -> float:
    """The norm of their difference, over the elements that are finite in both."""
    if found.shape != expected.shape:
        return math.inf
    one, other = numbers(found), numbers(expected)
    return norm(one - other, (one.abs() < HUGE) & (other.abs() < HUGE))


def is_finite(tensor: Tensor) -> bool:
    return not is_inexact(tensor) or bool(numbers(tensor).isfinite().all())


def element(name: str, shape: torch.Size, place: int, *, is_complex: bool = False) -> str:
    """An expression for one of a tensor's `numbers`, such as `x[1, 2].imag`."""
    part = ""
    if is_complex:
        place, imaginary = divmod(place, 2)
        part = ".imag" if imaginary else ".real"
    indices: list[str] = []
    for extent in reversed(shape):
        place, index = divmod(place, extent)
        indices.insert(0, str(index))
    return f"{name}[{', '.join(indices)}]{part}" if indices else name + part
