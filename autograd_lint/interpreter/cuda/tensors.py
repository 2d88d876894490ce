"""Create and move tensors as if CUDA were there, and report CPU tensors as being on it."""

import functools
from typing import Any

import torch
import torch.jit._builtins
import torch.utils._device
from torch import Tensor

from autograd_lint.interpreter import addresses
from autograd_lint.interpreter.cuda.callers import CPU, GPU, answer, is_cuda, is_program, real_device
from autograd_lint.interpreter.patching import around, replace

# These take a device, and have no operator whose schema says so.
_WITHOUT_SCHEMA = ("asarray", "new", "new_tensor", "sparse_csr_tensor", "fftfreq", "rfftfreq")


def patch() -> None:
    """Patch the functions that take a device, and the attributes that tell it."""
    _patch_factories()
    _patch_moves()
    _patch_attributes()


def _patch_factories() -> None:
    # torch recognises its factories by identity, in two tables that it fills on first use.
    constructors = {function.__name__ for function in torch.utils._device._device_constructors()}
    torch.jit._builtins._get_builtin_table()
    with_device = {
        schema.name.removeprefix("aten::")
        for schema in torch._C._jit_get_all_schemas()
        if schema.name.startswith("aten::") and any(argument.name == "device" for argument in schema.arguments)
    }
    for name in sorted({*constructors, *with_device, *_WITHOUT_SCHEMA} - {"to", "device"}):
        for owner in (torch, torch.fft, Tensor):
            original = getattr(owner, name, None)
            if callable(original) and not name.startswith("_") and not isinstance(original, type):
                if owner is Tensor:
                    around(owner, name)(_create_on_cpu)
                else:
                    replace(owner, name, _Factory(original))
                if operator := torch.jit._builtins._find_builtin(original):
                    torch.jit._builtins._register_builtin(getattr(owner, name), operator)

    @around(torch.utils._device.DeviceContext, "__init__")
    def default_device(original: Any, context: Any, device: Any) -> None:
        original(context, real_device(device))

    @around(torch, "set_default_device")
    def set_default_device(original: Any, device: Any) -> None:
        original(real_device(device))

    @around(torch.serialization, "default_restore_location")
    def restore_location(original: Any, storage: Any, location: Any) -> Any:
        return original(storage, "cpu" if is_cuda(location) else location)

    for name in dir(torch.cuda):
        if name.endswith("Tensor") and hasattr(torch, name):
            setattr(torch.cuda, name, getattr(torch, name))


class _Factory:
    """A patched factory. It equals the original, which is what torch passes to a `__torch_function__`."""

    def __init__(self, original: Any) -> None:
        functools.update_wrapper(self, original)
        self._original = original

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _create_on_cpu(self._original, *args, **kwargs)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._original

    def __hash__(self) -> int:
        return hash(self._original)

    def __reduce__(self) -> str:
        return str(vars(self)["__qualname__"])


def _create_on_cpu(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs:
        kwargs["device"] = real_device(kwargs["device"])
    kwargs.pop("pin_memory", None)
    return original(*args, **kwargs)


def _patch_moves() -> None:
    to = Tensor.to

    def move(tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        target = kwargs.get("device", args[0] if args else None)
        if "device" in kwargs:
            kwargs["device"] = real_device(target)
        elif args:
            args = (real_device(target), *args[1:])
        moved: Tensor = to(tensor, *args, **kwargs)
        # A program may keep a copy on the host while a kernel overwrites the original.
        leaves_gpu = moved is tensor and isinstance(target, str | torch.device) and str(target) == "cpu"
        return moved.clone() if leaves_gpu and is_program() else moved

    def cuda(tensor: Tensor, device: Any = None, non_blocking: bool = False, **kwargs: Any) -> Tensor:
        return to(tensor, CPU, **kwargs)

    move.__name__ = "to"
    patched: Any = Tensor
    patched.to, patched.cuda = move, cuda
    answer(Tensor, "cpu", lambda tensor, **kwargs: to(tensor, CPU, copy=True, **kwargs))
    answer(Tensor, "pin_memory", lambda tensor, device=None: tensor)

    @around(Tensor, "record_stream")
    def record_stream(original: Any, tensor: Tensor, stream: object) -> None:
        return None

    real_type: Any = Tensor.type

    def convert(tensor: Tensor, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
        if dtype is None and tensor.is_cpu and is_program():
            return real_type(tensor).replace("torch.", "torch.cuda.")
        return real_type(tensor, dtype.replace(".cuda.", ".") if isinstance(dtype, str) else dtype, *args, **kwargs)

    convert.__name__ = "type"
    replace(Tensor, "type", convert)


def _patch_attributes() -> None:
    patched: Any = Tensor
    real_get, real_is_cpu = patched.device.__get__, patched.is_cpu.__get__

    def device(tensor: Tensor) -> torch.device:
        real: torch.device = real_get(tensor)
        # A `__torch_function__` of the program's may have stood in between, and been told "cuda".
        if real in (CPU, GPU):
            return GPU if is_program() else CPU
        return real

    patched.device = property(device)
    patched.is_cuda = property(lambda tensor: is_program() and real_get(tensor) in (CPU, GPU))
    patched.is_cpu = property(lambda tensor: not is_program() and real_is_cpu(tensor))
    answer(Tensor, "get_device", lambda tensor: 0)
    real_data_ptr = Tensor.data_ptr

    def data_ptr(tensor: Tensor) -> int:
        address = real_data_ptr(tensor)
        if address and type(tensor) in (Tensor, torch.nn.Parameter):
            addresses.remember(address, tensor.untyped_storage(), tuple(tensor.shape))
        return address

    answer(Tensor, "data_ptr", data_ptr)
