"""Keeping an eye on a tensor without keeping it alive."""

import weakref

from torch import Tensor

from autograd_lint.torch_compat.internals import NEEDS_RECLAIMING, address, reclaim, version


class Hold(weakref.ref[Tensor]):
    """A weak reference that knows the tensor's version, and that `swap_tensors` overlooks while the hooks are on."""

    __slots__ = ("_address", "version")

    def __init__(self, tensor: Tensor) -> None:
        self._address = address(tensor)
        self.version = version(tensor)

    def get(self) -> Tensor | None:
        """None if it is gone, or has been swapped for another."""
        if (tensor := self()) is None:
            return None
        if NEEDS_RECLAIMING:
            reclaim(tensor)
        return tensor if address(tensor) == self._address else None

    def edited(self) -> Tensor | None:
        """The tensor, if it has been edited in place since."""
        tensor = self.get()
        return tensor if tensor is not None and version(tensor) != self.version else None
