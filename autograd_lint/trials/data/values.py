"""Turn every kind of tensor into plain values, and back."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from autograd_lint.adapters.subclasses import has_own_data, holding_attribute
from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.predicates import PLAIN, is_inexact, is_tensor
from autograd_lint.tensors.structure import with_attributes
from autograd_lint.torch_compat.internals import on_memory_of, without_storage, without_subclass
from autograd_lint.torch_compat.modes import without_torch_function
from autograd_lint.trials.errors import Inconclusive, is_out_of_memory

# Beyond this a value is a mask, such as finfo.min, and not a number to differentiate.
HUGE = 1e30
# Large tensors are worked on in pieces of this many elements. Our noise repeats with this period, so it is a prime.
CHUNK = 1_048_573
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COMMON_INTEGERS = {torch.bool, torch.uint8, *_INTEGERS.values()}


def dispatches(tensor: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_ordinary(tensor: Tensor) -> bool:
    """Return whether its values lie in its own strided memory, and can be read without running the user's code."""
    if dispatches(tensor) or tensor.layout is not torch.strided:
        return False
    return not (tensor.is_meta or tensor.is_nested or tensor.is_quantized) and has_memory(tensor)


def has_memory(tensor: Tensor) -> bool:
    """Return whether its storage is there. Sharding and offloading free that, and reading it then crashes."""
    try:
        return tensor.untyped_storage().nbytes() > 0 or tensor.numel() == 0
    except RuntimeError:  # The wrappers of torch.func have no storage.
        return False


def widened(dtype: torch.dtype, precision: torch.dtype | None) -> torch.dtype:
    """Return the dtype of a tensor whose call is raised to a precision. Formats of 8 bits are data, and stay."""
    if precision is None or not (dtype.is_floating_point or dtype.is_complex) or dtype.itemsize == 1:
        return dtype
    return torch.promote_types(dtype, precision)


def is_packed(dtype: torch.dtype) -> bool:
    """Return whether it is a storage format, such as float8 or uint16, that most operators do not take."""
    if dtype.is_floating_point or dtype.is_complex:
        return dtype.itemsize == 1
    return dtype not in _COMMON_INTEGERS


def as_bits(tensor: Tensor) -> Tensor:
    """View a packed tensor as signed integers, which can be copied, compared and filled. Others stay as they are."""
    return tensor.view(_INTEGERS[tensor.dtype.itemsize]) if is_packed(tensor.dtype) else tensor


