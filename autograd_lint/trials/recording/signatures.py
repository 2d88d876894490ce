"""Telling calls apart by all that could lead a Function, or its kernel, down another path, apart from most values."""

import math
from collections.abc import Hashable, Sequence
from enum import Enum
from functools import lru_cache
from itertools import islice, pairwise
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import torch

from autograd_lint.tensors.predicates import is_tensor, readable
from autograd_lint.trials.data.strides import dense, essential, overlaps, span

_ALIGNMENT, _SMALL = 16, 8
_ENTRIES, _DEPTH, _MOST_INDICES = 32, 2, 4096
_BY_VALUE = frozenset({bool, str, type(None), torch.dtype, torch.device})


class CallSignature(NamedTuple):
    """What makes a call distinct. It holds only text and numbers, and so none of the program's objects."""

    # What similar calls share: their options, dtypes and layouts, and the class of each size and number.
    kind: tuple[Hashable, ...]
    # Every size of a tensor and every number among the arguments.
    numbers: tuple[float, ...]


def signature_of(arguments: Sequence[Any], context: Hashable) -> CallSignature:
    """Return the signature of a call. `context` is what else tells calls apart, such as autocast."""
    numbers: list[float] = []
    kind = (context, *[_feature(argument, _DEPTH, numbers) for argument in arguments])
    return CallSignature(kind, tuple(numbers))


def _feature(value: Any, depth: int, numbers: list[float]) -> Hashable:
    cls: Any = type(value)
    if is_tensor(value):
        if value.layout is not torch.strided or value.is_nested:
            return cls.__name__, value.dtype, value.device.type, value.requires_grad, str(value.layout)
        numbers += value.shape
        return (
            cls.__name__,
            value.dtype,
            value.device.type,
            value.requires_grad,
            (*_geometry(value.shape, value.stride()), *_pattern(value)),
        )
    if cls in _BY_VALUE:
        return cls.__name__, value
    if issubclass(cls, Enum):
        return cls.__name__, str(value.name)
    if issubclass(cls, int):
        numbers.append(int(value))
        return "int", int(value) if abs(value) <= _SMALL else _size_class(value)
    if issubclass(cls, float):
        # NaN equals no other NaN, and would make every call distinct.
        numbers.append(math.inf if math.isnan(value) else float(value))
        # 0 or 1 often switches a term off.
        return "float", float(value) if value in (0, 1) else ("positive" if value > 0 else "negative")
    if depth and issubclass(cls, list | tuple | dict):
        numbers.append(len(value))
        entries = islice(dict.values(value) if issubclass(cls, dict) else value, _ENTRIES)
        return cls.__name__, *[_feature(entry, depth - 1, numbers) for entry in entries]
    if depth and (cls is SimpleNamespace or hasattr(cls, "__dataclass_fields__")):
        return cls.__name__, _feature(getattr(value, "__dict__", {}), depth, numbers)
    function = value.__func__ if cls is MethodType else value
    if type(function) is FunctionType:
        return function.__code__.co_filename, function.__code__.co_name, function.__code__.co_firstlineno
    return str(value.__name__ if cls is type(len) or issubclass(cls, type) else cls.__name__)


def layer_of(arguments: Sequence[Any]) -> tuple[int, ...]:
    """Return the ids of the Parameters and Modules among a call's arguments, which tell the layers of a model apart."""
    return tuple(id(one) for one in arguments if issubclass(type(one), torch.nn.Parameter | torch.nn.Module))


def _pattern(tensor: torch.Tensor) -> tuple[bool, ...]:
    """Indices and offsets choose a kernel's path too. Reading those on an accelerator would make it wait."""
    if (
        tensor.dtype not in (torch.int32, torch.int64)
        or not 1 < tensor.numel() <= _MOST_INDICES
        or not readable(tensor)
    ):
        return ()
    values = tensor.reshape(-1).tolist()
    is_evenly_spaced = len({after - before for before, after in pairwise(values)}) == 1
    return len(set(values)) < len(values), min(values) < 0, is_evenly_spaced


@lru_cache(maxsize=1024)
def _geometry(shape: torch.Size, strides: tuple[int, ...]) -> tuple[str, ...]:
    if essential(shape, strides) == essential(shape, dense(shape)):
        layout = "contiguous"
    elif overlaps(shape, strides):
        layout = "expanded"
    else:
        layout = "permuted" if span(shape, strides) == shape.numel() else "sliced"
    return layout, *map(_size_class, shape)


def _size_class(extent: int) -> str:
    if extent in (0, 1):
        return ("empty", "one")[extent]
    if extent % 2:
        return "odd"
    return "ragged" if extent % _ALIGNMENT else "aligned"


def most_novel_first(signatures: Sequence[CallSignature]) -> list[CallSignature]:
    """Order calls so that a budget is spent on every option, and on the extremes, before it is spent on the rest."""
    features = {signature: set(_atoms(signature.kind, ())) for signature in signatures}
    for index in range(max((len(signature.numbers) for signature in signatures), default=0)):
        having = [signature for signature in signatures if index < len(signature.numbers)]
        for signature in having:
            features[signature].add(("magnitude", index, math.frexp(min(abs(signature.numbers[index]), 1e300))[1]))
        for choose in (min, max):
            features[choose(having, key=lambda one: one.numbers[index])].add((choose.__name__, index))
    ordered, waiting = list(signatures[:1]), list(signatures[1:])
    seen = set().union(*(features[signature] for signature in ordered))
    while waiting:
        ordered.append(max(waiting, key=lambda signature: len(features[signature] - seen)))
        waiting.remove(ordered[-1])
        seen |= features[ordered[-1]]
    return ordered


def _atoms(feature: Hashable, path: tuple[int, ...]) -> list[Hashable]:
    if not isinstance(feature, tuple):
        return [(path, feature)]
    return [atom for index, part in enumerate(feature) for atom in _atoms(part, (*path, index))]
