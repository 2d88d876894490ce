"""The same values in other memory layouts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

Strides = tuple[int, ...]
# No layout below spans more than this many times its elements.
ROOM = 2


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
    """How many elements of memory a tensor reaches over."""
    return 0 if 0 in shape else 1 + sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True))


def essential(shape: Sequence[int], strides: Strides) -> Strides:
    """Without those of dimensions that have one element, which mean nothing."""
    return tuple(step for extent, step in zip(shape, strides, strict=True) if extent > 1)


def overlaps(shape: Sequence[int], strides: Strides) -> bool:
    """Whether two elements may share their memory."""
    reach = 1
    for step, extent in sorted(zip(strides, shape, strict=True)):
        if extent > 1 and step < reach:
            return True
        reach += (extent - 1) * step
    return False


def unexpanded(tensor: Tensor, strides: Strides) -> Tensor:
    """The first slice along each dimension that has a stride of 0."""
    return tensor[tuple(slice(None) if step else slice(1) for step in strides)]


def laid_out(values: Tensor, strides: Strides, room: int = 1) -> Tensor:
    """A copy with these strides.

    A kernel that ignores them stays inside the allocation, and reads only values that the tensor has.
    """
    count, reach = values.numel(), span(values.shape, strides)
    if not count or (reach == count and room == 1 and not overlaps(values.shape, strides)):
        return torch.empty_strided(values.shape, strides, dtype=values.dtype, device=values.device).copy_(values)
    length = max(reach, room * count)
    memory = values.reshape(-1).flip(0).repeat(-(-length // count))
    # Detached, so that autograd does not take it for a view.
    copy = memory.as_strided(values.shape, strides).detach()
    unexpanded(copy, strides).copy_(unexpanded(values, strides))
    return copy
