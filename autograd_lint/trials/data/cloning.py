"""Copying a tensor of any construction, without running any code of its class."""

from typing import Any

import torch
from torch import Tensor

from autograd_lint.adapters.subclasses import has_own_data
from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import flatten, with_attributes
from autograd_lint.torch_compat.internals import on_memory_of
from autograd_lint.torch_compat.modes import without_torch_function
from autograd_lint.trials.data.strides import laid_out
from autograd_lint.trials.data.values import Blank, dispatches, has_memory, own_values
from autograd_lint.trials.errors import Inconclusive


def clone_whole(tensor: Tensor, enclosing: tuple[int, ...] = ()) -> Tensor:
    """Return a new leaf with a tensor's type, layout and values, and with copies of the tensors in its attributes."""
    if tensor.is_meta or tensor.is_nested:
        raise Inconclusive("meta, nested and quantized tensors have no plain values")
    is_strided = tensor.layout is torch.strided and not tensor.is_quantized
    own = copy = None
    if dispatches(tensor) and not has_own_data(tensor):
        strides = tensor.stride() if is_strided else ()
        twin = Blank(type(tensor), tensor.shape, strides, tensor.dtype, tensor.device).holding({})
    elif is_strided and not has_memory(tensor):
        raise Inconclusive("the memory of one of its tensors has been freed")
    else:
        own = own_values(tensor)
        copy = laid_out(own, tensor.stride()) if is_strided else own.clone()
        twin = on_memory_of(type(tensor), copy)
    outer = (*enclosing, id(tensor))
    for name, held in attributes_of(tensor).items():
        leaves, structure = flatten(held)
        copies = (clone_whole(leaf, outer) if is_tensor(leaf) and id(leaf) not in outer else leaf for leaf in leaves)
        with_attributes(twin, {name: copy if own is not None and is_alias(held, own) else structure.fill(copies)})
    with without_torch_function():
        return twin.requires_grad_(tensor.requires_grad)


def is_alias(held: Any, own: Tensor) -> bool:
    """Return whether an attribute of a tensor is that tensor's own memory under another name."""
    if type(held) is not Tensor or held.layout is not torch.strided or own.layout is not torch.strided:
        return False
    return (held.data_ptr(), held.shape, held.stride()) == (own.data_ptr(), own.shape, own.stride())
