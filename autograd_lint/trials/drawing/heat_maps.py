"""A wrong result and the right one, cut down to a grid that a page can show."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from autograd_lint.pictures import Grid, HeatMaps
from autograd_lint.trials.checks import TRIALS
from autograd_lint.trials.checks.reference import exact_results
from autograd_lint.trials.data.results import ResultKey, Results, pair
from autograd_lint.trials.differences.judge import differences_of
from autograd_lint.trials.differences.slopes import Differences, one_hot
from autograd_lint.trials.errors import Inapplicable
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.replaying.baseline import Baseline
from autograd_lint.trials.replaying.replayer import Replayer

_MOST_ROWS, _MOST_COLUMNS = 32, 40
# Finite differences take two replays for each element, so they get so many elements, and fewer in a large call.
_MOST_MEASURED, _FEWEST_MEASURED, _WORK = 144, 9, 2**22


class ObservedBaseline(Baseline):
    """A baseline that keeps the first two results which a trial finds to differ."""

    def __init__(self, replayer: Replayer) -> None:
        self.difference: tuple[ResultKey, Tensor, Tensor] | None = None
        super().__init__(replayer)

    def differing(self, found: Results, expected: Results | None = None, *args: Any, **kwargs: Any) -> ResultKey | None:
        slot = super().differing(found, expected, *args, **kwargs)
        if slot is not None and self.difference is None:
            self.difference = slot, *pair(found, self.plain if expected is None else expected, slot)
        return slot


def heat_maps_of(whole: ObservedBaseline, fault: Fault) -> HeatMaps | None:
    """Return the values behind a fault, if it is one of wrong values."""
    trial = next((trial for trial in TRIALS if trial.name == fault.trial), None)
    if trial is None or fault.is_hazard or fault.is_loud:
        return None
    # The derivative of a large call is judged on a smaller one, which the fault then names.
    smaller = whole.smaller if trial.checks_derivative else None
    baseline = smaller if smaller and fault.call == smaller.case.describe() else whole
    slots = [ResultKey("gradient", index) for index in baseline.trainable] + list(baseline.plain)
    slot = next((slot for slot in slots if baseline.name(slot) == fault.subject), None)
    if slot and trial.checks_derivative and baseline.case.reference and slot.number not in baseline.unreferenced:
        source, grids = "the reference", _sampled(*pair(baseline.plain, exact_results(baseline)[1], slot))
    elif slot and slot.kind == "gradient" and (trial.checks_derivative or fault.code == "AGL406"):
        source, grids = "finite differences", _measured(baseline, slot, fault.element[1] if fault.element else 0)
    elif slot and fault.code in ("AGL113", "AGL605") and baseline.precise:
        source, grids = "a wider dtype", _sampled(*pair(baseline.plain, baseline.precise.result, slot))
    else:
        whole.difference = None
        with suppress(Inapplicable):
            # The trial's first difference belongs to its first fault.
            if (again := trial.check(whole)) is None or again.key != fault.key:
                return None
        if (difference := whole.difference) is None:
            return None
        slot, source, grids = difference[0], "the unchanged call", _sampled(*difference[1:])
    if grids is None:
        return None
    shape, selection, rows, columns, got, expected = grids
    return HeatMaps(
        code=fault.code,
        title=baseline.name(slot),
        call=baseline.case.describe(),
        shape=list(shape),
        expected_from=source,
        selection=selection,
        rows=rows,
        columns=columns,
        got=_grid(got),
        expected=_grid(expected),
    )


_Grids = tuple[torch.Size, str, list[int], list[int], Tensor, Tensor]


def _matrix(tensor: Tensor) -> Tensor:
    values = tensor.detach().cpu()
    values = torch.view_as_real(torch.atleast_1d(values).resolve_conj()).flatten(-2) if values.is_complex() else values
    matrix = values.reshape(-1, values.shape[-1] if values.dim() else 1)
    return matrix if matrix.dtype is torch.float64 else matrix.float()


def _sampled(got: Tensor, expected: Tensor) -> _Grids | None:
    """Show, for each block of a large result, the element that is furthest off. So no error is lost."""
    if got.shape != expected.shape or not got.numel():
        return None
    one, other = _matrix(got), _matrix(expected)
    block = [math.ceil(extent / most) for extent, most in zip(one.shape, (_MOST_ROWS, _MOST_COLUMNS), strict=True)]
    errors = (one - other).abs().nan_to_num(math.inf).masked_fill((one == other) | (one.isnan() & other.isnan()), 0)
    _, places = torch.nn.functional.max_pool2d(errors[None], block, ceil_mode=True, return_indices=True)
    rows, columns = (list(range(0, extent, step)) for extent, step in zip(one.shape, block, strict=True))
    selection = "" if block == [1, 1] else f"Each cell is the worst of {block[0]} by {block[1]} elements."
    return got.shape, selection, rows, columns, one.flatten()[places[0]], other.flatten()[places[0]]


def _measured(baseline: Baseline, slot: ResultKey, place: int) -> _Grids | None:
    differences = differences_of(baseline, baseline.precise)
    mapping = differences.mapping
    index = next(index for index, one in enumerate(mapping.inputs) if one.number == slot.number)
    form, gradient = mapping.inputs[index].form, mapping.gradients(differences.grad_output)[index]
    claimed = torch.zeros(form.size, dtype=torch.float64) if gradient is None else gradient

    def slope(direction: Tensor) -> Tensor:
        return differences.rough(index, direction, differences.steps[0]) * differences.grad_output

    if (whole := _if_elementwise(differences, index, slope)) is not None:
        return _sampled(form.view(claimed), form.view(whole))
    got = _matrix(form.view(claimed))
    count = max(_FEWEST_MEASURED, min(_MOST_MEASURED, _WORK // baseline.size))
    height = min(len(got), max(math.isqrt(count), count // got.shape[1]), _MOST_ROWS)
    row, column = divmod(place, got.shape[1])
    rows, columns = _spread(len(got), height, row), _spread(got.shape[1], min(count // height, _MOST_COLUMNS), column)
    units = differences.units[index]
    places = [row * got.shape[1] + column for row in rows for column in columns]
    expected = torch.stack([slope(one_hot(units, at) * units).sum() / units[at] for at in places])
    selection = "" if len(places) == form.size else "Only the rows and columns on the axes were measured."
    return form.shape, selection, rows, columns, got[rows][:, columns], expected.view(len(rows), -1)


def _if_elementwise(differences: Differences, index: int, slope: Callable[[Tensor], Tensor]) -> Tensor | None:
    """Return the whole gradient from one direction, if each output depends on one element of the input."""
    if len(differences.grad_output) != len(differences.units[index]):
        return None
    one, other = (slope(direction := differences.direction(index, number)) / direction for number in (0, 1))
    agree = torch.isclose(one, other, rtol=0.02, atol=0.002 * float(one.nan_to_num(0, 0, 0).abs().max()))
    return one if float(agree.double().mean()) > 0.98 else None


def _spread(extent: int, count: int, needed: int) -> list[int]:
    """Return about `count` indices from end to end, with the one that is needed."""
    return sorted({*torch.linspace(0, extent - 1, min(count, extent)).round().long().tolist(), needed})


def _grid(matrix: Tensor) -> Grid:
    return [finite_or_none(row) for row in matrix]


def finite_or_none(values: Tensor) -> list[float | None]:
    """Return a vector as JSON can hold it."""
    return [value if math.isfinite(value) else None for value in values.tolist()]
