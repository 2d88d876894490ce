"""The changes that are worth trying in a call, with values that are taken from what its code compares and declares."""

import math
from collections.abc import Iterator
from enum import Enum, IntEnum, auto
from itertools import combinations
from typing import Any, NamedTuple

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.trials.case import Case
from autograd_lint.trials.search import resizing
from autograd_lint.trials.search.parameters import EMPTY, Declaration
from autograd_lint.trials.search.runner import Probe
from autograd_lint.trials.search.values import Change, Filling, NewTensor, ValueEdit
from autograd_lint.trials.search.variants import LARGEST_DIMENSION, Variant
from autograd_lint.trials.tracing.operands import Kind
from autograd_lint.trials.tracing.source import ComparisonKind

# Past this, exp overflows: in float32 and bfloat16, and in float16.
_LARGE, _LARGE_IN_HALF, _TINY = 120.0, 16.0, 1e-4
_MOST_VALUES, _MOST_SHAPES = 6, 28
# The choices of torch's own string options. Code leaves one to its `else`, or hands them all on, and so never names it.
_CHOICES_IN_TORCH = (("sum", "mean", "none"), ("none", "tanh"), ("constant", "reflect", "replicate", "circular"))


class Rank(IntEnum):
    """How promising a change is, from the most to the least."""

    OPTION = auto()
    LIKELY = auto()
    # A further change to a call that has reached new code.
    FOLLOW_UP = auto()
    POSSIBLE = auto()
    PAIR = auto()
    UNLIKELY = auto()


class Proposal(NamedTuple):
    """A change to try. Of several alternatives, the first that forward accepts is taken."""

    rank: Rank
    alternatives: tuple[Variant, ...]


def options(case: Case, declarations: list[Declaration], probe: Probe, at: Variant) -> Iterator[Proposal]:
    """Propose other values for each argument. `probe` is of the variant `at`."""
    for position, declared in enumerate(declarations):
        value = at.options.get(position, case.arguments[position])
        if is_tensor(value):
            # Whether it is optional or not, forward will say.
            yield Proposal(Rank.OPTION if declared.is_optional else Rank.LIKELY, (Variant(options={position: None}),))
            continue
        if isinstance(value, NewTensor):
            if value.filling is Filling.INDICES and value.marker is None:
                marked = (value._replace(marker=marker) for marker in _markers(case, probe, at))
                yield from (Proposal(Rank.OPTION, (Variant(options={position: one}),)) for one in marked)
            continue
        others = [*declared.choices, *_other_values(case, value, declared, probe)]
        if type(declared.default) in (bool, int, float, str, type(None)) and declared.default is not EMPTY:
            others.append(declared.default)
        if declared.is_optional:
            others.append(None)
        first = case.arguments[position]
        known = {repr(value), *([] if is_tensor(first) else [repr(first)])}
        distinct = {repr(other): other for other in others if repr(other) not in known}
        for turn, other in enumerate(distinct.values()):
            is_likely = not turn or not isinstance(other, int | float)
            yield Proposal(Rank.OPTION if is_likely else Rank.POSSIBLE, (Variant(options={position: other}),))


def _other_values(case: Case, value: Any, declared: Declaration, probe: Probe) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, Enum):
        return list(type(value))
    if type(value) is str:
        named = named_choices(value, probe)
        usual = [choice for choices in _CHOICES_IN_TORCH if value in choices for choice in choices]
        return [*named, *([] if declared.choices else usual)]
    if type(value) is float or (type(value) is int and float in declared.types):
        return _floats(float(value), probe)[:_MOST_VALUES]
    if type(value) is tuple and len(value) == 2 and all(type(entry) is float for entry in value):
        # A range, such as the limits of a clamp.
        return [(0.3, 0.9)] if value[0] < value[1] else []
    return _integers(case, value, probe)[:_MOST_VALUES] if type(value) is int else []


def named_choices(value: str, probe: Probe) -> list[str]:
    """Return the strings that the code compares this one with."""
    hints = (hint for hint in probe.hints if str(hint.subject.value).lower() == value.lower())
    return [hint.constant for hint in hints if type(hint.constant) is str and type(hint.subject.value) is str]


def _floats(value: float, probe: Probe) -> list[float]:
    """Move away from 0 and 1, which hide a term or a factor, and to each side of what the code compares it with."""
    if not math.isfinite(value):
        return [math.copysign(1.7, value)]
    size = abs(value)
    near = [0.3] if size < 0.01 else [0.6, 1.7] if size == 1 else [0.7 if size < 0.5 else 0.3] if size < 1 else [1.7]
    found = [-one if value < 0 else one for one in near]
    for hint in probe.hints:
        is_own = type(hint.subject.value) is float and math.isclose(hint.subject.value, value, rel_tol=1e-6)
        if is_own and isinstance(hint.constant, int | float) and math.isfinite(hint.constant):
            if hint.relation is ComparisonKind.EQUAL or (not hint.constant and not hint.is_guard):
                found.append(float(hint.constant))
            elif hint.relation is ComparisonKind.ORDER and not hint.is_guard:
                found += [0.7 * hint.constant, 1.3 * hint.constant]
    return [*found, *([3.0] if size > 1 else [])]


