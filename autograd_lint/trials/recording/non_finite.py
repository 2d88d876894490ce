"""Look at every real call for NaN and Inf, by one sum for each result. An accelerator is not made to wait for it."""

import cmath
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from autograd_lint.tensors.predicates import PLAIN
from autograd_lint.trials.data.values import is_ordinary

_BATCH = 512
# An overflow of float16 is what a loss scaler is looking for.
_SUMMED = frozenset({torch.float32, torch.float64, torch.bfloat16, torch.complex64, torch.complex128})
# By position. None where it cannot be told.
Totals = dict[int, Tensor] | None


def totals(values: Sequence[Any]) -> Totals:
    found = {}
    for position, value in enumerate(values):
        if isinstance(value, Tensor) and (value.dtype.is_floating_point or value.dtype.is_complex):
            if type(value) not in PLAIN or value.dtype not in _SUMMED or not is_ordinary(value):
                return None
            found[position] = (value.detach() if value.requires_grad else value).sum()
    return found


def not_finite(found: Totals) -> dict[int, str]:
    """Return "NaN" or "Inf" for each position whose sum is not finite."""
    numbers = {position: complex(total.item()) for position, total in (found or {}).items()}
    return {n: "NaN" if cmath.isnan(number) else "Inf" for n, number in numbers.items() if not cmath.isfinite(number)}


def is_on_host(found: Totals) -> bool:
    return all(total.device.type == "cpu" for total in (found or {}).values())


class Backlog:
    """Readings of an accelerator's sums, which are made many at a time."""

    def __init__(self) -> None:
        self._readings: list[Callable[[], None]] = []

    def add(self, reading: Callable[[], None]) -> None:
        self._readings.append(reading)
        if len(self._readings) >= _BATCH:
            self.clear()

    def clear(self) -> None:
        readings, self._readings = self._readings, []
        for reading in readings:
            reading()
