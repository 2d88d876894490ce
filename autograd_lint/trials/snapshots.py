"""A tensor of any construction, kept in host memory. Neither taking nor restoring it runs any code of its class."""

from typing import Any

import torch
from torch import Tensor

from autograd_lint.adapters.subclasses import has_own_data
from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import Structure, flatten, with_attributes
from autograd_lint.torch_compat.internals import on_memory_of
from autograd_lint.torch_compat.modes import without_torch_function
from autograd_lint.trials.data.strides import laid_out, unexpanded
from autograd_lint.trials.data.values import Blank, dispatches, has_memory, own_values
from autograd_lint.trials.errors import Inconclusive

# Stands for an attribute that is the tensor's own memory under another name.
_OWN_MEMORY = "own memory"


class Snapshot:
    def __init__(self, tensor: Tensor, enclosing: tuple[int, ...] = ()) -> None:
        if tensor.is_meta or tensor.is_nested:
            raise Inconclusive("meta, nested and quantized tensors have no plain values")
        self._requires_grad = tensor.requires_grad
        self._is_strided = tensor.layout is torch.strided and not tensor.is_quantized
        strides = tensor.stride() if self._is_strided else ()
        self._blank = Blank(type(tensor), tensor.shape, strides, tensor.dtype, tensor.device)
        self._values: Tensor | None = None
        own = None
        if not dispatches(tensor) or has_own_data(tensor):
            if self._is_strided and not has_memory(tensor):
                raise Inconclusive("the memory of one of its tensors has been freed")
            own = own_values(tensor)
            self._values = (unexpanded(own, strides) if self._is_strided else own).to("cpu", copy=True)
        self._attributes: dict[str, tuple[list[Any], Structure] | str] = {}
        for name, held in attributes_of(tensor).items():
            if own is not None and is_alias(held, own):
                self._attributes[name] = _OWN_MEMORY
            else:
                leaves, structure = flatten(held)
                outer = (*enclosing, id(tensor))
                kept = [Snapshot(leaf, outer) if is_tensor(leaf) and id(leaf) not in outer else leaf for leaf in leaves]
                self._attributes[name] = kept, structure

    @property
    def values(self) -> Tensor | None:
        """On the host. None for a wrapper, whose values are its own affair."""
        if self._values is None or not self._is_strided:
            return None
        return self._values.expand(self._blank.shape)

    def restore(self) -> Tensor:
        """A new leaf on the original's device, with its type, strides and attributes."""
        blank, own = self._blank, None
        if self._values is None:
            tensor = blank.holding({})
        else:
            own = self._values.to(blank.device, copy=not self._is_strided)
            if self._is_strided:
                own = laid_out(own.expand(blank.shape), blank.strides)
            tensor = on_memory_of(blank.type, own)
        for name, kept in self._attributes.items():
            if isinstance(kept, str):
                with_attributes(tensor, {name: own})
            else:
                leaves = (leaf.restore() if isinstance(leaf, Snapshot) else leaf for leaf in kept[0])
                with_attributes(tensor, {name: kept[1].fill(leaves)})
        with without_torch_function():
            return tensor.requires_grad_(self._requires_grad)


def is_alias(held: Any, own: Tensor) -> bool:
    """Return whether an attribute of a tensor is that tensor's own memory under another name."""
    if type(held) is not Tensor or held.layout is not torch.strided or own.layout is not torch.strided:
        return False
    return (held.data_ptr(), held.shape, held.stride()) == (own.data_ptr(), own.shape, own.stride())
