"""A tensor of any construction as bytes, with its type, layout, device and attributes. No code of its class runs."""

import ctypes
import io
from pickle import PickleBuffer
from typing import Any

import torch
from torch import Tensor
from xxhash import xxh3_128_hexdigest

from autograd_lint.adapters.subclasses import has_own_data
from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.structure import with_attributes
from autograd_lint.torch_compat.internals import on_memory_of
from autograd_lint.torch_compat.modes import without_torch_function
from autograd_lint.trials.data.cloning import is_alias
from autograd_lint.trials.data.strides import laid_out, misalignment, unexpanded
from autograd_lint.trials.data.values import Blank, as_bits, dispatches, has_memory, own_values


class _Bytes:
    """Values in dense host memory, which are pickled without another copy."""

    def __init__(self, values: Tensor) -> None:
        bits = as_bits(values.resolve_conj().resolve_neg())
        self.values = bits.cpu().contiguous().view(values.dtype)

    @property
    def buffer(self) -> memoryview:
        size = self.values.numel() * self.values.dtype.itemsize
        return memoryview((ctypes.c_ubyte * size).from_address(self.values.data_ptr()) if size else bytearray())

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_bytes, (PickleBuffer(self.buffer), self.values.dtype, tuple(self.values.shape))


class _Sample:
    """Random values with the mean, spread and range of some that are too many to store."""

    def __init__(self, values: Tensor) -> None:
        moments = (values.mean(dtype=torch.float32), values.std(), values.min(), values.max())
        self._arguments = (tuple(values.shape), values.dtype, *map(float, moments))

    def __reduce__(self) -> tuple[Any, ...]:
        return _sampled, self._arguments


def digest(tensor: Tensor) -> str:
    """Return a hash of the bytes of an ordinary tensor's values."""
    on_host = _Bytes(unexpanded(own_values(tensor), tensor.stride()))
    return xxh3_128_hexdigest(on_host.buffer)


def stored_size(tensor: Tensor) -> int:
    """Return about how many bytes a strided tensor's own values take in a record, and 0 for any other."""
    with without_torch_function():
        if tensor.is_meta or tensor.is_nested or (dispatches(tensor) and not has_own_data(tensor)):
            return 0
        if tensor.layout is not torch.strided:
            return 0
        count = 1
        for extent, stride in zip(tensor.shape, tensor.stride(), strict=True):
            count *= extent if stride else min(extent, 1)
        return count * tensor.dtype.itemsize


def reduce_tensor(tensor: Tensor, *, is_sampled: bool = False) -> tuple[Any, ...]:
    """Return what pickle needs to build a tensor again, without its history. Raise ValueError if it has no values."""
    with without_torch_function():
        if tensor.is_nested:
            raise ValueError("a nested tensor")
        is_strided = tensor.layout is torch.strided and not tensor.is_quantized
        blank = Blank(type(tensor), tensor.shape, tensor.stride() if is_strided else (), tensor.dtype, tensor.device)
        own, offset, values = None, 0, None
        if not tensor.is_meta and (not dispatches(tensor) or has_own_data(tensor)):
            own = own_values(tensor)
            if not is_strided:
                torch.save(own.cpu(), values := io.BytesIO())
            elif not has_memory(tensor):
                raise ValueError("a tensor whose memory has been freed")
            else:
                distinct, offset = unexpanded(own, blank.strides), misalignment(own)
                can_sample = is_sampled and own.is_floating_point() and own.dtype.itemsize > 1
                values = _Sample(distinct) if can_sample else _Bytes(distinct)  # type: ignore[assignment]
        attributes = attributes_of(tensor)
        aliases = [name for name, held in attributes.items() if own is not None and is_alias(held, own)]
        others = {name: held for name, held in attributes.items() if name not in aliases}
        arguments = (blank, values, offset, aliases, tensor.requires_grad)
    return _rebuilt, arguments, others or None, None, None, with_attributes


def _rebuilt(blank: Blank, values: Any, offset: int, aliases: list[str], requires_grad: bool) -> Tensor:
    if isinstance(values, io.BytesIO):
        own = torch.load(io.BytesIO(values.getvalue()), weights_only=False).to(blank.device)
    elif values is not None:
        own = laid_out(values.to(blank.device).expand(blank.shape), blank.strides, offset=offset)
    elif blank.device.type == "meta" and blank.type.__torch_dispatch__ is Tensor.__torch_dispatch__:
        own = torch.empty_strided(blank.shape, blank.strides, dtype=blank.dtype, device="meta")
    else:
        own = None
    tensor = blank.holding({}) if own is None else on_memory_of(blank.type, own)
    with without_torch_function():
        return with_attributes(tensor, dict.fromkeys(aliases, own)).requires_grad_(requires_grad)  # type: ignore[no-any-return]


def _from_bytes(data: bytearray, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    if not data:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(data, dtype=torch.uint8).view(dtype).view(shape)


def _sampled(shape: tuple[int, ...], dtype: torch.dtype, mean: float, spread: float, low: float, high: float) -> Tensor:
    generator = torch.Generator().manual_seed(int(abs(mean) * 1e9) % 2**31)
    return torch.randn(shape, generator=generator).mul_(spread).add_(mean).clamp_(low, high).to(dtype)
