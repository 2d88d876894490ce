"""Further calls, derived from the given one: other sizes, flags, choices and optional tensors."""

import inspect
import types
import typing
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from itertools import takewhile
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import Parameter

from autograd_lint.tensors.predicates import PLAIN, is_inexact, is_tensor
from autograd_lint.tensors.structure import flatten
from autograd_lint.trials.api.given import GivenCall
from autograd_lint.trials.data.values import HUGE, is_ordinary, uniform

# Sizes go one past each common block: of any dimension, and of a row.
_BLOCKS, _ROW_BLOCK = (32, 128), 1024
# A sum must be this long for half precision to lose much of it.
_LONG = 4097
# What a dimension is cut to, to make room for a long one.
_SHORT = 3
# A call stays below this many elements, or four times the given one's.
_MOST_ELEMENTS = 2**18
# An integer argument is taken for a size only above this, since smaller ones are mostly dimensions.
_LARGEST_DIMENSION = 4


@dataclass(frozen=True)
class Variant:
    """How a derived call differs from the given one."""

    # Dimensions of equal extent move together: from the given extent to the new one.
    sizes: Mapping[int, int] = field(default_factory=dict)
    # By position.
    options: Mapping[int, Any] = field(default_factory=dict)
    # Whether it only lengthens a dimension past a block, so that the cheap trials are enough.
    is_long: bool = False
    # Whether it is too large to try, which must then be said.
    is_too_large: bool = False


def with_defaults(given: GivenCall) -> GivenCall:
    """Add the arguments that the test left out, so that they are explored too. A Function's apply is left as it is."""
    count = len(given.arguments) - len(given.keywords)
    positional = [one for one in _parameters(given).values() if one.kind is not one.KEYWORD_ONLY]
    omitted = list(takewhile(lambda one: one.name not in given.keywords, positional[count:]))
    if given.owner is not None or any(parameter.default is parameter.empty for parameter in omitted):
        return given
    defaults = (parameter.default for parameter in omitted)
    return given._replace(arguments=(*given.arguments[:count], *defaults, *given.arguments[count:]))


def _parameters(given: GivenCall) -> dict[str, inspect.Parameter]:
    function, skipped = given.written
    try:
        parameters = list(inspect.signature(function).parameters.values())[skipped:]
    except (TypeError, ValueError):  # It is not written in Python.
        return {}
    kinds = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    return {one.name: one for one in parameters if one.kind not in kinds}


def _annotations(given: GivenCall) -> list[Any]:
    """Return the annotation of each argument, or None where it has none."""
    parameters = _parameters(given)
    try:
        hints = typing.get_type_hints(given.written[0])
    except (NameError, TypeError, AttributeError):  # A name that only a type checker knows.
        hints = {parameter.name: parameter.annotation for parameter in parameters.values()}
    return [hints.get(name) for name in given.names]


def _choices(annotation: Any) -> list[Any]:
    if typing.get_origin(annotation) is Literal:
        return list(typing.get_args(annotation))
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        return [choice for part in typing.get_args(annotation) for choice in _choices(part)]
    return [None] if annotation is type(None) else []


def declares_optional(given: GivenCall, position: int) -> bool:
    parameter = _parameters(given).get(given.names[position])
    has_default = parameter is not None and parameter.default is None
    return has_default or None in _choices(_annotations(given)[position])


def options(given: GivenCall) -> Iterator[Variant]:
    for position, (value, annotation) in enumerate(zip(given.arguments, _annotations(given), strict=True)):
        others = _choices(annotation)
        if is_tensor(value):
            # Whether it is optional or not, forward will say.
            others = [None]
        elif isinstance(value, bool):
            others = [not value, *others]
        elif isinstance(value, Enum):
            others = [*type(value), *others]
        for other in dict.fromkeys(others):
            if is_tensor(value) or other != value:
                yield Variant(options={position: other})


def _resizable(given: GivenCall) -> list[Tensor]:
    """Return the tensors that can be resized: none, if a Module or a subclass holds sizes that cannot change."""
    leaves = flatten(list(given.arguments))[0]
    tensors = [leaf for leaf in leaves if is_tensor(leaf)]
    return tensors if all(type(tensor) in PLAIN and is_ordinary(tensor) for tensor in tensors) else []


def extents(given: GivenCall) -> list[int]:
    """Return the extents that can change: not the length of a list of offsets or of counts, nor the counts' total."""
    tensors = _resizable(given)
    found = dict.fromkeys(extent for tensor in tensors for extent in tensor.shape if extent)
    pinned = {len(tensor) for tensor in tensors if _are_offsets(tensor, found)}
    for tensor in tensors:
        if not is_inexact(tensor) and tensor.dim() == 1 and not _is_permutation(tensor) and int(tensor.sum()) in found:
            pinned |= {len(tensor), int(tensor.sum())}
    return [extent for extent in found if extent not in pinned]


def _are_offsets(tensor: Tensor, known: Mapping[int, object]) -> bool:
    if is_inexact(tensor) or tensor.dim() != 1 or len(tensor) < 2:
        return False
    return int(tensor[0]) == 0 and int(tensor[-1]) in known and bool((tensor[1:] >= tensor[:-1]).all())


def _is_permutation(tensor: Tensor) -> bool:
    return (
        _are_distinct(tensor) and tensor.dim() == 1 and (int(tensor.min()), int(tensor.max())) == (0, len(tensor) - 1)
    )


def _are_distinct(value: Any) -> bool:
    """Return whether it is a tensor of indices, with none twice in a row of it."""
    if not is_tensor(value) or not is_ordinary(value) or is_inexact(value) or value.dtype is torch.bool:
        return False
    return value.numel() > 0 and value.dim() > 0 and bool(value.cpu().sort().values.diff().all())


