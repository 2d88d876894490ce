"""Compare backward with finite differences, for one input and one output.

Random directions can clear a gradient, however large, but never convict it: that takes a single element on which three
step sizes agree with each other and not with backward. Bisection of a direction finds such an element. An error that is
small beside the rest of its column of the Jacobian is then looked for entry by entry, as torch's gradcheck does.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lint.trials.data.results import typical_size
from autograd_lint.trials.data.values import signed_noise
from autograd_lint.trials.differences.slopes import Differences, Slope, one_hot
from autograd_lint.trials.errors import Inconclusive, Raised

# torch's own tolerances.
RELATIVE, ABSOLUTE = 1e-3, 1e-5
# A disagreement counts from this many times the noise, and an agreement up to this share of noise in the slope.
_MARGIN, _SHARP = 5, 0.02
# A gradient below this is what float64 leaves of zero.
_CANCELLED = 1e-13
# A step resolves the function while noise stays below this share of the slope.
_RESOLVED = 0.1
_GOLDEN = (math.sqrt(5) - 1) / 2
_DIRECTIONS, _SEARCHES, _SAMPLES = 2, 3, 8
# Up to this many elements, an input that the random directions do not clear has all its columns looked at.
_ALL_COLUMNS = 128


class Agreement(Enum):
    """Whether backward agrees with finite differences."""

    AGREES = auto()
    DIFFERS = auto()
    UNKNOWN = auto()
    # Of one element: some step sizes speak against backward, but not enough of them.
    DISPUTED = auto()


class Entry(NamedTuple):
    """One entry of the Jacobian, by backward and by finite differences."""

    row: int
    place: int
    claimed: float
    measured: float


@dataclass
class Comparison:
    """What is known about the gradient that one output gives one input."""

    differences: Differences
    index: int
    part: int
    # Zeros where backward gives None.
    claimed: Tensor
    is_none: bool
    # What is known of the true gradient: slopes along numbered random directions, and at single places.
    directions: dict[int, Slope] = field(default_factory=dict)
    elements: dict[int, Slope] = field(default_factory=dict)
    # The places where backward is wrong, the worst first.
    wrong: list[int] = field(default_factory=list)
    outcome: Agreement = Agreement.UNKNOWN
    # The property of the input that the outcome is limited to, such as "is symmetric".
    within: str = ""
    # A wrong entry that is too small to show in the weighted sum over its column.
    entry: Entry | None = None

    def __post_init__(self) -> None:
        # torch's absolute tolerance alone would pass any gradient that is small throughout.
        largest = float(self.claimed.nan_to_num(0, 0, 0).abs().max())
        scale = self.differences.natural_slope(self.index, self.part)
        self.floor = max(1e-12, 100 * self.differences.precision) * (scale if 0 < scale < 1 else 1)
        # Where backward's terms cancel, as for a bias before a normalisation, forward's leave rounding of their own.
        if largest <= _CANCELLED * min(scale, 1) and not self.is_none:
            self.floor = max(self.floor, min(1e-11 * scale, 1e-8))
        self._absolute = min(ABSOLUTE, RELATIVE * largest) + self.floor

    @property
    def name(self) -> str:
        return self.differences.mapping.inputs[self.index].name

    @property
    def is_flat(self) -> bool:
        """Whether the output does not measurably move with the input."""
        # A direction is as long as the input's elements, while a single place has length 1.
        length = min(1.0, float(self.differences.units[self.index].max()))
        return all(
            slope.size <= _MARGIN * slope.noise + floor
            for slopes, floor in ((self.directions, self.floor * length), (self.elements, self.floor))
            for slope in slopes.values()
        )

    def judge(self, claim: float, slope: Slope, absolute: float | None = None) -> Agreement:
        absolute = self._absolute if absolute is None else absolute
        if math.isinf(slope.noise):
            return Agreement.UNKNOWN
        sharp = slope.noise <= _SHARP * slope.size + absolute
        if not math.isfinite(claim):
            # An infinite output makes NaN of its zero weight, through no fault of backward.
            return Agreement.DIFFERS if sharp and self.differences.all_finite else Agreement.UNKNOWN
        excess = abs(claim - slope.value) - RELATIVE * max(slope.size, abs(slope.value)) - absolute
        if excess <= slope.noise and sharp:
            return Agreement.AGREES
        return Agreement.DIFFERS if excess > _MARGIN * (slope.noise + slope.blind) else Agreement.UNKNOWN

    def fits(self, gradient: Tensor) -> bool:
        """Return whether another gradient would have been right: where this one is wrong, and elsewhere."""
        if gradient.shape != self.claimed.shape:
            return False
        absolute = self.floor + min(ABSOLUTE, RELATIVE * float(gradient.abs().max()))
        verdicts = {
            place: self.judge(float(gradient[place]), slope, absolute) for place, slope in self.elements.items()
        }
        if Agreement.DIFFERS in verdicts.values() or all(
            verdicts[place] is not Agreement.AGREES for place in self.wrong
        ):
            return False
        return all(
            self.judge(float(gradient @ self.differences.direction(self.index, number)), slope) is not Agreement.DIFFERS
            for number, slope in self.directions.items()
        )

    def gradient_for(self, grad_output: Tensor) -> Tensor:
        """Return what backward gives the input for another incoming gradient, with zeros for None."""
        gradient = self.differences.mapping.gradients(grad_output)[self.index]
        return torch.zeros_like(self.claimed) if gradient is None else gradient

    def worst_entry(self, place: int, column: Tensor, grad_output: Tensor, whole: float) -> Entry:
        """Bisect an incoming gradient, for which the gradient at `place` is off by `whole`, down to one element."""
        span = self.differences.mapping.parts[self.part][1]
        start, stop = span.start, span.stop
        if not math.isfinite(whole):
            start = span.start + int(column[span].abs().argmax())
            stop = start + 1
        while stop - start > 1:
            middle = (start + stop) // 2
            piece = torch.zeros_like(column)
            piece[start:middle] = grad_output[start:middle]
            left = float(self.gradient_for(piece)[place] - piece @ column)
            start, stop, whole = (
                (start, middle, left) if abs(left) >= abs(whole - left) else (middle, stop, whole - left)
            )
        # Adding zero turns -0 into 0.
        claimed = float(self.gradient_for(one_hot(column, start))[place]) + 0.0
        return Entry(start, place, claimed, float(column[start]) + 0.0)

    def error_at(self, place: int) -> float:
        error = abs(float(self.claimed[place]) - self.elements[place].value)
        return math.inf if math.isnan(error) else error


def compare(
    differences: Differences,
    index: int,
    part: int,
    every_element: bool = False,
    settles: Callable[[Comparison, float], bool] | None = None,
) -> Comparison:
    """Compare the gradient that one output gives one input with finite differences.

    `settles` may decide it, given the best step, before the costly search for a wrong element.
    """
    gradient = differences.claimed(index, part)
    claimed = torch.zeros_like(differences.units[index]) if gradient is None else gradient
    comparison = Comparison(differences, index, part, claimed.where(differences.units[index] > 0, 0), gradient is None)
    movable = differences.units[index].nonzero().flatten()
    outcomes = []
    if every_element:
        places = movable.tolist()
    elif _is_wrong_where_flat(comparison):
        comparison.outcome = Agreement.DIFFERS
        return comparison
    else:
        step = _best_step(comparison)
        if _screen(comparison, step):
            comparison.outcome = Agreement.AGREES
            return comparison
        if settles and settles(comparison, step):
            return comparison
        outcomes = _search(comparison, step)
        places = _sample(comparison, movable)
    outcomes += [_settle(comparison, place) for place in places if place not in comparison.elements]
    comparison.wrong.sort(key=comparison.error_at, reverse=True)
    if comparison.wrong and comparison.is_flat and float(comparison.claimed.abs().max()) < ABSOLUTE:
        # What rounding leaves of terms that cancel.
        comparison.wrong.clear()
        comparison.outcome = Agreement.AGREES
    elif comparison.wrong:
        comparison.outcome = Agreement.DIFFERS
    elif differences.is_double and (entry := _small_wrong_entry(comparison, movable)):
        comparison.entry, comparison.wrong, comparison.outcome = entry, [entry.place], Agreement.DIFFERS
    elif outcomes.count(Agreement.AGREES) > outcomes.count(Agreement.DISPUTED):
        # Zeros that agree say nothing of the elements that could not be measured.
        measured = any(slope.size > comparison.floor for slope in comparison.elements.values())
        if measured or set(outcomes) == {Agreement.AGREES}:
            comparison.outcome = Agreement.AGREES
    return comparison


def compare_nearby(comparison: Comparison) -> Comparison | None:
    """Return the same comparison a few percent away, if the function allows it."""
    with suppress(Raised, Inconclusive):
        if nudged := comparison.differences.nudged:
            return compare(nudged, comparison.index, comparison.part, every_element=not comparison.directions)
    return None


def _is_wrong_where_flat(comparison: Comparison) -> bool:
    """Settle the commonest disagreement, a surrogate for a step function, without a search."""
    differences, index = comparison.differences, comparison.index
    largest = comparison.claimed.abs().nan_to_num(0, 0, 0).max(0)
    if not differences.is_double or float(largest.values) < ABSOLUTE:
        return False
    slope = differences.along(index, 0, differences.steps[0])[comparison.part]
    if slope.size or slope.noise or _settle(comparison, int(largest.indices)) is not Agreement.DIFFERS:
        return False
    comparison.directions[0] = slope
    return True


def _small_wrong_entry(comparison: Comparison, movable: Tensor) -> Entry | None:
    """Find an entry that is outside torch's tolerance, in the columns whose sums are close but not equal."""
    differences = comparison.differences

    def is_off(place: int) -> bool:
        slope = differences.at(comparison.index, place, differences.steps[0])[comparison.part]
        return abs(float(comparison.claimed[place]) - slope.value) > ABSOLUTE / 4 + _MARGIN * slope.noise

    places = [place for place in comparison.elements if is_off(place)]
    if places and len(movable) <= _ALL_COLUMNS:
        places += [place for place in movable.tolist() if place not in places]
    return next(filter(None, (_wrong_entry(comparison, place) for place in places)), None)


