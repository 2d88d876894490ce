"""This module answers questions about a tensor without running any operator."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from autograd_lint.torch_compat.internals import have_one_storage, is_transformed, root_of
from autograd_lint.torch_compat.modes import is_dispatch_mode_on

# Types that hold no tensor.
ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), slice, torch.Size, torch.dtype, torch.device})
PLAIN = frozenset({Tensor, Parameter})
PLAIN_OR_ATOM = ATOMS | PLAIN


def is_tensor(value: object) -> bool:
    # isinstance would ask a proxy for its __class__.
    return issubclass(type(value), Tensor)


def is_tensor_like(value: object) -> bool:
    return hasattr(type(value), "__torch_function__") and not is_tensor(value)


def is_inexact(value: Any) -> bool:
    """Return whether a value is a tensor whose dtype can have a gradient."""
    return is_tensor(value) and (value.dtype.is_floating_point or value.dtype.is_complex)


def aliases(value: Any, tensor: Any) -> bool:
    """Return whether two values are one tensor, or views of one."""
    return is_tensor(value) and is_tensor(tensor) and root_of(value) is root_of(tensor)


def shares_memory(first: Any, second: Any) -> bool:
    """Return whether two plain tensors have one storage. Unlike `aliases`, this sees through `detach`."""
    return type(first) in PLAIN and type(second) in PLAIN and have_one_storage(first, second)


def readable(tensor: Tensor) -> bool:
    """Return whether a tensor's values can be read with no device to wait for, and nothing tracing."""
    plain = type(tensor) in PLAIN and tensor.layout is torch.strided and not tensor.is_nested
    return plain and tensor.device.type == "cpu" and not is_dispatch_mode_on() and not is_transformed(tensor)
