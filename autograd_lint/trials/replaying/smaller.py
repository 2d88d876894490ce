"""Smaller calls of the same kind, which settle most trials of a large call at a fraction of its cost.

A smaller call takes the leading part of each long dimension. It stands for the large one only if it runs the same
lines of Python, and a fault that it shows is looked for again in the large one.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import CodeType, FrameType
from typing import Any

import torch
from torch import Tensor

from autograd_lint.evidence.paths import is_framework
from autograd_lint.tensors.predicates import PLAIN, is_inexact
from autograd_lint.torch_compat.internals import on_memory_of
from autograd_lint.trials.case import Case, Input, RecordedResults
from autograd_lint.trials.data.strides import span
from autograd_lint.trials.data.values import is_ordinary, is_packed
from autograd_lint.trials.tracing.code_trace import KERNEL_RUNTIMES
from autograd_lint.trials.tracing.settrace import traced_by

# A call is large from this many elements in its inputs and outputs.
LARGE = 2**20
# A shortened dimension keeps its remainder by this, so that it fills a kernel's blocks as evenly as before.
_BLOCK = 64


def smaller_cases(case: Case) -> Iterator[Case]:
    """Yield smaller calls, the likeliest first. The function may refuse any of them."""
    shapes = [given.original.shape for given in case.inputs]
    fixed = {extent for given in case.inputs if not _can_slice(given) for extent in given.original.shape}
    long = {extent for shape in shapes for extent in shape if extent >= 4 * _BLOCK} - fixed
    # Kernels specialise on the length of a row, so rows are shortened only if nothing else is enough.
    leading = long - {shape[-1] for shape in shapes if len(shape) > 1}
    plans = [_shortened(chosen, shapes) for chosen in ([leading, long] if leading != long else [long]) if chosen]
    total = sum(shape.numel() for shape in shapes)
    for moves in sorted(plans, key=lambda moves: _count(shapes, moves) > LARGE):
        if 4 * _count(shapes, moves) <= total:
            yield _sliced_case(case, moves)


def _can_slice(given: Input) -> bool:
    tensor = given.original
    is_private = given.is_captured or given.belongs_to_module or given.is_held_too
    return not is_private and type(tensor) in PLAIN and is_ordinary(tensor) and not vars(tensor)


def _shortened(extents: set[int], shapes: list[torch.Size]) -> dict[int, int]:
    """Choose a short length for each extent. Equal extents stay equal, and different ones stay different."""
    taken = {extent for shape in shapes for extent in shape}
    moves = {}
    for extent in sorted(extents):
        length = _BLOCK + extent % _BLOCK
        while length in taken and length < extent:
            length += _BLOCK
        moves[extent] = length
        taken.add(length)
    return moves


def _count(shapes: list[torch.Size], moves: Mapping[int, int]) -> int:
    return sum(torch.Size([moves.get(extent, extent) for extent in shape]).numel() for shape in shapes)


def _sliced_case(case: Case, moves: Mapping[int, int]) -> Case:
    twins = {id(one.original): _sliced(one.original, moves) for one in case.inputs if _can_slice(one)}

    def moved(value: Any) -> Any:
        if type(value) is int:
            return moves.get(value, value)
        if type(value) in (tuple, list, torch.Size) and len(value) <= 8 and all(type(one) is int for one in value):
            return type(value)(map(moved, value))
        return twins.get(id(value), value)

    arguments = tuple(structure.fill(map(moved, leaves)) for leaves, structure in case.parts)
    direct = frozenset(id(twins.get(id(one.original), one.original)) for one in case.inputs if one.is_direct)
    return replace(
        case,
        arguments=arguments,
        direct=direct,
        recorded_results=case.recorded_results and RecordedResults(),
        is_sliced=True,
    )


def _sliced(tensor: Tensor, moves: Mapping[int, int]) -> Tensor:
    part = tensor.detach()[tuple(slice(moves.get(extent)) for extent in tensor.shape)]
    if span(tensor.shape, tensor.stride()) == tensor.numel():
        # A clone keeps the order of the strides, and drops the gaps that slicing left.
        part = part.clone()
    if not is_inexact(part) and part.dtype is not torch.bool and not is_packed(part.dtype) and part.numel():
        part = _in_range(part, int(tensor.max()), moves)
    return on_memory_of(type(tensor), part, tensor.requires_grad)


def _in_range(indices: Tensor, largest: int, moves: Mapping[int, int]) -> Tensor:
    """Bring integers into range: they may be indices into, or offsets along, any shortened dimension."""
    for old, new in moves.items():
        if largest == old:
            indices = indices.clamp(max=new)
        elif new <= largest < old:
            indices = (indices % new).where(indices >= 0, indices)
    return indices


class LineTrace:
    """Collects the lines of Python that a replay runs, outside torch and the kernel runtimes."""

    def __init__(self) -> None:
        self.lines: set[tuple[CodeType, int]] = set()

    @contextmanager
    def during(self, method: str) -> Iterator[None]:
        with traced_by(self._on_call):
            yield

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        return None if package in KERNEL_RUNTIMES or is_framework(frame.f_code.co_filename) else self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        self.lines.add((frame.f_code, frame.f_lineno))
        return self._on_line
