"""This module says what counts as a container, and searches one for tensors without running any of its code."""

import dataclasses
import gc
from collections import UserDict, UserList, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import FunctionType, GeneratorType, MappingProxyType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import Module, ParameterDict, ParameterList

from autograd_lint.tensors.predicates import ATOMS, PLAIN_OR_ATOM, is_tensor, is_tensor_like
from autograd_lint.torch_compat.internals import own_tensors

ContainerKind = Literal["sequence", "mapping", "record"]
# These can be searched, though no like one can be built around other tensors.
_UNORDERED: tuple[type, ...] = (set, frozenset, type({}.values()))
_ITERABLES: tuple[type, ...] = (list, tuple, deque, *_UNORDERED)
# How far a search goes, so that a huge or cyclic container, or a table of numbers, costs little.
_DEPTH, _WIDTH, _TOTAL, _ROWS_OF_NUMBERS = 6, 512, 2048, 4


def form_of(cls: type) -> ContainerKind | None:
    """Return the kind of a container that can be taken apart and built again, or None for any other class."""
    if issubclass(cls, ParameterList | ParameterDict):
        return "sequence" if issubclass(cls, ParameterList) else "mapping"
    if issubclass(cls, Tensor | Module | torch.Size):
        return None
    if dataclasses.is_dataclass(cls) or issubclass(cls, SimpleNamespace):
        return "record"
    if issubclass(cls, dict | UserDict | MappingProxyType):
        return "mapping"
    return "sequence" if issubclass(cls, list | tuple | deque | UserList) else None


def is_container(value: object) -> bool:
    return form_of(type(value)) is not None or issubclass(type(value), _UNORDERED) or _is_parameters(value)


def _is_parameters(value: object) -> bool:
    """Return whether a value is `module.parameters()`, the one generator that can be read without using it up."""
    return type(value) is GeneratorType and value.gi_code is Module.parameters.__code__


def step_to(cls: type, form: ContainerKind | None, key: Any) -> str:
    """Return what leads to an entry in source code: `[0]`, `['a']` or `.a`."""
    if form == "sequence" and key < len(fields := getattr(cls, "_fields", ())):
        return f".{fields[key]}"
    if form == "record":
        return f"[{key}]" if key.isdecimal() else f".{key}"
    return f"[{key!r}]" if type(key) in ATOMS else "[...]"


def attribute_of(path: str) -> str:
    """Return the first name of a path, such as `inputs` for `inputs[0]`."""
    return path.replace("[", ".").partition(".")[0]


def attributes_of(value: object) -> dict[str, Any]:
    """Return an object's own attributes, read without running its `__getattr__`."""
    found = dict(object.__getattribute__(value, "__dict__")) if type(value).__dictoffset__ else {}
    for base in type(value).__mro__:
        if "__slots__" in vars(base):
            for name, slot in vars(base).items():
                if isinstance(slot, MemberDescriptorType):
                    with suppress(AttributeError):
                        found[name] = slot.__get__(value)
    return found


def _entries(value: Any) -> tuple[ContainerKind, Iterable[tuple[Any, Any]]]:
    cls = type(value)
    if issubclass(cls, UserDict | UserList):
        return _entries(value.data)
    if cls is MappingProxyType:
        return _entries(gc.get_referents(value)[0])
    if _is_parameters(value):
        return "sequence", enumerate(Module.parameters(value.gi_frame.f_locals["self"]) if value.gi_frame else ())
    if issubclass(cls, dict):
        return "mapping", dict.items(value)
    if issubclass(cls, _ITERABLES):
        builtin: Any = next(base for base in _ITERABLES if issubclass(cls, base))
        return "sequence", enumerate(builtin.__iter__(value))
    found = {} if issubclass(cls, type | FunctionType | ModuleType) else attributes_of(value)
    if issubclass(cls, Module):
        found = {name: entry for name, entry in found.items() if is_tensor(entry)} | own_tensors(value)
    return "record", found.items()


def members(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Return what any object holds directly, except numbers and the like, each with an expression for it."""
    form, entries = _entries(value)
    # A list, since another thread may edit the container meanwhile.
    for key, entry in list(islice(entries, _WIDTH)):
        if type(entry) not in ATOMS:
            yield path + step_to(type(value), form, key), entry


def contents(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Return the leaves below a container or a Tensor-like, with their paths. Anything else is its own leaf."""
    waiting: list[Iterator[tuple[str, Any]]] = [iter([(path, value)])]
    seen = rows = 0
    while waiting and seen < _TOTAL and rows < _ROWS_OF_NUMBERS:
        if (entry := next(waiting[-1], None)) is None:
            waiting.pop()
            continue
        path, value = entry
        seen += 1
        if type(value) in PLAIN_OR_ATOM or not (is_container(value) or is_tensor_like(value)):
            yield path, value
        elif type(value) in (list, tuple) and len(value) > 8 and ATOMS.issuperset(map(type, value[:_WIDTH])):
            rows += 1
        elif len(waiting) <= _DEPTH and not _is_long_table(value):
            waiting.append(members(value, path))


def _is_long_table(value: Any) -> bool:
    """Return whether it is a long list of lists of numbers, judging by a sample of its rows."""
    return type(value) in (list, tuple) and len(value) > 8 and _holds_only_numbers(value, _DEPTH)


def _holds_only_numbers(value: Any, depth: int) -> bool:
    if type(value) not in (list, tuple) or not value or not depth:
        return type(value) in (int, float)
    if type(value[0]) in (int, float):
        return ATOMS.issuperset(map(type, value[:_WIDTH]))
    sample = value if len(value) <= 8 else (value[0], value[len(value) // 2], value[-1])
    return all(_holds_only_numbers(row, depth - 1) for row in sample)


def tensors_in(value: object, path: str = "") -> list[tuple[str, Tensor]]:
    if type(value) in PLAIN_OR_ATOM:
        return [(path, value)] if isinstance(value, Tensor) else []
    return [(where, leaf) for where, leaf in contents(value, path) if is_tensor(leaf)]


def tensors_inside(value: object) -> list[tuple[str, Tensor]]:
    """Return the tensors at any depth of a container, or one level down in any other object, such as a subclass."""
    if is_container(value) or is_tensor_like(value):
        return tensors_in(value)
    return [(path, member) for path, member in members(value) if is_tensor(member)]


def kept_on(ctx: Any) -> dict[str, Tensor]:
    """Return the tensors among the attributes of ctx, by their paths from ctx."""
    return {path: tensor for name, value in vars(ctx).items() for path, tensor in tensors_in(value, name)}
