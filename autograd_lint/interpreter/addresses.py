"""Remember the tensors whose address the program has taken, since a kernel may get it as a number in a table."""

import weakref
from typing import Any

from autograd_lint.interpreter.trace import KernelArgument

# For each address, a weak reference to its storage, and the shape of the tensor that starts there.
_taken: dict[int, tuple["weakref.ref[Any]", tuple[int, ...]]] = {}


def remember(address: int, storage: Any, shape: tuple[int, ...]) -> None:
    """Note a result of `data_ptr()`, until its storage is freed."""
    _taken[address] = weakref.ref(storage, lambda _: _taken.pop(address, None)), shape


def tensor_at(address: int) -> tuple[KernelArgument, Any] | None:
    """Return the living tensor whose `data_ptr()` this was, with its storage."""
    if (entry := _taken.get(address)) is None or (storage := entry[0]()) is None:
        return None
    start, size = storage.data_ptr(), storage.nbytes()
    # A storage that is resized moves.
    if not start <= address < start + size:
        return None
    return KernelArgument("data_ptr()", address, start, size, entry[1]), storage
