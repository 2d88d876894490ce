"""Name the wrong part of a result: a row, the last block, a border, the diagonal, or where an input is negative.

A region is named only if everything outside it is measured to be right, and a sample inside it to be wrong.
"""

from collections.abc import Callable, Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.text import joined

# Whether all the elements under a mask are right.
IsRight = Callable[[Tensor], bool]
# In fewer elements, any error has some shape by chance.
_FEWEST, _MOST_ELEMENTS = 4, 2**20
_SAMPLES, _MOST_TRIED = 8, 12
_BRANCH = "look at the branch or the mask for that case, which backward must treat as forward does"
_EDGE = "look at the padding, and at the first and the last index of the loop or the slices"


class Region(NamedTuple):
    """Some elements of a result, with a noun phrase for them and advice on where to look."""

    mask: Tensor
    text: str
    help: str
    # Whether it is a narrow band across the whole result, which no scattered error fits by chance.
    is_band: bool = False


def find_region(wrong: Tensor, is_right: IsRight, arguments: Mapping[str, Any]) -> Region | None:
    """Return the smallest region that holds all the error.

    `wrong` marks the elements that are known to be wrong, and `arguments` are the call's, by name.
    """
    if wrong.numel() < _FEWEST or not wrong.any():
        return None
    # Each candidate is a mask of the result's size, so a huge result gets only the search for a box.
    is_huge = wrong.numel() > _MOST_ELEMENTS
    candidates = chain(
        () if is_huge else chain(_by_value(wrong.shape, arguments), _by_position(wrong.shape)), _box(wrong, is_right)
    )
    fitting = [one for one in candidates if not (wrong & ~one.mask).any() and not one.mask.all()]
    # The sort is stable, so a condition on the values goes before the place that it happens to have in this call.
    for region in sorted(fitting, key=lambda one: int(one.mask.sum()))[:_MOST_TRIED]:
        if is_right(~region.mask) and (region.is_band or _is_mostly_wrong(region.mask, is_right)):
            return region
    return None


def _is_mostly_wrong(mask: Tensor, is_right: IsRight) -> bool:
    places = mask.flatten().nonzero().flatten()
    sample = places[torch.randperm(len(places), generator=torch.Generator().manual_seed(0))[:_SAMPLES]]
    right = 0
    for place in sample:
        single = torch.zeros(mask.numel(), dtype=torch.bool)
        single[place] = True
        right += is_right(single.view(mask.shape))
    return 2 * right <= len(sample)


def _by_value(shape: torch.Size, arguments: Mapping[str, Any]) -> Iterator[Region]:
    numbers = {name: value for name, value in arguments.items() if type(value) in (int, float)}
    tensors = {name: one.detach().cpu() for name, one in arguments.items() if is_tensor(one) and not one.is_complex()}
    numbers |= {name: one.item() for name, one in tensors.items() if one.numel() == 1}
    for name, given in tensors.items():
        if given.numel() == 1 or (values := _spread(given, shape)) is None:
            continue
        conditions = {f"`{name}` is off": values == 0, f"`{name}` is on": values != 0}
        if not ((values == 0) | (values == 1)).all():
            conditions = {f"`{name} < 0`": values < 0, f"`{name} > 0`": values > 0, f"`{name} == 0`": values == 0}
            for bound, value in (*numbers.items(), ("1", 1)):
                conditions |= {
                    f"`{name} == {bound}`": values == value,
                    f"`{name} < {bound}`": values < value,
                    f"`{name} > {bound}`": values > value,
                    f"`{name} < -{bound}`": values < -value,
                    f"`abs({name}) > {bound}`": values.abs() > value,
                    f"`abs({name}) < {bound}`": values.abs() < value,
                }
        yield from (Region(mask, f"the part where {text}", _BRANCH) for text, mask in conditions.items())


def _spread(tensor: Tensor, shape: torch.Size) -> Tensor | None:
    """Return a tensor's values for each element of a result: by broadcasting, or one for each row."""
    for view in (tensor, tensor.reshape(*tensor.shape, *[1] * (len(shape) - tensor.dim()))):
        pairs = zip(reversed(view.shape), reversed(shape), strict=False)
        if view.dim() <= len(shape) and all(own in (1, extent) for own, extent in pairs):
            return view.double().expand(shape)
    return None