def converted(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert a tensor on its own device, or on the host if the device lacks the dtype, as MPS lacks float64."""
    try:
        return tensor.to(dtype=dtype)
    except TypeError:
        return tensor.cpu().to(dtype=dtype)


def epsilon(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps if dtype.is_floating_point or dtype.is_complex else 0.0


class Blank(NamedTuple):
    """All that a wrapper subclass is, besides its attributes."""

    type: type[Tensor]
    shape: torch.Size
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def like(cls, wrapper: Tensor) -> "Blank":
        return cls(type(wrapper), wrapper.shape, wrapper.stride(), wrapper.dtype, wrapper.device)

    def holding(self, attributes: dict[str, Any]) -> Tensor:
        wrapper: Tensor = with_attributes(without_storage(*self), attributes)
        return wrapper


def plain(tensor: Tensor) -> Tensor:
    """Return the values that a tensor stands for, dense and without history. They may share its memory."""
    if tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        raise Inconclusive("meta, nested and quantized tensors have no plain values")
    if dispatches(tensor):
        with torch.no_grad():
            return _read_wrapper(tensor)
    with without_torch_function():
        if tensor.layout is torch.strided and not has_memory(tensor):
            raise Inconclusive("the memory of one of its tensors has been freed")
        return tensor.detach().to_dense()


def _read_wrapper(wrapper: Tensor) -> Tensor:
    values = torch.zeros(wrapper.shape, dtype=wrapper.dtype, device=wrapper.device)
    if is_inexact(values):
        values.fill_(torch.nan)
    try:
        values.copy_(wrapper)
        if not values.isnan().all():
            return values
    except Exception as error:  # A subclass implements only the operators that its author needed.
        if is_out_of_memory(error):
            raise
    inner = [held for held in attributes_of(wrapper).values() if is_inexact(held) and held.shape == wrapper.shape]
    if len(inner) == 1:
        return plain(inner[0])
    if has_own_data(wrapper):
        return own_values(wrapper)
    raise Inconclusive(f"the values of a {type(wrapper).__name__} cannot be read, not even by `copy_`")


def own_values(tensor: Tensor) -> Tensor:
    """Return what lies in a tensor's own memory, without running any code of its class."""
    with without_torch_function():
        return without_subclass(tensor)


def on_host(tensor: Tensor) -> Tensor:
    """Return a copy of a tensor's values, on the host, that nothing else can change."""
    return plain(tensor).to("cpu", copy=True).resolve_conj().resolve_neg()


def copied(tensor: Tensor) -> Tensor:
    """Return a copy of a tensor's values, on its own device, that nothing else can change."""
    return plain(tensor).clone().resolve_conj().resolve_neg()


def disguised(values: Tensor, model: Tensor) -> Tensor:
    """Return a tensor of the same kind as `model` that stands for `values`."""
    if dispatches(model):
        return _wrapper_of(values, model)
    if model.layout is not torch.strided:
        return values.to_sparse(model.sparse_dim()) if model.is_sparse else values.to_sparse(layout=model.layout)
    if type(model) in PLAIN:
        return values
    return with_attributes(values.as_subclass(type(model)), attributes_of(model))  # type: ignore[no-any-return]


def _wrapper_of(values: Tensor, model: Tensor) -> Tensor:
    attributes = attributes_of(model)
    name = holding_attribute(model, plain(model))
    held = attributes if name is None else {**attributes, name: disguised(values, attributes[name])}
    if has_own_data(model):
        wrapper: Tensor = with_attributes(on_memory_of(type(model), values), held)
    else:
        wrapper = Blank(type(model), model.shape, values.stride(), values.dtype, model.device).holding(held)
    if torch.equal(plain(wrapper).nan_to_num(), values.nan_to_num()):
        return wrapper
    return _encoded(values, model)


def _encoded(values: Tensor, model: Tensor) -> Tensor:
    """Return these values in a subclass that encodes them, so that only its own `copy_` can store them."""
    refusal = Inconclusive(f"a {type(model).__name__} cannot be given other values, not even by `copy_`")
    if has_own_data(model) or model.dtype != values.dtype:
        raise refusal
    attributes = attributes_of(model).items()
    try:
        wrapper = Blank.like(model).holding(
            {name: held.detach().clone() if is_tensor(held) else held for name, held in attributes}
        )
        wrapper.copy_(values)
    except Exception as error:  # A subclass implements only the operators that its author needed.
        raise refusal from error
    margin = 8 * epsilon(values.dtype)
    if not torch.allclose(plain(wrapper), values, rtol=margin, atol=margin):
        raise refusal
    return wrapper


def same_values(first: Tensor, second: Tensor) -> bool:
    """Return whether two tensors have the same shape, dtype and values. NaN equals NaN."""
    if first.shape != second.shape or first.dtype != second.dtype:
        return False
    if first.dtype is torch.complex32:  # torch cannot compare it.
        first, second = (torch.view_as_real(one.resolve_conj()) for one in (first, second))
    first, second = as_bits(first), as_bits(second.to(first.device) if first.device != second.device else second)
    return torch.equal(first, second) or bool(((first == second) | (first.isnan() & second.isnan())).all())


def uniform(shape: torch.Size | tuple[int, ...], seed: int, like: Tensor | None = None) -> Tensor:
    """Return random values between 0 and 1 from a private generator: in float64 on the host, or placed as `like`."""
    count = torch.Size(shape).numel()
    generator = torch.Generator().manual_seed(seed)
    drawn = torch.rand(min(count, CHUNK), dtype=torch.float64, device="cpu", generator=generator)
    return _repeated(drawn, count, like).view(shape)


def signed_noise(length: int, seed: int, like: Tensor | None = None) -> Tensor:
    """Return random values of either sign, between 1.25 and 2.25 in size, so that none is near 0 or 1."""
    noise = uniform((min(length, CHUNK),), seed).mul_(2).sub_(1)
    return _repeated(noise.add_(torch.full_like(noise, 1.25).copysign_(noise)), length, like)


def _repeated(drawn: Tensor, count: int, like: Tensor | None) -> Tensor:
    if like is not None:
        drawn = drawn.to(dtype=like.real.dtype).to(like.device)
    return drawn if len(drawn) == count else torch.cat([drawn] * (count // CHUNK) + [drawn[: count % CHUNK]])
