"""The tensors that one replay gets in place of the user's: other values, but the same type and Python attributes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import flatten
from autograd_lint.torch_compat.internals import on_memory_of
from autograd_lint.trials.case import Input, dtype_name
from autograd_lint.trials.data.cloning import clone_whole
from autograd_lint.trials.data.strides import Strides, dense, laid_out, overlaps
from autograd_lint.trials.data.values import disguised, dispatches, is_ordinary, is_packed, same_values
from autograd_lint.trials.errors import Unsupported


class Copy:
    """The stand-in for one input in one replay."""

    def __init__(self, leaf: Tensor, passed: Tensor) -> None:
        # The tensor to differentiate for.
        self.leaf = leaf
        # What the function is given: where possible a descendant of the leaf, to allow edits in place.
        self.passed = passed

    @property
    def tensors(self) -> list[Tensor]:
        """The leaf, the tensor that is passed, and the tensors among its attributes."""
        held = flatten(list(attributes_of(self.passed).values()))[0]
        return [self.leaf, self.passed, *filter(is_tensor, held)]


def copy_of(
    given: Input, values: Tensor | None, dtype: torch.dtype, strides: Strides | None, *, trains: bool, room: int
) -> Copy:
    """Return a fresh copy of an input. None for `values` or `strides` keeps the original's."""
    original = given.original
    if values is None and dtype == original.dtype and strides is None and not is_ordinary(original):
        twin = clone_whole(original).requires_grad_(trains)
        return Copy(twin, twin)
    placed = arranged(given, values, dtype, strides, room)
    if not is_ordinary(original):
        twin = disguised(placed, original)
        if not dispatches(original):
            _copy_attributes(original, twin)
        return Copy(twin.requires_grad_(trains), twin)
    if isinstance(original, Parameter) or not trains or overlaps(placed.shape, placed.stride()):
        leaf = passed = on_memory_of(type(original), placed, trains)
    else:
        leaf = _leaf_of(placed)
        passed = disguised(placed, original)
    _copy_attributes(original, passed)
    return Copy(leaf, passed)


def _leaf_of(placed: Tensor) -> Tensor:
    """Make a tensor the descendant of a new leaf that gets its gradient, and return that leaf."""
    if is_packed(placed.dtype):
        leaf = placed.clone().requires_grad_()
        placed.copy_(leaf)
    else:
        # Adding minus zero changes no value, and an expanded leaf takes no memory.
        leaf = placed.new_full((), -0.0).expand(placed.shape).detach().requires_grad_()
        placed.add_(leaf)
    return leaf


def arranged(given: Input, values: Tensor | None, dtype: torch.dtype, strides: Strides | None, room: int) -> Tensor:
    """Return plain values on the input's device, by default in its layout."""
    try:
        wanted = (given.values if values is None else values).to(dtype=dtype).to(given.values.device)
    except TypeError as error:
        raise Unsupported(f"its device has no {dtype_name(dtype)}") from error
    placed = laid_out(wanted, given.strides if strides is None else strides, room, given.offset)
    # Elements that share their memory cannot all take a step of their own.
    if values is not None and overlaps(placed.shape, placed.stride()) and not same_values(placed, wanted):
        return laid_out(wanted, dense(wanted.shape), room, given.offset)
    return placed


def _copy_attributes(original: Tensor, twin: Tensor) -> None:
    vars(twin).update({name: _attribute(value) for name, value in vars(original).items()})


def _attribute(value: Any) -> object:
    """Copy an attribute that is a tensor, since a fused kernel may add to it without torch's knowledge."""
    return value.clone() if type(value) is Tensor and is_ordinary(value) and not value.requires_grad else value