def _indices(shape: torch.Size, dim: int, *, from_end: bool = False) -> Tensor:
    indices = torch.arange(shape[dim])
    return (indices.flip(0) if from_end else indices).view(-1, *[1] * (len(shape) - dim - 1)).expand(shape)


def _by_position(shape: torch.Size) -> Iterator[Region]:
    depths = [_indices(shape, dim).minimum(_indices(shape, dim, from_end=True)) for dim in range(len(shape))]
    is_matrix = len(shape) > 1 and min(shape[-2:]) > 1
    for width in (1, 2, 3):
        if is_matrix and min(shape[-2:]) > 2 * width:
            text = "the border" if width == 1 else f"the border, {width} elements wide,"
            yield Region((depths[-1] < width) | (depths[-2] < width), text, _EDGE)
        for dim, depth in enumerate(depths):
            if shape[dim] > 3 * width:
                yield Region(depth < width, f"the border of dimension {dim}, {width} at each end,", _EDGE)
    if is_matrix:
        offset = _indices(shape, len(shape) - 1) - _indices(shape, len(shape) - 2)
        twice = "look for a term that is counted twice there, or not at all, as in `g + g.mT`"
        triangle = "look at the triangular or causal mask, which backward needs as forward does"
        yield Region(offset == 0, "the diagonal", twice)
        if min(shape[-2:]) > 2:
            yield Region(offset != 0, "the part off the diagonal", twice)
            yield Region(offset > 0, "the part above the diagonal", triangle)
            yield Region(offset < 0, "the part below the diagonal", triangle)
            yield Region(offset >= 0, "the upper triangle", triangle)
            yield Region(offset <= 0, "the lower triangle", triangle)


def _box(wrong: Tensor, is_right: IsRight) -> Iterator[Region]:
    """Yield the smallest box around the error, whose sides are found by bisection."""
    mask, sides = torch.ones_like(wrong), []
    for dim, extent in enumerate(wrong.shape):
        at = _indices(wrong.shape, dim)
        known = wrong.movedim(dim, 0).reshape(extent, -1).any(1).nonzero()
        start = _right_margin(at, int(known[0]), is_right)
        stop = extent - _right_margin(_indices(wrong.shape, dim, from_end=True), extent - 1 - int(known[-1]), is_right)
        if stop - start < extent:
            mask &= (start <= at) & (at < stop)
            sides.append(_side(wrong.shape, dim, start, stop))
    if len(sides) == 1:
        yield Region(mask, *sides[0], is_band=wrong.dim() > 1 and 2 * int(mask.sum()) <= mask.numel())
    elif sides and int(mask.sum()) == 1:
        yield Region(mask, f"element {mask.nonzero()[0].tolist()}", "look at the code that treats that element apart")
    elif sides:
        yield Region(mask, f"the block at {joined([text.rstrip(',') for text, _ in sides])},", sides[-1][1])


def _right_margin(depth: Tensor, most: int, is_right: IsRight) -> int:
    """Return how many layers, from one end, are right. The layer at `most` is known to be wrong."""
    if not most or not is_right(depth < 1):
        return 0
    if is_right(depth < most):
        return most
    right, wrong = 1, most
    while wrong - right > 1:
        middle = (right + wrong) // 2
        right, wrong = (middle, wrong) if is_right(depth < middle) else (right, middle)
    return right


def _side(shape: torch.Size, dim: int, start: int, stop: int) -> tuple[str, str]:
    """Return the words for a range of one dimension, and the advice."""
    extent, noun = shape[dim], {len(shape) - 2: "row", len(shape) - 1: "column"}.get(dim) if len(shape) > 1 else None
    is_last = stop == extent
    if stop - start == 1 and noun:
        which = f"the last {noun}" if is_last else f"{noun} {start}" if start else f"the first {noun}"
        advice = "look at the range of the loop, the slice or the grid, which may be off by one"
        return f"{which} (index {start} of dimension {dim})", advice
    if is_last and start >= extent / 2:
        advice = "look at the mask and the grid: the last block is not handled"
        return f"the end of dimension {dim}, from index {start},", advice
    if is_last:
        advice = "only the first block is right: look at the offsets and the strides, and at what the loop carries over"
        return f"the rest of dimension {dim}, from index {start},", advice
    span = f"index {start}" if stop - start == 1 else f"the range {start}:{stop}"
    return f"{span} of dimension {dim}", "look at the offsets and the bounds of the loop or the slices"