def _wrong_entry(comparison: Comparison, place: int) -> Entry | None:
    differences, index = comparison.differences, comparison.index
    direction, step = one_hot(comparison.claimed, place), differences.steps[0] * float(differences.units[index][place])
    try:
        column, error = differences.derivative(index, direction, step)
        if not (column + error).isfinite().all():
            return None
        rounding = differences.mapping.base.nan_to_num(0, 0, 0).abs() * (differences.precision / step)
        noise = error + rounding * (column != 0) + 1e-11 * float(column.abs().max())
        allowed = ABSOLUTE + RELATIVE * column.abs() + _MARGIN * noise
        # With these weights, each entry's error counts in multiples of its own tolerance.
        grad_output = differences.grad_output_for(comparison.part) * (ABSOLUTE / allowed)
        whole = float(comparison.gradient_for(grad_output)[place] - grad_output @ column)
        if abs(whole) <= ABSOLUTE / 2:
            return None
        entry = comparison.worst_entry(place, column, grad_output, whole)
        # A much longer step shows a slope that rounding hid from the short one.
        longer = float(differences.derivative(index, direction, 1e3 * _GOLDEN * step)[0][entry.row])
    except Raised:  # A step left the function's domain.
        return None
    off = abs(entry.claimed - entry.measured)
    if not (off > float(allowed[entry.row]) and abs(longer - entry.measured) < off / _MARGIN):
        return None
    comparison.elements.setdefault(place, differences.at(index, place, differences.steps[0])[comparison.part])
    return entry


