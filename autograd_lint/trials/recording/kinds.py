"""Tell the kinds of call apart: what could lead a Function, or its kernel, down another path."""

from collections.abc import Hashable, Sequence
from enum import Enum
from functools import lru_cache
from types import FunctionType, MethodType
from typing import Any

import torch

from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.trials.strides import dense, essential, overlaps, span

Kind = tuple[Hashable, ...]
_ALIGNMENT, _SMALL = 16, 8
_ENTRIES, _DEPTH = 16, 2
_BY_VALUE = frozenset({bool, str, type(None), torch.dtype, torch.device})


def kind_of(arguments: Sequence[Any], *context: Hashable) -> Kind:
    return (*context, *[_feature(argument, _DEPTH) for argument in arguments])


def _feature(value: Any, depth: int) -> Any:
    cls: Any = type(value)
    if is_tensor(value):
        strided = value.layout is torch.strided and not value.is_nested
        geometry = _geometry(value.shape, value.stride()) if strided else value.layout
        return cls, value.dtype, value.device.type, value.requires_grad, geometry
    if cls in _BY_VALUE or issubclass(cls, Enum):
        return cls, value
    if cls is int:
        return cls, value if abs(value) <= _SMALL else _size_class(value)
    if cls is float:
        # A rate that a schedule moves is one option, and 0 or 1 often switches a term off.
        return cls, value if value in (0, 1) else ("positive" if value > 0 else "negative")
    if depth and issubclass(cls, list | tuple):
        return cls, *[_feature(entry, depth - 1) for entry in value[:_ENTRIES]]
    if depth and (cls is dict or hasattr(cls, "__dataclass_fields__")):
        entries = value if cls is dict else getattr(value, "__dict__", {})
        return cls, _feature(list(entries.values()), depth)
    function = value.__func__ if cls is MethodType else value
    return function.__code__ if type(function) is FunctionType else cls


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


def most_novel_first(kinds: Sequence[Kind]) -> list[Kind]:
    """So that a budget is spent on every option before it is spent on their combinations."""
    features = {kind: set(_atoms(kind, ())) for kind in kinds}
    ordered, seen = list(kinds[:1]), set().union(*(features[kind] for kind in kinds[:1]))
    waiting = list(kinds[1:])
    while waiting:
        ordered.append(max(waiting, key=lambda kind: len(features[kind] - seen)))
        waiting.remove(ordered[-1])
        seen |= features[ordered[-1]]
    return ordered


def _atoms(feature: Hashable, path: tuple[int, ...]) -> list[Hashable]:
    if not isinstance(feature, tuple):
        return [(path, feature)]
    return [atom for index, part in enumerate(feature) for atom in _atoms(part, (*path, index))]
