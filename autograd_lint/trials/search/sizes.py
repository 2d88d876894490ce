"""The sizes that are worth trying in a call: around its own, past each block, and on each side of a threshold."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations, islice

import torch

from autograd_lint.trials.case import Case
from autograd_lint.trials.search.proposals import Proposal, Rank
from autograd_lint.trials.search.resizing import all_extents, free_extents
from autograd_lint.trials.search.runner import Probe
from autograd_lint.trials.search.variants import Axis, Variant, element_count
from autograd_lint.trials.tracing.operands import Kind
from autograd_lint.trials.tracing.source import ComparisonKind

# Native code shows none of its blocks, so sizes go one past the common ones: of any dimension, and of a row.
_BLOCKS, _ROW_BLOCK = (32, 128), 1024
# A sum must be this long for half precision to lose much of it.
_LONG = 4097
# What a dimension is cut to, to make room for a long one.
_SHORT = 3
# Above the first count of elements the other dimensions are cut. No call has more than the second.
SMALL_CALL, _LARGEST_CALL = 2**12, 2**18
_MOST_SPLITS = 24


def ragged(case: Case) -> Variant:
    """Return the variant in which every size above 1 is one more."""
    return Variant(sizes={extent: extent + 1 for extent in sorted(free_extents(case)) if extent > 1})


def usual_sizes(case: Case) -> Iterator[Proposal]:
    """Propose the sizes that any kernel can get wrong."""
    tensors = [given.original for given in case.inputs]
    is_half = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors)
    yield Proposal(Rank.OPTION, (ragged(case),))
    for extent in free_extents(case):
        if extent == 1:
            # A size that another dimension has could be taken for that one.
            yield _resizing(case, Rank.OPTION, 1, next(n for n in range(2, 99) if n not in all_extents(case)))
            continue
        is_row = any(tensor.shape[-1:] == (extent,) for tensor in tensors)
        yield _resizing(case, Rank.LIKELY, extent, extent + 1, extent + extent // 2, 2 * extent)
        yield _resizing(case, Rank.POSSIBLE, extent, 1)
        yield _resizing(case, Rank.UNLIKELY, extent, extent - 1, extent // 2)
        blocks = [1 << (extent - 1).bit_length(), *_BLOCKS, *[_ROW_BLOCK] * is_row, *[_LONG - 1] * is_half]
        for block in sorted({block for block in blocks if block >= extent}):
            yield _past(case, Rank.POSSIBLE if block <= _BLOCKS[-1] else Rank.UNLIKELY, extent, block)


def compared_sizes(case: Case, probe: Probe, at: Variant) -> Iterator[Proposal]:
    """Propose sizes on the other side of each number that the code holds a size, or a product of sizes, against."""
    free = [extent for extent in free_extents(case) if extent > 1]
    # By its value, each product of neighbouring dimensions, with the longest of them.
    products: dict[int, int] = {}
    for given in case.inputs:
        shape = given.original.shape
        for start, stop in combinations(range(len(shape) + 1), 2):
            if factors := [extent for extent in shape[start:stop] if extent in free]:
                products.setdefault(math.prod(at.sizes.get(n, n) for n in shape[start:stop]), max(factors))
    products |= {at.sizes.get(extent, extent): extent for extent in free}
    # Block sizes are often rounded up before they are compared.
    products = {1 << (size - 1).bit_length(): extent for size, extent in products.items()} | products
    for hint in probe.hints:
        size, limit = hint.subject.value, hint.constant
        if type(limit) is not int or not 1 < limit <= _LARGEST_CALL or limit == size:
            continue
        if hint.subject.kind is Kind.FLOAT_TENSOR or type(size) is not int or size not in products:
            continue
        extent = products[size]
        others = max(size // at.sizes.get(extent, extent), 1)
        if hint.relation is ComparisonKind.EQUAL or hint.is_guard:
            if hint.relation is ComparisonKind.EQUAL and not hint.is_guard and limit % others == 0:
                yield _resizing(case, Rank.POSSIBLE, extent, limit // others)
            continue
        yield _past(case, Rank.LIKELY, extent, max(limit // others, 1), others=others)
        if limit >= others:
            yield _resizing(case, Rank.POSSIBLE, extent, limit // others, keeps_others=others > 1)
        if hint.relation is ComparisonKind.BLOCK:
            yield _past(case, Rank.POSSIBLE, extent, 2 * limit // others + 1, others=others)
        elif size > limit > others:
            yield _resizing(case, Rank.LIKELY, extent, limit // others - 1)


def _past(case: Case, rank: Rank, extent: int, limit: int, others: int = 1) -> Proposal:
    """Propose a size above a limit: one more, or else a multiple of the old size, or a power of two."""
    sizes = limit + 1, (limit // extent + 1) * extent, 1 << limit.bit_length()
    return _resizing(case, rank, extent, *sizes, keeps_others=others > 1)


def _resizing(case: Case, rank: Rank, extent: int, *sizes: int, keeps_others: bool = False) -> Proposal:
    alternatives = []
    largest = max(_LARGEST_CALL, 4 * element_count(case, Variant()))
    for size in dict.fromkeys(size for size in sizes if size not in (0, extent)):
        whole = cut = Variant(sizes={extent: size})
        # The other dimensions make room for a long one, the longest first.
        for other in sorted(set(free_extents(case)) - {extent}, reverse=True):
            if other > _SHORT and not keeps_others and size > 2 * extent and element_count(case, cut) > SMALL_CALL:
                cut |= Variant(sizes={other: _SHORT})
        alternatives += [
            one for one in ([cut] if cut == whole else [cut, whole]) if element_count(case, one) <= largest
        ]
    return Proposal(rank, tuple(alternatives))


def splits(case: Case) -> Iterator[tuple[Variant, Variant]]:
    """Yield ways to make equal dimensions unequal: each doubles some of them, and its counterpart the others."""
    for extent in free_extents(case):
        shapes = [given.original.shape for given in case.inputs]
        axes = [(index, dim) for index, shape in enumerate(shapes) for dim, size in enumerate(shape) if size == extent]
        if extent == 1 or len(axes) < 2:
            continue
        seen: set[frozenset[Axis]] = set()
        for part in islice(_subsets(axes, shapes), 4 * _MOST_SPLITS):
            rest = [axis for axis in axes if axis not in part]
            if rest and frozenset(part) not in seen and len(seen) < 2 * _MOST_SPLITS:
                seen |= {frozenset(part), frozenset(rest)}
                yield Variant(doubled=tuple(part)), Variant(doubled=tuple(rest))


def _subsets(axes: list[Axis], shapes: list[torch.Size]) -> Iterator[list[Axis]]:
    """Yield the dimensions that are at the same place in their tensors, and then ever larger subsets."""
    alike = defaultdict(list)
    for index, dim in axes:
        alike[dim - len(shapes[index])].append((index, dim))
    yield from alike.values()
    for count in range(1, len(axes) // 2 + 1):
        yield from map(list, combinations(axes, count))