def _best_step(comparison: Comparison) -> float:
    differences = comparison.differences
    blur = {}
    for step in differences.steps:
        slope = differences.along(comparison.index, 0, step)[comparison.part]
        if slope.noise <= math.sqrt(differences.precision) * 10 * slope.size and (
            slope.size or not comparison.claimed.any()
        ):
            return step
        blur[step] = slope.noise / slope.size if slope.size else math.inf
    return min(blur, key=blur.__getitem__)


def _is_close(comparison: Comparison, claim: float, slope: Slope) -> bool:
    """Return whether a slope agrees closely. One wrong element is a small share of a sum over millions."""
    differences = comparison.differences
    allowed = math.sqrt(differences.precision) * 10 * slope.size
    if differences.is_double and (unit := typical_size(differences.units[comparison.index])):
        # However large the other entries are, one that is off by torch's absolute tolerance must show.
        allowed = min(allowed, max(ABSOLUTE * unit / 4, _MARGIN * min(slope.noise, 10 * slope.rounding)))
    return math.isfinite(slope.noise) and abs(claim - slope.value) <= allowed


def _screen(comparison: Comparison, step: float) -> bool:
    differences, close = comparison.differences, True
    for number in range(_DIRECTIONS):
        slope = comparison.directions[number] = differences.along(comparison.index, number, step)[comparison.part]
        claim = float(comparison.claimed @ differences.direction(comparison.index, number))
        close &= _is_close(comparison, claim, slope)
    return close


