"""Giving the tensors of a call other sizes, while they keep what the function may rely on."""

from collections.abc import Callable, Collection, Mapping, Sequence

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import PLAIN, is_inexact
from autograd_lint.trials.case import Case, Input
from autograd_lint.trials.data.values import HUGE, is_ordinary, is_packed, uniform
from autograd_lint.trials.differences.properties import properties_of


def is_replaceable(given: Input) -> bool:
    """Return whether another tensor can stand in an input's place."""
    tensor = given.original
    is_private = given.is_captured or given.belongs_to_module or given.is_held_too
    is_plain = type(tensor) in PLAIN and is_ordinary(tensor) and not is_packed(tensor.dtype)
    return is_plain and not is_private and not vars(tensor)


def all_extents(case: Case) -> list[int]:
    """Return each length that a dimension of an input has."""
    return list(dict.fromkeys(extent for given in case.inputs for extent in given.original.shape if extent))


def free_extents(case: Case) -> list[int]:
    """Return the extents that can change.

    Those of a Module's parameters cannot, nor those of a structured matrix, the length of a list of offsets or of
    counts, or the counts' total.
    """
    known, pinned = all_extents(case), set[int]()
    for given in case.inputs:
        tensor = given.original
        if not is_replaceable(given):
            pinned.update(tensor.shape)
        elif are_offsets(tensor, known):
            pinned.add(len(tensor))
        elif are_counts(tensor, known):
            pinned |= {len(tensor), int(tensor.sum())}
        elif tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] and has_structure(tensor):
            pinned.add(tensor.shape[-1])
    return [extent for extent in known if extent not in pinned]


def is_integer(tensor: Tensor) -> bool:
    return not is_inexact(tensor) and tensor.dtype is not torch.bool


def are_offsets(tensor: Tensor, extents: Collection[int]) -> bool:
    if not is_integer(tensor) or tensor.dim() != 1 or len(tensor) < 2:
        return False
    return int(tensor[0]) == 0 and int(tensor[-1]) in extents and bool((tensor[1:] >= tensor[:-1]).all())


def are_counts(tensor: Tensor, extents: Collection[int]) -> bool:
    is_list = is_integer(tensor) and tensor.dim() == 1 and len(tensor) > 0
    return is_list and not is_permutation(tensor) and int(tensor.sum()) in extents and int(tensor.min()) >= 0


def is_permutation(tensor: Tensor) -> bool:
    return are_distinct(tensor) and tensor.dim() == 1 and (int(tensor.min()), int(tensor.max())) == (0, len(tensor) - 1)


def are_distinct(value: Tensor) -> bool:
    """Return whether it is a tensor of indices, with none twice in a row of it."""
    if not is_ordinary(value) or not is_integer(value) or is_packed(value.dtype):
        return False
    return value.numel() > 0 and value.dim() > 0 and bool(value.cpu().sort().values.diff().all())


def has_structure(tensor: Tensor) -> bool:
    """Return whether a floating-point tensor is symmetric, normalised or the like."""
    if not is_inexact(tensor) or not tensor.numel():
        return False
    wide = tensor.detach().cpu().to(torch.promote_types(tensor.dtype, torch.float64))
    return any(properties_of(wide)) or _normaliser(tensor.detach().cpu()) is not None


def is_normalised(tensor: Tensor) -> bool:
    """Return whether the rows of a tensor are probabilities, their logarithms, or unit vectors."""
    return tensor.is_floating_point() and tensor.numel() > 0 and _normaliser(tensor.detach().cpu()) is not None


def resized(original: Tensor, shape: Sequence[int], moves: Mapping[int, int], extents: list[int], seed: int) -> Tensor:
    """Return the values of a tensor in another shape. `moves` are the changes to all the call's `extents`."""
    source, shape = original.detach().cpu(), list(shape)
    if is_permutation(source) and len(source) > 1:
        return source.new_tensor(_permutation(source.tolist(), shape[0]))
    if are_offsets(source, extents):
        total = moves.get(int(source[-1]), int(source[-1]))
        # No segment becomes empty, unless there are too few elements.
        offsets = torch.minimum(source, (total - torch.arange(len(source)).flip(0)).clamp(min=0).to(source))
        offsets[-1] = total
        return offsets
    values = _drawn_from(source, shape, seed)
    kept = tuple(slice(min(pair)) for pair in zip(shape, source.shape, strict=True))
    values[kept] = source[kept]
    if is_integer(source):
        values = _still_in_range(values, int(source.max()), moves)
    elif is_inexact(source) and (normalise := _normaliser(source)):
        values = normalise(values.double()).to(source.dtype)
    is_sorted = source.dim() == 1 and len(source) > 4 and not source.is_complex() and source.dtype is not torch.bool
    return values.sort().values if is_sorted and bool((source[1:] >= source[:-1]).all()) else values


def _normaliser(source: Tensor) -> Callable[[Tensor], Tensor] | None:
    """Return the function that normalises a tensor as this one is normalised, if it is."""
    if source.is_complex() or not source.dim():
        return None
    wide, slack = source.double(), max(1e-4, 2 * torch.finfo(source.dtype).eps)
    for dim in dict.fromkeys((source.dim() - 1, min(1, source.dim() - 1), 0)):
        if source.shape[dim] < 2:
            continue
        if (wide.sum(dim) - 1).abs().max() < slack:
            return lambda x: (lambda y: y / y.sum(dim, keepdim=True))(x + (x.sum(dim, keepdim=True) == 0))
        if (wide.norm(dim=dim) - 1).abs().max() < slack:
            return lambda x: torch.nn.functional.normalize(x, dim=dim)
        if wide.logsumexp(dim).abs().max() < 2 * slack:
            return lambda x: x.log_softmax(dim)
    return None


def _permutation(order: list[int], length: int) -> list[int]:
    """Resize a permutation by cutting its cycles, so that the inverse of one becomes the inverse of the other."""
    places = [*order, *range(len(order), length)][:length]
    for place in range(length):
        while places[place] >= length:
            places[place] = order[places[place]]
    return places


def _drawn_from(source: Tensor, shape: list[int], seed: int) -> Tensor:
    """Return values within the range of the given ones. A mask or indices get only values that they have."""
    flat = source.reshape(-1)
    first, second = (flat[(uniform(tuple(shape), 3 * seed + n) * len(flat)).long()] for n in range(2))
    if not is_inexact(source) or source.dtype.itemsize == 1 or (len(flat) > 3 >= len(flat.real.unique())):
        return first
    # Between two of them, since equal elements would tie in a maximum.
    share = 0.3 * uniform(tuple(shape), 3 * seed + 2)
    mixed = (first * (1 - share) + second * share).to(source.dtype)
    return mixed.where((first.abs() < HUGE) & (second.abs() < HUGE), first)


def _still_in_range(values: Tensor, largest: int, moves: Mapping[int, int]) -> Tensor:
    """Clamp integers, which may be indices into, or lengths of, any dimension that is long enough for them."""
    for old, new in moves.items():
        if largest <= old and new < old:
            values = values.clamp(max=new if largest == old else new - 1)
    return values
