"""Tensors outside a call's arguments that a replay may write to, with the values to put back."""

from collections.abc import Callable, Iterable

from torch import Tensor

from autograd_lint.torch_compat.dispatch import memory_of, version_restorer
from autograd_lint.torch_compat.modes import without_torch_function
from autograd_lint.trials.data.strides import unexpanded
from autograd_lint.trials.data.values import is_ordinary, same_values

# A raw kernel can write to any tensor that its Function reaches. This much of them is kept, the nearest first.
_REACHABLE_BYTES = 2**27


class KeptTensors:
    """The values that some tensors had before any replay wrote to them."""

    def __init__(self) -> None:
        self._undo: dict[tuple[object, ...], Callable[[], bool]] = {}

    def keep_reachable(self, tensors: Iterable[Tensor]) -> None:
        room = _REACHABLE_BYTES
        for tensor in tensors:
            if not tensor.requires_grad and is_ordinary(tensor) and (size := tensor.numel() * tensor.itemsize) <= room:
                room -= size
                self.keep(tensor)

    def keep(self, tensor: Tensor) -> None:
        with without_torch_function():
            if not is_ordinary(tensor) or tensor.is_inference():
                return
            key = memory_of(tensor), tensor.storage_offset(), tensor.shape, tensor.stride()
            if key in self._undo:
                return
            memory = unexpanded(tensor.data, tensor.stride())
            before, restore_version = memory.to("cpu", copy=True), version_restorer(tensor)

        def undo() -> bool:
            restore_version()
            if not is_ordinary(memory) or same_values(memory.cpu(), before):
                return False
            memory.copy_(before)
            return True

        self._undo[key] = undo

    @property
    def undoers(self) -> list[Callable[[], bool]]:
        """Functions that each restore a tensor and say whether it had changed, the latest first, as two may overlap."""
        return list(reversed(self._undo.values()))
