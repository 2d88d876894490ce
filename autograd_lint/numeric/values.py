"""Every kind of tensor as a flat float64 vector on the CPU, and back. A complex number takes two places."""

from enum import Enum
from types import FunctionType, MethodType, ModuleType
from typing import Any, cast

import torch
from torch import Tensor

from autograd_lint.adapters.subclasses import holding_attribute
from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.structure import Opened, open_container, open_object, with_attributes

_PLAIN = (Tensor, torch.nn.Parameter)


class Unchecked(Exception):
    """Finite differences can say nothing here. The text is the reason."""


class Uninformative(Unchecked):
    """The reason lies in the values of the inputs, so others may do."""


def is_tensor(value: object) -> bool:
    """Unlike isinstance, this is not fooled by a Tensor-like that forwards `__class__`."""
    return issubclass(type(value), Tensor)


def is_inexact(value: Any) -> bool:
    return is_tensor(value) and (value.dtype.is_floating_point or value.dtype.is_complex)


def dispatches(tensor: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def open_tensor_holder(value: object) -> Opened | None:
    """Containers, Modules, Tensor-likes, and wrapper subclasses whose inner tensors have the autograd."""
    if is_tensor(value):
        return _open_wrapper(value)
    if isinstance(value, torch.nn.Module):
        return open_object(value)
    if opened := open_container(value):
        return opened
    return open_object(value) if hasattr(type(value), "__torch_function__") else None


def open_anything(value: object) -> Opened | None:
    """Also any other object that has a tensor, or a container of them, as an attribute."""
    if (opened := open_tensor_holder(value)) or is_tensor(value):
        return opened
    if isinstance(value, type | ModuleType | FunctionType | MethodType | Enum | torch.optim.Optimizer):
        return None
    opened = open_object(value)
    return opened if any(is_tensor(held) or open_tensor_holder(held) for held in opened.entries.values()) else None


def _open_wrapper(wrapper: Any) -> Opened | None:
    if not dispatches(wrapper) or wrapper.requires_grad:
        return None
    attributes = attributes_of(wrapper)
    trainable = [name for name, held in attributes.items() if is_tensor(held) and held.requires_grad]
    if not trainable:
        return None
    return Opened("record", attributes, lambda entries: _rewrapped(wrapper, entries, entries[trainable[0]].dtype))


def _rewrapped(wrapper: Tensor, attributes: dict[str, Any], dtype: torch.dtype, like: Tensor | None = None) -> Any:
    strides = (wrapper if like is None else like).stride()
    blank = Tensor._make_wrapper_subclass(
        type(wrapper), wrapper.shape, strides=strides, dtype=dtype, device=wrapper.device
    )
    return with_attributes(blank, attributes)


def plain(tensor: Tensor) -> Tensor:
    """The values that a tensor stands for, as a dense Tensor without history."""
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        raise Unchecked("meta, nested and quantized tensors have no plain values")
    with torch.no_grad():
        if dispatches(tensor):
            return _read_wrapper(tensor)
        with torch._C.DisableTorchFunctionSubclass():
            return tensor.detach().to_dense()


def _read_wrapper(wrapper: Tensor) -> Tensor:
    values = torch.full(wrapper.shape, torch.nan, dtype=wrapper.dtype, device=wrapper.device)
    try:
        values.copy_(wrapper)
        if not values.isnan().all():
            return values
    except Exception:  # A subclass implements only the operators that its author needed.
        pass
    inner = [held for held in attributes_of(wrapper).values() if is_inexact(held) and held.shape == wrapper.shape]
    if len(inner) != 1:
        raise Unchecked(f"the values of a {type(wrapper).__name__} cannot be read, not even by `copy_`")
    return plain(inner[0])


def disguised(values: Tensor, model: Tensor) -> Tensor:
    """A tensor of the same kind as `model` that stands for `values`."""
    if dispatches(model):
        return _wrapper_of(values, model)
    if model.layout is not torch.strided:
        return values.to_sparse(model.sparse_dim()) if model.is_sparse else values.to_sparse(layout=model.layout)
    if type(model) in _PLAIN:
        return values
    return with_attributes(values.as_subclass(type(model)), attributes_of(model))  # type: ignore[no-any-return]


def _wrapper_of(values: Tensor, model: Tensor) -> Tensor:
    attributes = attributes_of(model)
    if (name := holding_attribute(model, plain(model))) is not None:
        wrapper: Tensor = _rewrapped(
            model, {**attributes, name: disguised(values, attributes[name])}, values.dtype, values
        )
        if torch.equal(plain(wrapper).nan_to_num(), values.nan_to_num()):
            return wrapper
    # It encodes its values, so only its own `copy_` can store others.
    copies = {name: held.detach().clone() if is_tensor(held) else held for name, held in attributes.items()}
    wrapper = _rewrapped(model, copies, model.dtype)
    try:
        wrapper.copy_(values)
        margin = 8 * torch.finfo(values.dtype).eps
        if wrapper.dtype == values.dtype and torch.allclose(plain(wrapper), values, rtol=margin, atol=margin):
            return cast(Tensor, wrapper)
    except Exception:  # As above.
        pass
    raise Unchecked(f"a {type(model).__name__} cannot be given other values, not even by `copy_`")


def vector(tensor: Tensor) -> Tensor:
    values = plain(tensor).cpu()
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    return values.to(torch.float64, copy=True).reshape(-1)


class Form:
    """What turns a vector back into a plain tensor."""

    def __init__(self, model: Tensor, *, promote: bool = False) -> None:
        self._strides = torch.empty_like(plain(model), device="meta").stride()
        self.shape, self.device = model.shape, model.device
        self.dtype = (torch.complex128 if model.dtype.is_complex else torch.float64) if promote else model.dtype
        self.size = self.shape.numel() * (1 + self.dtype.is_complex)

    def view(self, flat: Tensor) -> Tensor:
        if self.dtype.is_complex:
            flat = torch.complex(flat[0::2], flat[1::2])
        return flat.reshape(self.shape)

    def tensor(self, flat: Tensor, *, contiguous: bool = False) -> Tensor:
        """A new tensor, by default in the model's memory order."""
        blank = torch.empty_strided(self.shape, self._strides, dtype=self.dtype, device=self.device)
        if contiguous:
            blank = torch.empty(self.shape, dtype=self.dtype, device=self.device)
        return blank.copy_(self.view(flat))

    def element(self, name: str, place: int) -> str:
        """An expression for one place of the vector, such as `x[1, 2].imag`."""
        part = ""
        if self.dtype.is_complex:
            place, imaginary = divmod(place, 2)
            part = ".imag" if imaginary else ".real"
        indices: list[str] = []
        for extent in reversed(self.shape):
            place, index = divmod(place, extent)
            indices.insert(0, str(index))
        return f"{name}[{', '.join(indices)}]{part}" if indices else name + part
