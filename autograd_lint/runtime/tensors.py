"""Looking at tensors without disturbing them."""

import dataclasses
import gc
import weakref
from collections import UserDict, UserList, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType, GeneratorType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Parameter, ParameterDict, ParameterList

from autograd_lint.adapters.structure import attributes_of

_C: Any = torch._C
_unseen = _C.DisableTorchFunction
# Types that hold no tensor.
ATOMS = frozenset({int, float, bool, complex, str, bytes, type(None), slice, torch.Size, torch.dtype, torch.device})
PLAIN = frozenset({Tensor, Parameter})
PLAIN_OR_ATOM = ATOMS | PLAIN
_SEQUENCES: tuple[type, ...] = (list, tuple, deque, set, frozenset, type({}.values()))
# How far a search of one container goes, so that a huge or cyclic one costs little.
_DEPTH, _WIDTH, _TOTAL = 6, 512, 2048
# It also ends once it has met this many rows of numbers.
_FRUITLESS = 4
# Before 2.10, torch must be told that Python owns a tensor again when it comes out of a weak reference.
_FIXES_WEAK_REFERENCES = torch.__version__ < "2.10"


class Hold(weakref.ref[Tensor]):
    """A reference that does not keep the tensor alive, and that `swap_tensors` does not mind."""

    __slots__ = ("contents",)

    def __init__(self, tensor: Tensor) -> None:
        self.contents = tensor._cdata


class WeakrefWithoutHolds(ModuleType):
    """Stands for the module where `swap_tensors` looks, which refuses a tensor that has a weak reference."""

    def __getattr__(self, name: str) -> Any:
        return getattr(weakref, name)

    def getweakrefs(self, value: object) -> list[Any]:
        return [reference for reference in weakref.getweakrefs(value) if not isinstance(reference, Hold)]


# A label, a hold, and the tensor's version at the time.
Tracked = tuple[Any, Hold, int | None]


def is_tensor(value: object) -> bool:
    # isinstance would ask a proxy for its __class__.
    return issubclass(type(value), Tensor)


def is_inexact(tensor: Tensor) -> bool:
    """Whether its dtype can have a gradient."""
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def version(tensor: Tensor) -> int | None:
    """A count of in-place edits. An inference tensor has none."""
    try:
        return tensor._version
    except RuntimeError:
        return None


def track(label: object, tensor: Tensor) -> Tracked:
    return label, Hold(tensor), version(tensor)


# The next three run in most calls, outside the guard, and so hide from `__torch_function__` themselves.


def versions(values: Iterable[Any]) -> list[int | None]:
    """None for what is no tensor."""
    found = []
    with _unseen():
        for value in values:
            found.append(version(value) if issubclass(type(value), Tensor) else None)
    return found


def histories(values: Iterable[Any]) -> list[bool | None]:
    with _unseen():
        return [value.requires_grad if is_tensor(value) else None for value in values]


def placements(values: Iterable[Any]) -> list[object]:
    with _unseen():
        return [
            (value.shape, value.device) if type(value) in PLAIN and not value.is_nested else None for value in values
        ]


def holds(values: Iterable[Any]) -> list[Hold | None]:
    with _unseen():
        return [Hold(value) if is_tensor(value) else None for value in values]


def revived(references: Iterable[Hold | None]) -> tuple[Tensor | None, ...]:
    with _unseen():
        return tuple(None if reference is None else revive(reference) for reference in references)


def track_each(tensors: Iterable[Tensor | None], tracked: list[Tracked]) -> None:
    """Labelled by position."""
    with _unseen():
        for position, tensor in enumerate(tensors):
            if tensor is not None:
                tracked.append((position, Hold(tensor), version(tensor)))


def any_edited(tracked: Iterable[Tracked]) -> bool:
    with _unseen():
        for _, reference, seen in tracked:
            if (tensor := revive(reference)) is not None and version(tensor) != seen:
                return True
    return False


def revive(reference: Hold) -> Tensor | None:
    """None if it is gone, or has been swapped for another."""
    if (tensor := reference()) is not None and _FIXES_WEAK_REFERENCES:
        tensor._fix_weakref()  # type: ignore[attr-defined]
    return tensor if tensor is not None and tensor._cdata == reference.contents else None


def aliases(view: Tensor, tensor: Tensor) -> bool:
    """Whether they are one tensor, or views of one."""
    return _root(view) is _root(tensor)


def shares_memory(first: Tensor, second: Tensor) -> bool:
    """Unlike `aliases`, it sees through `detach`."""
    plain = type(first) in PLAIN and type(second) in PLAIN and _C._has_storage(first) and _C._has_storage(second)
    return bool(plain and _C._is_alias_of(first, second))


