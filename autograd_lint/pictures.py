"""What the HTML report shows of one Function's trials, as JSON that any process can hold without torch."""

import os
from collections.abc import Callable
from typing import TypedDict

# None stands for NaN and infinity.
Grid = list[list[float | None]]


class HeatMaps(TypedDict):
    """A wrong result beside the right one, as a matrix whose columns are the last dimension."""

    code: str
    # The result, such as "the gradient for `x`", and the call.
    title: str
    call: str
    shape: list[int]
    # Where the right values come from, and how the elements that are shown were chosen.
    expected_from: str
    selection: str
    rows: list[int]
    columns: list[int]
    got: Grid
    expected: Grid


class SlopePlot(TypedDict):
    """An elementwise Function at evenly spaced values of one input."""

    name: str
    points: list[float]
    output: list[float | None]
    # The curves, by their label. The last is backward's.
    slopes: dict[str, list[float | None]]


class TrialRow(TypedDict):
    """One trial's worst ending over the calls that it was run on."""

    name: str
    code: str
    # "passed", "failed" or "no result".
    result: str
    calls: int
    reason: str


class TrialDetails(TypedDict):
    """All that the report has about a Function beyond its verdict and findings."""

    calls: list[str]
    trials: list[TrialRow]
    heat_maps: list[HeatMaps]
    plot: SlopePlot | None


def details_key(name: str, path: str) -> str:
    """Return the key of a Function that a test has given to `verify`, from its name and its file."""
    return f"{name} {os.path.realpath(path)}"


# While a report is wanted, each is told the key and the details of every call of `autograd_lint.verify`.
details_listeners: list[Callable[[str, TrialDetails], None]] = []
