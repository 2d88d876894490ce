"""Give backward the same incoming gradient in other memory layouts. torch's own checks pass only contiguous ones."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from autograd_lint.numeric.causes import Cause
from autograd_lint.numeric.comparison import RELATIVE
from autograd_lint.numeric.differences import Differences
from autograd_lint.numeric.subject import BackwardFailed, Layout

_HELP = "begin backward with `grad = grad.contiguous()`"


@dataclass(frozen=True)
class StrideFault:
    cause: Cause
    # The input whose gradient changes, or else the exception that backward raises.
    index: int | None = None
    error: BaseException | None = None


def _transposed(gradient: Tensor) -> Tensor:
    order = list(reversed(range(gradient.dim())))
    return gradient.permute(order).contiguous().permute(order)


def _sliced(gradient: Tensor) -> Tensor:
    return torch.stack([gradient, gradient + 1], dim=-1)[..., 0]


def _constant(gradient: Tensor) -> Tensor:
    return gradient.flatten()[0].expand(gradient.shape).contiguous()


def _expanded(gradient: Tensor) -> Tensor:
    # It keeps its full storage, so that a kernel that ignores the strides reads wrong values rather than crashing.
    return gradient.as_strided(gradient.shape, [0] * gradient.dim())


# Each layout, a contiguous one with the same values, and how it comes about.
_LAYOUTS: tuple[tuple[Layout, Layout | None, str], ...] = (
    (_transposed, None, "transposed"),
    (_sliced, None, "a slice, as after cat or stack"),
    (_expanded, _constant, "expanded, as after sum"),
)


def differing(first: list[Tensor | None], second: list[Tensor | None]) -> int | None:
    """The first input whose two gradients differ by more than another order of summation explains."""
    for index, (one, other) in enumerate(zip(first, second, strict=True)):
        if one is not None and other is not None and len(one):
            margin = 1e-5 * float(one.nan_to_num(0, 0, 0).abs().max())
            if not torch.isclose(one, other, rtol=RELATIVE, atol=margin + 1e-6, equal_nan=True).all():
                return index
    return None


def stride_faults(differences: Differences) -> Iterator[StrideFault]:
    subject, incoming = differences.subject, differences.incoming
    usual = subject.gradients(incoming)
    if differing(usual, subject.gradients(incoming)) is not None:
        return  # A backward that does not repeat itself proves nothing by differing.
    for layout, reference, origin in _LAYOUTS:
        if layout is _expanded and not incoming.all():
            continue  # Outputs that are not finite must keep their weight of zero.
        situation = f"a non-contiguous incoming gradient ({origin})"
        expected = subject.gradients(incoming, reference) if reference else usual
        try:
            index = differing(expected, subject.gradients(incoming, layout))
        except BackwardFailed as failure:
            text = f"backward raises only for {situation}: {headline(failure.__cause__).partition(' (at least')[0]}"
            yield StrideFault(Cause("strides", text, _HELP), error=failure.__cause__)
        else:
            if index is not None:
                text = f"the gradient for `{subject.inputs[index].name}` is wrong only for {situation}"
                yield StrideFault(Cause("strides", text, _HELP), index)


def headline(error: BaseException | None) -> str:
    """An exception on one line."""
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