def _root(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def readable(tensor: Tensor) -> bool:
    """Whether its values can be read with no device to wait for, and nobody tracing."""
    return (
        type(tensor) in PLAIN
        and tensor.device.type == "cpu"
        and tensor.layout is torch.strided
        and not tensor.is_nested
        and not _C._len_torch_dispatch_stack()
        and not is_transformed(tensor)
    )


def is_transformed(tensor: Tensor) -> bool:
    """Whether torch.func, or the older vmap of `is_grads_batched`, has wrapped it."""
    return bool(_C._functorch.is_functorch_wrapped_tensor(tensor) or "Batched" in _C._dispatch_key_set(tensor))


def is_container(value: object) -> bool:
    kind = type(value)
    containers = (
        *_SEQUENCES,
        dict,
        MappingProxyType,
        UserDict,
        UserList,
        SimpleNamespace,
        ParameterList,
        ParameterDict,
    )
    is_record = dataclasses.is_dataclass(kind) and not issubclass(kind, Module | Tensor)
    return issubclass(kind, containers) or is_record or _is_parameters(value)


def _is_parameters(value: object) -> bool:
    """Whether it is `module.parameters()`, the one generator that can be looked into without using it up."""
    return type(value) is GeneratorType and value.gi_code is Module.parameters.__code__


def is_tensor_like(value: object) -> bool:
    return hasattr(type(value), "__torch_function__") and not is_tensor(value)


def members(value: Any) -> Iterator[tuple[str, Any]]:
    """What an object holds directly, each with the source text that leads to it. None of its own code is run."""
    kind = type(value)
    if issubclass(kind, UserDict | UserList):
        yield from members(value.data)
    elif kind is MappingProxyType:
        yield from members(gc.get_referents(value)[0])
    elif _is_parameters(value):
        yield from members(list(Module.parameters(value.gi_frame.f_locals["self"])) if value.gi_frame else [])
    elif issubclass(kind, dict):
        for key, entry in list(islice(dict.items(value), _WIDTH)):
            if type(entry) not in ATOMS:
                yield (f"[{key!r}]" if type(key) in ATOMS else "[...]"), entry
    elif issubclass(kind, _SEQUENCES):
        builtin: Any = next(base for base in _SEQUENCES if issubclass(kind, base))
        entries = list(islice(builtin.__iter__(value), _WIDTH))
        if not ATOMS.issuperset(map(type, entries)):
            fields = getattr(kind, "_fields", ())
            for index, entry in enumerate(entries):
                if type(entry) not in ATOMS:
                    yield (f".{fields[index]}" if index < len(fields) else f"[{index}]"), entry
    elif not issubclass(kind, type | FunctionType | ModuleType):
        found = attributes_of(value)
        if issubclass(kind, Module):
            found = {name: entry for name, entry in found.items() if is_tensor(entry)}
            found |= {**value._parameters, **value._buffers}
        for name, entry in found.items():
            if type(entry) not in ATOMS:
                yield (f"[{name}]" if name.isdecimal() else f".{name}"), entry


def contents(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """The leaves below a container or a Tensor-like, with their paths. Anything else is its own leaf."""
    waiting, seen, fruitless = [iter([(path, value)])], 0, 0
    while waiting and seen < _TOTAL and fruitless < _FRUITLESS:
        if (entry := next(waiting[-1], None)) is None:
            waiting.pop()
            continue
        path, value = entry
        seen += 1
        if type(value) in PLAIN_OR_ATOM or not (is_container(value) or is_tensor_like(value)):
            yield path, value
        elif type(value) in (list, tuple) and len(value) > 8 and ATOMS.issuperset(map(type, value[:_WIDTH])):
            fruitless += 1
        elif len(waiting) <= _DEPTH:
            waiting.append(_below(path, value))


def _below(path: str, value: object) -> Iterator[tuple[str, Any]]:
    return ((path + step, entry) for step, entry in members(value))


def tensors_in(value: object, path: str = "") -> list[tuple[str, Tensor]]:
    if type(value) in PLAIN_OR_ATOM:
        return [(path, value)] if isinstance(value, Tensor) else []
    return [(where, leaf) for where, leaf in contents(value, path) if is_tensor(leaf)]


def tensors_inside(value: object) -> list[tuple[str, Tensor]]:
    """At any depth of a container; one level down in any other object, a tensor subclass included."""
    if is_container(value) or is_tensor_like(value):
        return tensors_in(value)
    return [(path, member) for path, member in members(value) if is_tensor(member)]


def kept_on(ctx: Any) -> list[tuple[str, Tensor]]:
    """The tensors among the attributes of ctx, each with its path from ctx."""
    return [found for name, value in vars(ctx).items() if type(value) not in ATOMS for found in tensors_in(value, name)]


def reached_from(ctx: Any) -> list[tuple[str, Tensor]]:
    """The tensors that the closures and the plain objects on ctx hold directly."""
    found = []
    for name, value in vars(ctx).items():
        if type(value) is FunctionType:
            found += [(f"{name}.<closure>.{key}", entry) for key, entry in closure_of(value).items()]
        elif type(value) not in PLAIN_OR_ATOM and not is_container(value):
            found += [(name + step, entry) for step, entry in members(value)]
    return [(path, entry) for path, entry in found if is_tensor(entry)]


def closure_of(function: object) -> dict[str, Any]:
    if not isinstance(function, FunctionType):
        return {}
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            found[name] = cell.cell_contents
    return found


def attribute_of(path: str) -> str:
    """`inputs` of `inputs[0]`."""
    return path.replace("[", ".").partition(".")[0]
