"""This module reads the private state of tensors and of the nodes of their graphs."""

import re
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from operator import attrgetter, methodcaller
from typing import Any

import torch
from torch import Tensor

_C: Any = torch._C
# Older torch must be told that Python owns a tensor again when it comes out of a weak reference.
NEEDS_RECLAIMING = torch.__version__ < "2.10"
_NON_LEAF_WARNING = ("ignore", re.compile("The .grad attribute of a Tensor that is not a leaf"), UserWarning, None, 0)

# Of the C++ tensor, which `swap_tensors` exchanges under a Python object.
address: Callable[[Tensor], int] = attrgetter("_cdata")
# It raises for an inference tensor.
version_counter: Callable[[Tensor], int] = attrgetter("_version")
reclaim = methodcaller("_fix_weakref")
# Of a node, in the order of their making.
sequence_number = methodcaller("_sequence_nr")
is_batched = _C._functorch.is_batchedtensor


def versions(values: Iterable[Any]) -> list[int | None]:
    """Return each tensor's version counter, with None for an inference tensor and for what is no tensor."""
    found: list[int | None] = []
    for value in values:
        try:
            found.append(value._version if type(value) is Tensor or issubclass(type(value), Tensor) else None)
        except RuntimeError:
            found.append(None)
    return found


def version(tensor: Tensor) -> int | None:
    try:
        return tensor._version
    except RuntimeError:
        return None


def root_of(tensor: Tensor) -> Tensor:
    """Return the base of a view, or the tensor itself."""
    return tensor if tensor._base is None else tensor._base


def have_one_storage(first: Tensor, second: Tensor) -> bool:
    return bool(_C._has_storage(first) and _C._has_storage(second) and _C._is_alias_of(first, second))


def is_transformed(tensor: Tensor) -> bool:
    """Return whether torch.func, or the older vmap of `is_grads_batched`, has wrapped a tensor."""
    return bool(_C._functorch.is_functorch_wrapped_tensor(tensor) or "Batched" in _C._dispatch_key_set(tensor))


def unwrap_transforms(tensor: Tensor) -> Tensor:
    """Return what lies under the wrappers of torch.func: for vmap, the whole batch."""
    while _C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _C._functorch.get_unwrapped(tensor)
    return tensor


def start_of(value: Any) -> int:
    """Return the address of a plain tensor's first element, or 0 if there is none."""
    return value.data_ptr() if type(value) in (Tensor, torch.nn.Parameter) and _C._has_storage(value) else 0


def next_sequence_number() -> int:
    """Return the sequence number that the next node made on this thread will have."""
    return int(_C._autograd._get_sequence_nr())


def is_newest(node: Any) -> bool:
    """Return whether no node has been made on this thread since.

    A tensor that is being saved is then that node's output.
    """
    return node is not None and node._sequence_nr() == next_sequence_number() - 1


def without_subclass(tensor: Tensor) -> Tensor:
    """Return a plain tensor on a subclass's own storage."""
    with _C._DisableTorchDispatch():
        return Tensor._make_subclass(Tensor, tensor)


def on_memory_of(cls: type[Tensor], values: Tensor, requires_grad: bool = False) -> Tensor:
    """Return a new leaf of any class, made without its constructor."""
    return Tensor._make_subclass(cls, values, requires_grad)


def without_storage(
    cls: type[Tensor], shape: torch.Size, strides: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """Return a blank wrapper subclass."""
    return Tensor._make_wrapper_subclass(cls, shape, strides=strides, dtype=dtype, device=device)


def own_tensors(module: torch.nn.Module) -> dict[str, Any]:
    return {**module._parameters, **module._buffers}


def saved_inputs(node: Any) -> list[Tensor]:
    """Return the tensors that a node has saved, without running an unpack hook. Older torch shows none."""
    found = []
    for name in _saved_fields(type(node)):
        # A node that an earlier pass has freed raises.
        with suppress(RuntimeError):
            saved = getattr(node, name)
            found += [getattr(one, "data", None) for one in (saved if isinstance(saved, tuple) else (saved,))]
    return [tensor for tensor in found if isinstance(tensor, Tensor)]


def _saved_fields(kind: type) -> list[str]:
    return [name for base in kind.__mro__ for name in vars(base) if name.startswith("_raw_saved_")]


def has_grad(tensor: Tensor) -> bool:
    """Return whether a non-leaf has a `.grad`, without the warning that torch gives when it has none."""
    # `catch_warnings` is not safe on autograd's threads, and makes the program's own warnings show again.
    filters: Any = warnings.filters
    filters.insert(0, _NON_LEAF_WARNING)
    try:
        return tensor.grad is not None
    finally:
        filters.remove(_NON_LEAF_WARNING)


def is_wanted(node: Any) -> bool:
    """Return whether the pass under way has a use for the gradient that flows into a node."""
    try:
        return bool(_C._will_engine_execute_node(node))
    except RuntimeError:
        # It refuses a leaf that autograd.grad was asked for, and a backward that is called by hand.
        return True
