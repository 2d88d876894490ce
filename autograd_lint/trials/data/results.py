"""The results of a replay, and measures of how far two of them are apart."""

import math
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_inexact
from autograd_lint.trials.data.values import CHUNK, HUGE, as_bits, converted, epsilon, same_values

_EXCERPT = 2048


class ResultKey(NamedTuple):
    """One result of a call: an output, or the gradient for an input."""

    kind: Literal["output", "gradient"]
    # Of the output, or of the input.
    number: int

    @property
    def method(self) -> Literal["forward", "backward"]:
        """The method that computes this result."""
        return "forward" if self.kind == "output" else "backward"


# The tensors stay on their device. A gradient that is None is left out.
Results = dict[ResultKey, Tensor]
# The incoming gradient of each output that gets one.
GradOutputs = Mapping[int, Tensor]


class Deviation(NamedTuple):
    """How far two tensors differ: in their worst element, and on average."""

    largest: float
    mean: float


NO_DEVIATION, ENDLESS = Deviation(0.0, 0.0), Deviation(math.inf, math.inf)


def numbers(tensor: Tensor) -> Tensor:
    """Return the values flat and real, in a dtype that holds them and their differences."""
    if tensor.is_complex():
        tensor = torch.view_as_real(converted(tensor, torch.complex128).resolve_conj())
    if tensor.dtype is getattr(torch, "float4_e2m1fn_x2", None):  # torch cannot convert it.
        tensor = as_bits(tensor)
    is_narrow = tensor.is_floating_point() and tensor.dtype.itemsize < 4
    return converted(tensor.reshape(-1), torch.float32 if is_narrow else torch.float64)


def pieces(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Yield the `numbers` of tensors of one shape, piece by piece and on one device, so that no large copy is made."""
    for chunks in zip(*(tensor.reshape(-1).split(CHUNK) for tensor in tensors), strict=True):
        flats = list(map(numbers, chunks))
        device = min((flat.device for flat in flats), key=lambda device: device.type != "cpu")
        yield [flat.to(device) for flat in flats]


def excerpt(tensor: Tensor) -> Tensor:
    """Return elements from all over a tensor. They are a view if it is contiguous."""
    # An odd step, lest all come from one column.
    return tensor.reshape(-1)[:: (tensor.numel() // _EXCERPT) | 1]


def pair(found: Results, expected: Results, slot: ResultKey) -> tuple[Tensor, Tensor]:
    """Return one result of two replays, with zeros for a gradient that is None."""
    one, other = found.get(slot), expected.get(slot)
    return (
        torch.zeros_like(expected[slot]) if one is None else one,
        torch.zeros_like(found[slot]) if other is None else other,
    )


def tolerance(dtype: torch.dtype) -> float:
    """Return the share by which another order of summation, or TF32, changes a result without cancellation."""
    return max(2e-3, 2 * epsilon(dtype)) if epsilon(dtype) else 0.0


def deviation(found: Tensor, expected: Tensor, share: float = 0.0) -> Deviation:
    """Return how far elements differ, beyond this share of their own size and of a typical one's."""
    if found.shape != expected.shape:
        return ENDLESS
    if same_values(found, expected) or not expected.numel():
        return NO_DEVIATION
    typical = typical_size(expected) if share else 0.0
    largest, total, count = 0.0, 0.0, 0
    for one, other in pieces(found, expected):
        usable = other.abs() < HUGE
        # A mask of -inf or finfo.min only has to stay one.
        if not torch.equal(usable, one.abs() < HUGE):
            return ENDLESS
        excess = ((one - other).abs() - share * (other.abs() + typical)).where(usable, 0).clamp_(min=0)
        largest, total, count = max(largest, float(excess.max())), total + float(excess.sum()), count + len(excess)
    return Deviation(largest, total / count)


def typical_size(tensor: Tensor) -> float:
    """Return the median magnitude of a sample of the elements that are neither zero nor a mask; 0 if there is none."""
    sizes = numbers(excerpt(tensor)).abs()
    sizes = sizes[(sizes > 0) & (sizes < HUGE)]
    return float(sizes.median()) if len(sizes) else 0.0


def norm(tensor: Tensor) -> float:
    """Return the norm over the elements that are finite and no mask."""
    return math.hypot(*(_length(flat.where(flat.abs() < HUGE, 0)) for (flat,) in pieces(tensor)))


def distance(found: Tensor, expected: Tensor) -> float:
    """Return the norm of their difference, over the elements that are finite in both."""
    if found.shape != expected.shape:
        return math.inf
    if same_values(found, expected):
        return 0.0
    differences = ((a - b).where((a.abs() < HUGE) & (b.abs() < HUGE), 0) for a, b in pieces(found, expected))
    return math.hypot(*map(_length, differences))


def _length(flat: Tensor) -> float:
    return float(converted(flat, torch.float64).norm())


def is_finite(tensor: Tensor) -> bool:
    """Return whether it has no NaN and no Inf."""
    if not is_inexact(tensor):
        return True
    # A finite sum settles it in one pass.
    if tensor.dtype.itemsize >= 4 and bool(tensor.sum().isfinite()):
        return True
    return all(bool(flat.isfinite().all()) for (flat,) in pieces(tensor))


def has_nan(tensor: Tensor) -> bool:
    """Return whether any element is NaN."""
    return not is_finite(tensor) and any(bool(flat.isnan().any()) for (flat,) in pieces(tensor))


def element(name: str, shape: torch.Size, place: int, *, is_complex: bool = False) -> str:
    """Return an expression for one of a tensor's `numbers`, such as `x[1, 2].imag`."""
    part = ""
    if is_complex:
        place, imaginary = divmod(place, 2)
        part = ".imag" if imaginary else ".real"
    indices: list[str] = []
    for extent in reversed(shape):
        place, index = divmod(place, extent)
        indices.insert(0, str(index))
    return f"{name}[{', '.join(indices)}]{part}" if indices else name + part