def repeats_an_index(given: GivenCall, variant: Variant) -> bool:
    pairs = zip(given.arguments, arguments_of(given, variant), strict=True)
    return any(_are_distinct(old) and is_tensor(new) and not _are_distinct(new) for old, new in pairs)


def with_a_repeated_index(given: GivenCall) -> list[Any]:
    return [
        torch.cat([value[..., :-1], value[..., :1]], -1) if _are_distinct(value) else value for value in given.arguments
    ]


def _permutation(order: list[int], length: int) -> list[int]:
    """Resize a permutation by cutting its cycles, so that the inverse of one becomes the inverse of the other."""
    resized = [*order, *range(len(order), length)][:length]
    for place in range(length):
        while resized[place] >= length:
            resized[place] = order[resized[place]]
    return resized


def sizes(given: GivenCall) -> Iterator[Variant]:
    tensors = _resizable(given)
    limit = max(_MOST_ELEMENTS, 4 * sum(tensor.numel() for tensor in tensors))
    is_half = any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors)
    for extent in extents(given):
        is_row = any(tensor.shape[-1:] == (extent,) for tensor in tensors)
        blocks = [1 << (extent - 1).bit_length(), *_BLOCKS, *([_ROW_BLOCK] if is_row else [])]
        long = {block + 1 for block in blocks if block >= extent} | ({_LONG} if is_half else set())
        near = {1, extent - 1, extent + 1}
        for size in sorted((long | near) - {0, extent}):
            moves = {extent: size}
            # The other dimensions make room for a long one, the longest first.
            for other in sorted(set(extents(given)) - {extent}, reverse=True):
                if _count(tensors, moves) > limit:
                    moves[other] = min(other, _SHORT)
            if _count(tensors, moves) <= limit:
                yield Variant(sizes=moves, is_long=size not in near)
            # A square matrix grows in two dimensions at once, and is promised only the sizes that fit.
            elif all(tensor.shape.count(extent) <= 1 for tensor in tensors):
                yield Variant(sizes={extent: size}, is_too_large=True)


def _count(tensors: list[Tensor], moves: Mapping[int, int]) -> int:
    return sum(torch.Size(_resized(tensor.shape, moves)).numel() for tensor in tensors)


def _resized(shape: torch.Size | tuple[int, ...], moves: Mapping[int, int]) -> list[int]:
    return [moves.get(extent, extent) for extent in shape]


def arguments_of(given: GivenCall, variant: Variant) -> tuple[Any, ...]:
    made: dict[int, Tensor] = {}
    known = dict.fromkeys(extent for tensor in _resizable(given) for extent in tensor.shape)

    def moved(value: Any) -> Any:
        if is_tensor(value):
            if id(value) not in made:
                made[id(value)] = _tensor(value, variant.sizes, known, seed=len(made))
            return made[id(value)]
        if type(value) is int and value > _LARGEST_DIMENSION:
            return variant.sizes.get(value, value)
        if type(value) in (tuple, list, torch.Size) and all(type(entry) is int for entry in value):
            return type(value)(map(moved, value))
        return value

    arguments = []
    for position, argument in enumerate(given.arguments):
        leaves, structure = flatten(argument)
        arguments.append(structure.fill(map(moved, leaves)) if variant.sizes else argument)
        if position in variant.options:
            arguments[-1] = variant.options[position]
    return tuple(arguments)


def _tensor(original: Tensor, moves: Mapping[int, int], known: Mapping[int, object], seed: int) -> Tensor:
    shape = _resized(original.shape, moves)
    if not original.numel() or (is_inexact(original) and shape == list(original.shape)):
        return original
    source = original.detach().cpu()
    if _is_permutation(source) and len(source) > 1:
        return original.new_tensor(_permutation(source.tolist(), shape[0]))
    values = _drawn_from(source, shape, seed)
    kept = tuple(slice(min(pair)) for pair in zip(shape, source.shape, strict=True))
    values[kept] = source[kept]
    if not is_inexact(original) and original.dtype is not torch.bool:
        values = _still_in_range(values, source, moves, known)
    values = values.to(original.device)
    if isinstance(original, Parameter):
        return Parameter(values, original.requires_grad)
    return values.requires_grad_(original.requires_grad)


def _drawn_from(source: Tensor, shape: list[int], seed: int) -> Tensor:
    """Return values within the range of the given ones. A mask or indices get only values that they have."""
    flat = source.reshape(-1)
    first, second = (flat[(uniform(tuple(shape), 3 * seed + n) * len(flat)).long()] for n in range(2))
    if (
        not is_inexact(source)
        or source.dtype.itemsize == 1
        or (not source.requires_grad and len(flat.real.unique()) <= 3)
    ):
        return first
    # Between two of them, since equal elements would tie in a maximum.
    share = 0.3 * uniform(tuple(shape), 3 * seed + 2)
    mixed = (first * (1 - share) + second * share).to(source.dtype)
    return mixed.where((first.abs() < HUGE) & (second.abs() < HUGE), first)


def _still_in_range(values: Tensor, source: Tensor, moves: Mapping[int, int], known: Mapping[int, object]) -> Tensor:
    """Clamp integers to the new sizes.

    Integers may be indices into, or lengths of, any dimension that is long enough for them.
    """
    largest = int(source.max())
    for old, new in moves.items():
        if largest == old and _are_offsets(source, known):
            values = values.clamp(max=new)
            values[-1] = new
        elif largest <= old and new < old:
            values = values.clamp(max=new if largest == old else new - 1)
    return values