def _search(comparison: Comparison, step: float) -> list[Agreement]:
    """Halve a direction, keeping the half that disagrees more. A kink attracts the search too, so it is repeated."""
    differences, index = comparison.differences, comparison.index
    direction = differences.direction(index, 0)
    grad_output, claimed = differences.grad_output_for(comparison.part), comparison.claimed.nan_to_num(0, 0, 0)

    def gap(start: int, stop: int) -> float:
        piece = torch.zeros_like(direction)
        piece[start:stop] = direction[start:stop]
        return float(claimed @ piece - grad_output @ differences.rough(index, piece, step).nan_to_num(0, 0, 0))

    outcomes: list[Agreement] = []
    while len(outcomes) < _SEARCHES and not comparison.wrong and math.isfinite(comparison.directions[0].noise):
        start, stop = 0, len(direction)
        whole = gap(start, stop)
        while stop - start > 1:
            middle = (start + stop) // 2
            left = gap(start, middle)
            start, stop, whole = (
                (start, middle, left) if abs(left) >= abs(whole - left) else (middle, stop, whole - left)
            )
        if not direction[start]:
            break
        outcomes.append(_settle(comparison, start))
        direction[start] = 0
        if outcomes[-1] is Agreement.AGREES and abs(whole) <= comparison.directions[0].noise / _MARGIN:
            break  # All that was left to find is noise.
    return outcomes


def _sample(comparison: Comparison, movable: Tensor) -> list[int]:
    """Choose elements to measure: the largest gradient or a NaN, some at random, and some away from a kink at zero."""
    if len(movable) <= 2 * _SAMPLES:
        return movable.tolist()
    places = [int(comparison.claimed.abs().nan_to_num(math.inf).argmax())]
    nonzero = movable[comparison.differences.mapping.point[comparison.index][movable] != 0]
    for seed, pool in enumerate((movable, nonzero if len(nonzero) else movable)):
        shares = signed_noise(_SAMPLES // 2, seed).abs() - 1.25
        places += pool[(shares * (len(pool) - 1)).long()].tolist()
    return [place for place in dict.fromkeys(places) if comparison.differences.units[comparison.index][place]]


def _settle(comparison: Comparison, place: int) -> Agreement:
    """Decide one element, trying further step sizes as needed."""
    claim = float(comparison.claimed[place])
    slopes: list[Slope] = []
    against: list[Slope] = []
    for step in comparison.differences.steps:
        slope = comparison.differences.at(comparison.index, place, step)[comparison.part]
        outcome = comparison.judge(claim, slope)
        if outcome is Agreement.AGREES:
            if against:
                return Agreement.DISPUTED
            comparison.elements[place] = slope
            return outcome
        slopes.append(slope)
        if outcome is Agreement.DIFFERS:
            against.append(slope)
    for first, second in combinations(sorted(against, key=lambda slope: slope.noise + slope.blind), 2):
        gap = abs(claim - first.value) if math.isfinite(claim) else math.inf
        # Steps below an inner rounding all see a flat function. A longer one then sides with backward.
        doubted = any(abs(claim - other.value) < gap / 2 and other.noise < gap for other in slopes)
        if doubted or not _corroborate(first, second, gap):
            continue
        # Both steps may be multiples of the function's period, but hardly this one too.
        third = comparison.differences.at(comparison.index, place, first.step * _GOLDEN)[comparison.part]
        if _corroborate(first, third, gap):
            comparison.elements[place] = first
            comparison.wrong.append(place)
            return Agreement.DIFFERS
    return Agreement.DISPUTED if against else Agreement.UNKNOWN


def _corroborate(first: Slope, second: Slope, gap: float) -> bool:
    """Return whether two slopes confirm each other. Steps longer than a period give ones that are small but unlike."""
    if any(slope.noise > _RESOLVED * slope.size + _MARGIN * slope.rounding for slope in (first, second)):
        return False
    apart = abs(first.value - second.value)
    return _MARGIN * apart < gap and apart <= _RESOLVED * first.size + _MARGIN * (first.rounding + second.rounding)
