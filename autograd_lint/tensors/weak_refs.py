"""This module follows a tensor without keeping it alive."""

import weakref

from torch import Tensor

from autograd_lint.torch_compat.internals import NEEDS_RECLAIMING, address, reclaim, version_counter


class WeakTensorRef(weakref.ref[Tensor]):
    """A weak reference that knows the tensor's version, and that `swap_tensors` overlooks while the hooks are on."""

    __slots__ = ("_address", "version")

    def __init__(self, tensor: Tensor) -> None:
        self._address = address(tensor)
        try:
            self.version: int | None = version_counter(tensor)
        except RuntimeError:
            self.version = None

    def get(self) -> Tensor | None:
        """Return the tensor, or None if it is gone or has been swapped for another."""
        if (tensor := self()) is not None and NEEDS_RECLAIMING:
            reclaim(tensor)
        return tensor if tensor is not None and address(tensor) == self._address else None

    def edited(self) -> Tensor | None:
        """Return the tensor, if it has been edited in place since."""
        tensor = None if self.version is None else self.get()
        return tensor if tensor is not None and version_counter(tensor) != self.version else None
