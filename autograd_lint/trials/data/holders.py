"""Decide which objects among a call's arguments and results are searched for tensors."""

from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.tensors.structure import ContainerLevel, open_container, open_object
from autograd_lint.trials.data.values import Blank, dispatches


def open_holder(value: object) -> ContainerLevel | None:
    """Open any object that has a tensor, or a container of them, as an attribute."""
    if (opened := _open_known(value)) or is_tensor(value):
        return opened
    if isinstance(value, type | ModuleType | FunctionType | MethodType | Enum | torch.optim.Optimizer):
        return None
    # A copy that dies would close or free what the original still needs.
    if hasattr(type(value), "__del__"):
        return None
    opened = open_object(value)
    return opened if any(is_tensor(held) or _open_known(held) for held in opened.entries.values()) else None


def _open_known(value: object) -> ContainerLevel | None:
    if is_tensor(value):
        return _open_wrapper(value)
    if isinstance(value, torch.nn.Module):
        return open_object(value)
    if opened := open_container(value):
        return opened
    return open_object(value) if hasattr(type(value), "__torch_function__") else None


def _open_wrapper(wrapper: Any) -> ContainerLevel | None:
    """Open a wrapper subclass whose inner tensors are the ones that require grad."""
    if not dispatches(wrapper) or wrapper.requires_grad:
        return None
    attributes = attributes_of(wrapper)
    trainable = [name for name, held in attributes.items() if is_tensor(held) and held.requires_grad]
    if not trainable:
        return None
    blank = Blank.like(wrapper)
    return ContainerLevel(
        "record", attributes, lambda held: blank._replace(dtype=held[trainable[0]].dtype).holding(held)
    )
