"""How to store the objects that pickle refuses, or would store wrongly, although a replay can do with a like one."""

import ctypes
import io
import os
import socket
import sys
import threading
import weakref
from collections.abc import Callable
from functools import lru_cache
from multiprocessing.connection import Connection
from types import BuiltinFunctionType
from typing import Any

import torch

from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.structure import with_attributes
from autograd_lint.torch_compat import operators
from autograd_lint.trials.isolation.side_effects import COMMUNICATES
from autograd_lint.trials.serialization import names
from autograd_lint.trials.serialization.missing import Missing

Reduction = tuple[Any, ...]
_LOCKS = (type(threading.Lock()), type(threading.RLock()))
_LRU_CACHE = type(lru_cache(print))
# What weak references point to, which nothing else in a record may hold.
_referents: list[object] = []


class NotStorable(Exception):
    """An object stands for something outside its process, such as a connection."""


def reduce_special(value: Any) -> Reduction | None:
    """Return what pickle needs to build a like object, or None if the object's own way will do."""
    cls = type(value)
    if value is os.environ:
        return getattr, (os, "environ")
    if cls in _LOCKS:
        return _new_lock, (cls.__name__ == "RLock",)
    if cls is threading.local:
        return cls, (), dict(vars(value)), None, None, _set_attributes
    if issubclass(cls, weakref.ref):
        return _weak_reference, (value(),)
    if cls is _LRU_CACHE:
        return _cached, (value.__wrapped__, value.cache_parameters())
    if issubclass(cls, socket.socket | Connection):
        raise NotStorable
    if issubclass(cls, io.IOBase):
        return _reduce_file(value)
    if issubclass(cls, ctypes.CDLL):
        return _reduce_library(value)
    if cls is BuiltinFunctionType and names.is_found_as(value, value.__module__, value.__name__):
        return names.resolve, (value.__module__, value.__name__)
    return _reduce_torch(value) or _reduce_kernel(value) or _reduce_attributes(value)


def _reduce_attributes(value: object) -> Reduction | None:
    """A `__getstate__` is written for checkpoints: it may refuse, or drop what the Function reads."""
    cls = type(value)
    if names.is_framework(cls.__module__) and not issubclass(cls, torch.nn.Module):
        return None
    if cls.__reduce_ex__ is not object.__reduce_ex__ or cls.__reduce__ is not object.__reduce__:
        return None
    allocator = next(base for base in cls.__mro__ if type(vars(base).get("__new__")) is BuiltinFunctionType)
    if allocator is not object or any(_is_native(base) for base in cls.__mro__[:-1]):
        return None
    return _allocate, (cls,), attributes_of(value) or None, None, None, with_attributes


def _is_native(cls: type) -> bool:
    """An instance of an extension's class has state besides its attributes, which is why it has its own `__init__`."""
    return type(vars(cls).get("__init__")) is type(object.__init__)


def _allocate(cls: Any) -> object:
    return cls if type(cls) is Missing else object.__new__(cls)


def _reduce_file(file: Any) -> Reduction | None:
    if type(file) in (io.StringIO, io.BytesIO):
        return None
    # What a replay prints or logs is dropped. It cannot read what the program had open.
    if file is sys.stdout or file is sys.stderr or (not file.closed and file.writable() and not file.readable()):
        return open, (os.devnull, "w" if isinstance(file, io.TextIOBase) else "wb")
    raise NotStorable


def _reduce_library(library: Any) -> Reduction:
    functions = {name: one for name, one in vars(library).items() if isinstance(one, library._FuncPtr)}
    return _load_library, (type(library), library._name, {name: _types(one) for name, one in functions.items()})


def _types(function: Any) -> tuple[Any, Any]:
    return function.restype, function.argtypes


def _reduce_torch(value: Any) -> Reduction | None:
    cls = type(value)
    if cls is torch.Generator:
        return _generator, (value.device, value.get_state())
    if issubclass(cls, torch.jit.ScriptFunction | torch.jit.ScriptModule):
        return _load_script, (value.save_to_buffer(),)
    if torch.distributed.is_available() and issubclass(cls, torch.distributed.ProcessGroup):
        return (_default_group, ()) if value is torch.distributed.group.WORLD else (Missing, (COMMUNICATES,))
    if issubclass(cls, torch.autograd.function.FunctionCtx):
        raise NotStorable
    return operators.reduce_operator(value)


def _reduce_kernel(value: Any) -> Reduction | None:
    """A Triton kernel is made again from its function. An autotuner around one is an ordinary object."""
    classes = {base.__name__ for base in type(value).__mro__ if str(base.__module__).startswith("triton.")}
    attributes = attributes_of(value) if classes else {}
    if "InterpretedFunction" in classes:
        return _kernel, (type(value), value.fn, attributes.get("kwargs", {}))
    if "JITFunction" in classes:
        options = ("do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline")
        return _kernel, (type(value), value.fn, {name: attributes[name] for name in options if name in attributes})
    return (_kernel, (type(value), value.fn, {})) if "ConstexprFunction" in classes else None


def _kernel(cls: Any, function: Any, options: dict[str, Any]) -> Any:
    return cls(function, **options)


def _new_lock(is_reentrant: bool) -> object:
    return threading.RLock() if is_reentrant else threading.Lock()


def _set_attributes(instance: object, attributes: dict[str, Any]) -> None:
    vars(instance).update(attributes)


def _weak_reference(referent: object) -> Callable[[], object]:
    _referents.append(referent)
    return (lambda: None) if referent is None else weakref.ref(referent)


def forget_referents() -> None:
    """Let go of what the weak references in the records loaded so far point to."""
    _referents.clear()


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _load_library(cls: Any, name: str | None, functions: dict[str, tuple[Any, Any]]) -> Any:
    library = cls(name)
    for symbol, (result, arguments) in functions.items():
        getattr(library, symbol).restype, getattr(library, symbol).argtypes = result, arguments
    return library


def _generator(device: torch.device, state: torch.Tensor) -> torch.Generator:
    return torch.Generator(device).set_state(state)


def _load_script(data: bytes) -> Any:
    return torch.jit.load(io.BytesIO(data))


def _default_group() -> Any:
    return torch.distributed.group.WORLD