def _integers(case: Case, value: int, probe: Probe) -> list[int]:
    shapes = [given.original.shape for given in case.inputs]
    if value > LARGEST_DIMENSION and any(value in (*shape, shape.numel()) for shape in shapes):
        return []
    rank = max(map(len, shapes))
    compared = []
    for hint in probe.hints:
        if hint.subject == (Kind.PYTHON, value) and type(hint.constant) is int and abs(hint.constant) <= 64:
            if hint.relation is ComparisonKind.EQUAL:
                compared.append(hint.constant)
            elif hint.relation is ComparisonKind.ORDER and not hint.is_guard:
                compared.append(hint.constant + 1)
    if value > LARGEST_DIMENSION:
        return [value // 2, *compared, 3, 2 * value]
    if value < -rank:
        return compared
    # A count is never 0 or negative, and an axis that was given as 0 or 1 may never be.
    plain = [2, 0, 1, -2] if value < 0 else [2, 3, 1, 4] if value else [1, 2]
    axes = [0, *([-1] if value < rank else [])] if 0 <= value < rank else []
    return [*dict.fromkeys(one for one in (*plain[:2], *axes, *compared, *plain[2:]) if one != value)]


def guesses(case: Case, declared: Declaration, probes: list[Probe]) -> list[Any]:
    """Return what an argument that is None may be meant to be, the likeliest first. The probes are of like calls."""
    types = [one for one in declared.types if one is not type(None)]
    enums: list[Any] = [member for one in types if issubclass(one, Enum) for member in one]
    if not types or str in types:
        hints = (hint for probe in probes for hint in probe.hints if hint.subject == (Kind.PYTHON, None))
        enums += list(dict.fromkeys(hint.constant for hint in hints if type(hint.constant) is str))[:3]
    scalars = [value for value in (0.7, 2, True) if type(value) in types or (not types and value is not True)]
    floats = [given.original for given in case.inputs if given.original.is_floating_point()]
    if not floats or (types and not any(one.__name__.endswith("Tensor") for one in types)):
        return [*enums, *scalars]
    first = floats[0]
    known = [*(tuple(one.shape) for one in floats), *(shape for probe in probes for shape, _, _ in probe.outputs)]
    known += [tuple(given.original.shape) for given in case.inputs]
    shapes = [known[0], known[0][-1:], *known]
    shapes += [shape for probe in probes for shape in probe.shapes]
    shapes += [shape[:count] for shape in known for count in range(len(shape), 0, -1)]
    shapes += [(extent,) for shape in known for extent in shape]
    shapes += [part for count in (2, 3) for part in combinations(known[0], count)]
    # A state or a score has the two last dimensions of two inputs, or their second one twice.
    for one, other in combinations(known[:3], 2):
        shapes += [(*one[:dim], *one[dim + 1 :], *other[-1:]) for dim in (1, 2) if len(one) > dim + 1]
        shapes += [(*one[:-1], *other[-2:-1])]
    shapes = [shape for shape in dict.fromkeys(shapes) if shape][:_MOST_SHAPES]
    if probes[0].forward_has_kernels:
        # A kernel takes any tensor that is large enough, so the first that it stays inside is the likeliest.
        shapes.sort(key=math.prod)
    else:
        shapes = [shape for shape in shapes if math.prod(shape) > 1]
    tensors = [NewTensor(shape, first.dtype, first.device, trains=True) for shape in shapes]
    masks = [NewTensor(shape, torch.bool, first.device, Filling.MASK) for shape in shapes]
    offsets = [NewTensor((n,), torch.int64, first.device, Filling.OFFSETS) for n in first.shape[:2] if n > 2]
    indices = [
        NewTensor(first.shape[:n], torch.int64, first.device, Filling.INDICES) for n in (1, 2)[: first.dim() - 1]
    ]
    if torch.LongTensor in types or torch.IntTensor in types:
        return [*offsets, *indices]
    return masks if torch.BoolTensor in types else [*enums, *tensors, *scalars, *masks, *offsets, *indices]


def values(case: Case, probe: Probe, at: Variant) -> Iterator[Proposal]:
    """Propose other values for the tensors, within what their present values suggest is allowed."""
    given = [(n, one.original.detach()) for n, one in enumerate(case.inputs) if resizing.is_replaceable(one)]
    given = [(n, one) for n, one in given if one.numel() and not one.is_complex() and bool(one.isfinite().all())]
    constant = [n for n, one in given if one.is_floating_point() and one.min() == one.max()]
    if unequal := [n for n in constant if case.inputs[n].trains or case.inputs[n].original.numel() == 1]:
        yield _editing(Rank.OPTION, *(ValueEdit(n, Change.UNEQUAL) for n in unequal))
    turn = 0
    for index, tensor in given:
        trains = case.inputs[index].trains
        if not trains and tensor.numel() > 1:
            yield from (_editing(Rank.OPTION, edit) for edit in _discrete_edits(case, probe, at, index))
        if not tensor.is_floating_point() or resizing.has_structure(tensor):
            continue
        if tensor.min() < 0 < tensor.max() and (trains or len(tensor.unique()) > 3):
            yield from _extremes(index, tensor, probe, is_first=not turn)
            turn += 1
        elif trains and 0 < tensor.min() < tensor.max() and tensor.dtype is not torch.float16:
            # Values below 1 may be probabilities.
            peaks = [*_thresholds(probe, float(tensor.max()), _LARGE), _LARGE, _TINY]
            allowed = (peak for peak in peaks if peak < 1 or tensor.max() > 1)
            yield from (_editing(Rank.POSSIBLE, ValueEdit(index, Change.PEAK, peak)) for peak in allowed)


def _extremes(index: int, tensor: Tensor, probe: Probe, *, is_first: bool) -> Iterator[Proposal]:
    soon, later = (Rank.LIKELY, Rank.POSSIBLE) if is_first else (Rank.POSSIBLE, Rank.UNLIKELY)
    large = _LARGE_IN_HALF if tensor.dtype is torch.float16 else _LARGE
    for peak in _thresholds(probe, float(tensor.abs().max()), large):
        yield _editing(soon, ValueEdit(index, Change.PEAK, peak))
    yield _editing(Rank.LIKELY, ValueEdit(index, Change.PEAK, large))
    yield _editing(soon, ValueEdit(index, Change.ZERO_ROW))
    yield _editing(later, ValueEdit(index, Change.TIES))
    for change, number in ((Change.OUTLIER, large), (Change.SHIFT, -large), (Change.OUTLIER, -large)):
        yield _editing(later, ValueEdit(index, change, number))
    if tensor.dtype is not torch.float16:
        yield _editing(later, ValueEdit(index, Change.PEAK, _TINY))


def _discrete_edits(case: Case, probe: Probe, at: Variant, index: int) -> Iterator[ValueEdit]:
    """Yield changes to a mask, or to lengths, offsets or indices."""
    tensor, extents = case.inputs[index].original, resizing.all_extents(case)
    levels = tensor.unique().tolist()
    if levels == [1] or (tensor.dtype is torch.bool and levels == [0]):
        yield ValueEdit(index, Change.MARKER, 1 - int(levels[0]))
    elif not resizing.is_integer(tensor) or resizing.is_permutation(tensor):
        return
    elif len(levels) == 1 and levels[0] in extents and not resizing.are_counts(tensor, extents):
        yield ValueEdit(index, Change.MARKER, (levels[0] + 1) // 2)
    elif resizing.are_offsets(tensor, extents):
        if len(tensor) > 2 and len(tensor.diff().unique()) == 1:
            yield ValueEdit(index, Change.SEGMENTS)
    else:
        if tensor.dtype.is_signed:
            yield from (ValueEdit(index, Change.MARKER, marker) for marker in _markers(case, probe, at))
        if resizing.are_distinct(tensor) and not resizing.are_counts(tensor, extents):
            yield ValueEdit(index, Change.REPEAT)


def _editing(rank: Rank, *edits: ValueEdit) -> Proposal:
    return Proposal(rank, (Variant(edits=edits),))


def thresholds_on_values(probe: Probe, method: str | None = None) -> list[float]:
    """Return the sizes of the numbers that the code holds floating-point tensors against."""
    hints = [hint for hint in probe.hints if hint.relation is ComparisonKind.ORDER and method in (None, hint.method)]
    hints = [hint for hint in hints if hint.subject.kind in (Kind.FLOAT_TENSOR, Kind.UNKNOWN) and not hint.is_guard]
    numbers = (float(f"{abs(hint.constant):.4g}") for hint in hints if isinstance(hint.constant, int | float))
    return [number for number in dict.fromkeys(numbers) if 0 < number < math.inf]


def _thresholds(probe: Probe, peak: float, large: float) -> list[float]:
    """Return peaks that put values on both sides of a threshold, where the present ones are all on one side."""
    numbers = [one for one in thresholds_on_values(probe) if _TINY / 100 <= one <= 10 * large]
    return [2.5 * number for number in numbers if not peak / 10 < number < peak / 2][:3]


def _markers(case: Case, probe: Probe, at: Variant) -> list[int]:
    """Return the values that the code looks for among indices, such as an ignored one."""
    arguments = [at.options.get(position, value) for position, value in enumerate(case.arguments)]
    integers = [value for value in arguments if type(value) is int]
    found = [value for value in integers if value < -LARGEST_DIMENSION]
    for hint in probe.hints:
        if hint.subject.kind is Kind.INTEGER_TENSOR and type(hint.constant) is int and not hint.is_guard:
            if hint.relation is ComparisonKind.EQUAL and (hint.constant < 0 or hint.constant in integers):
                found.append(hint.constant)
            elif hint.relation is ComparisonKind.ORDER and not hint.constant:
                found.append(-1)
    return list(dict.fromkeys(found))[:3]
