"""Other values for a tensor of a call, and tensors for arguments that the call left out."""

from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor

from autograd_lint.trials.data.values import signed_noise, uniform


class Change(Enum):
    """A change to a tensor's values. Each value words it, for a tensor's name and the edit's number."""

    PEAK = "values up to {number:g} in `{name}`"
    SHIFT = "values near {number:g} in `{name}`"
    OUTLIER = "one value of {number:g} in `{name}`"
    ZERO_ROW = "a row of zeros in `{name}`"
    TIES = "ties in `{name}`"
    # A weight that is still all ones hides every place where it is left out.
    UNEQUAL = "unequal values in `{name}`"
    REPEAT = "a repeated index in `{name}`"
    SEGMENTS = "unequal segments in `{name}`"
    LOGARITHMS = "logarithms in `{name}`"
    EXPONENTIALS = "exponentials in `{name}`"
    MARKER = "the value {number:g} in `{name}`"


class ValueEdit(NamedTuple):
    """A change to the values of one input, which goes by its number."""

    target: int
    change: Change
    number: float = 0

    def applied(self, source: Tensor) -> Tensor:
        values = source.clone(memory_format=torch.contiguous_format)
        flat, rows = values.view(-1), values.view(-1, values.shape[-1] if values.dim() else 1)
        if self.change is Change.PEAK:
            return (values.double() * (self.number / (float(values.abs().max()) or 1))).to(source.dtype)
        if self.change is Change.SHIFT:
            return values + self.number
        if self.change is Change.LOGARITHMS:
            return values.clamp(min=torch.finfo(values.dtype).tiny).log()
        if self.change is Change.EXPONENTIALS:
            return values.exp()
        if self.change is Change.UNEQUAL:
            noise = signed_noise(len(flat), self.target).view(values.shape).to(values) / 5
            return values * (1 + noise) if values.any() else noise
        if self.change is Change.OUTLIER:
            flat[0] = self.number
        elif self.change is Change.ZERO_ROW:
            rows[0] = 0
        elif self.change is Change.TIES:
            # Along every dimension, both the largest and the smallest value are there twice.
            for dim in (dim for dim, extent in enumerate(values.shape) if extent > 1):
                values = values.index_select(dim, torch.arange(values.shape[dim], device=values.device) // 2)
        elif self.change is Change.SEGMENTS:
            flat[1] = (flat[1] + 1) // 2
        elif self.change is Change.REPEAT:
            rows[:, -1] = rows[:, 0]
        else:
            flat[1::3] = self.number
        return values


class Filling(Enum):
    """What a tensor holds that the search makes up."""

    # Between 0 and 1, which suits a weight, a bias, a probability and a state.
    FRACTIONS = "fractions"
    ZEROS_AND_ONES = "zeros and ones"
    MASK = "mask"
    # Zeros and then ones, which are valid as classes and as the numbers of sequences.
    INDICES = "indices"
    # Three offsets along a dimension of the extent that the shape gives.
    OFFSETS = "offsets"


class NewTensor(NamedTuple):
    """A tensor for an argument that was None."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    filling: Filling = Filling.FRACTIONS
    trains: bool = False
    # A value that the code looks for, to put in some places.
    marker: int | None = None

    def made(self, shape: tuple[int, ...], seed: int) -> Tensor:
        if self.filling is Filling.OFFSETS:
            values = torch.tensor([0, (shape[0] + 1) // 3, shape[0]], device="cpu")
        elif self.filling is Filling.FRACTIONS:
            values = 0.2 + 0.7 * uniform(shape, 100 + seed)
        elif self.filling is Filling.INDICES:
            values = (2 * torch.arange(shape[-1], device="cpu") // shape[-1]).expand(shape).contiguous()
        else:
            values = (torch.arange(torch.Size(shape).numel(), device="cpu") % 3 != 1).view(shape)
        if self.marker is not None:
            values = ValueEdit(0, Change.MARKER, self.marker).applied(values)
        return values.to(self.dtype).to(self.device).requires_grad_(self.trains)
