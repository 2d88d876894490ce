"""Give the same values other memory layouts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lint.trials.data.values import as_bits

Strides = tuple[int, ...]
# No layout below spans more than this many times its elements.
PADDING_FACTOR = 2
# Triton specialises a kernel on whether a pointer is a multiple of this many bytes.
_ALIGNMENT = 16


def dense(shape: Sequence[int]) -> Strides:
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= max(extent, 1)
    return tuple(reversed(strides))


def _transposed(shape: Sequence[int]) -> Strides:
    return dense(shape[::-1])[::-1]


def _padded(shape: Sequence[int]) -> Strides:
    # The rows stay as well aligned as they were, since a misaligned vector load ends a GPU process.
    return dense([*shape[:-1], shape[-1] + min(16, shape[-1] & -shape[-1])])


class Layout(NamedTuple):
    """A way to lay out a tensor of any shape in memory."""

    # It completes "when `x` is ...".
    text: str
    strides: Callable[[Sequence[int]], Strides]


DENSE = Layout("contiguous", dense)
REARRANGED = (
    Layout("transposed", _transposed),
    Layout("a slice of wider rows, as after cat or chunk", _padded),
    Layout("a slice with gaps, such as one column", lambda shape: tuple(2 * step for step in dense(shape))),
)
EXPANDED = (
    Layout("expanded, as after sum", lambda shape: (0,) * len(shape)),
    Layout("expanded along its rows, as after sum(-1)", lambda shape: (*dense(shape[:-1]), 0)),
)


def span(shape: Sequence[int], strides: Strides) -> int:
    """Return how many elements of memory a tensor reaches over."""
    return 0 if 0 in shape else 1 + sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True))


def essential(shape: Sequence[int], strides: Strides) -> Strides:
    """Return the strides without those of dimensions that have one element, which mean nothing."""
    return tuple(step for extent, step in zip(shape, strides, strict=True) if extent > 1)


def overlaps(shape: Sequence[int], strides: Strides) -> bool:
    """Return whether two elements may share their memory."""
    reach = 1
    for step, extent in sorted(zip(strides, shape, strict=True)):
        if extent > 1 and step < reach:
            return True
        reach += (extent - 1) * step
    return False


def unexpanded(tensor: Tensor, strides: Strides) -> Tensor:
    """Return the first slice along each dimension that has a stride of 0."""
    return tensor[tuple(slice(None) if step else slice(1) for step in strides)]


def misalignment(tensor: Tensor) -> int:
    """Return how many elements past a multiple of 16 bytes a strided tensor begins."""
    return tensor.data_ptr() % _ALIGNMENT // tensor.dtype.itemsize


def laid_out(values: Tensor, strides: Strides, room: int = 1, offset: int = 0) -> Tensor:
    """Return a copy with these strides, which begins `offset` elements into an allocation `room` times its size.

    A kernel that ignores the strides stays inside the allocation, and reads only values that the tensor has.
    """
    count, reach, bits = values.numel(), span(values.shape, strides), as_bits(values)
    if not count or (reach == count and room == 1 and not offset and not overlaps(values.shape, strides)):
        copy = torch.empty_strided(values.shape, strides, dtype=values.dtype, device=values.device)
    else:
        length = offset + max(reach, room * count)
        memory = bits.reshape(-1).flip(0).repeat(-(-length // count))
        if bits is not values:
            memory = memory.view(values.dtype)
        # Detached, so that autograd does not take it for a view.
        copy = memory.as_strided(values.shape, strides, offset).detach()
    unexpanded(as_bits(copy), strides).copy_(unexpanded(bits, strides))
    return copy
