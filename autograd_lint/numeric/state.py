"""The Python state that a Function can reach, so that what a replay changes in it can be undone."""

import random
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from operator import is_
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch

from autograd_lint.numeric.values import Unchecked, is_tensor
from autograd_lint.tensors.containers import attributes_of

_MOST_OBJECTS = 20_000
_ABSENT = object()
_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None)})
# Their caches and registries are not the Function's state.
_FOREIGN = frozenset({*sys.stdlib_module_names, "torch", "numpy", "triton", "autograd_lint", "pytest", "_pytest"})
# A replay would wait on these, or take what was meant for the real call.
_CHANNELS = frozenset({"Barrier", "Condition", "Event", "Queue", "SimpleQueue", "Connection", "socket"})


def _package(value: Any) -> str:
    return str(value.__name__ if isinstance(value, ModuleType) else value.__module__).partition(".")[0]


def _names_in(code: CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


class OuterState:
    """Found from some roots, nearest first, through attributes, containers, closures and named globals."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._undo: list[Callable[[], object]] = []
        waiting, seen = deque(roots), dict[int, object]()
        while waiting and len(seen) < _MOST_OBJECTS:
            value = waiting.popleft()
            if type(value) not in _ATOMS and id(value) not in seen:
                seen[id(value)] = value
                waiting += self._visit(value)

    def restore(self) -> None:
        for undo in self._undo:
            undo()

    def _visit(self, value: Any) -> Iterable[object]:
        """Remember one object's state. Gives the objects that it leads to."""
        cls = type(value)
        if is_tensor(value):
            if value.is_leaf:
                self._keep(lambda: {"grad": value.grad}, partial(setattr, value), partial(delattr, value))
            return self._keep_attributes(value)
        if issubclass(cls, dict):
            return self._keep(lambda: value, value.__setitem__, value.__delitem__)
        if issubclass(cls, list | deque | set):
            return self._keep_items(value)
        if issubclass(cls, tuple | frozenset):
            return tuple(value)
        if cls is FunctionType:
            return self._visit_function(value)
        if cls is CellType:
            with suppress(ValueError):  # It is empty.
                put, drop = partial(setattr, value), partial(delattr, value)
                return self._keep(lambda: {"cell_contents": value.cell_contents}, put, drop)
        if cls in (staticmethod, classmethod, MethodType):
            return [value.__func__, getattr(value, "__self__", None)]
        if cls is partial:
            return [value.func, value.args, value.keywords]
        if issubclass(cls, type):
            if _package(value) in _FOREIGN:
                return []
            return [
                *self._keep(lambda: vars(value), partial(setattr, value), partial(delattr, value)),
                *value.__bases__,
            ]
        if _package(cls) in _FOREIGN and not issubclass(cls, torch.nn.Module | SimpleNamespace):
            return self._visit_foreign(value)
        return [*self._keep_attributes(value), cls]

    def _visit_function(self, function: FunctionType) -> list[object]:
        # Even torch's decorators lead, by closure, to the user's code.
        found: list[object] = [function.__closure__, function.__defaults__]
        if str(function.__globals__.get("__name__")).partition(".")[0] not in _FOREIGN:
            names = _names_in(function.__code__)
            named = self._keep_names(function.__globals__, names)
            for module in (value for value in named if type(value) is ModuleType and _package(value) not in _FOREIGN):
                found += self._keep_names(vars(module), names)
            found += [*named, vars(function)]
        return found

    def _visit_foreign(self, value: Any) -> list[object]:
        cls = type(value)
        if cls.__name__ in _CHANNELS and _package(cls) != "torch":
            raise Unchecked(f"it can reach a {cls.__name__}, and so may wait for another thread or process")
        if cls is random.Random:
            self._undo.append(partial(value.setstate, value.getstate()))
        elif cls is torch.Generator or cls.__name__ == "RandomState":
            self._undo.append(partial(value.set_state, value.get_state()))
        elif hasattr(cls, "bit_generator"):
            self._undo.append(partial(setattr, value.bit_generator, "state", value.bit_generator.state))
        return []

    def _keep_attributes(self, value: object) -> list[object]:
        put, drop = partial(object.__setattr__, value), partial(object.__delattr__, value)
        return self._keep(partial(attributes_of, value), put, drop)

    def _keep_names(self, namespace: dict[str, Any], names: set[str]) -> list[object]:
        def read() -> dict[str, Any]:
            return {name: namespace[name] for name in names if name in namespace}

        return self._keep(read, namespace.__setitem__, namespace.__delitem__)

    def _keep(self, read: Callable[[], Any], put: Callable[..., None], drop: Callable[..., None]) -> list[object]:
        before = dict(read())

        def undo() -> None:
            now = dict(read())
            for key in now.keys() - before.keys():
                drop(key)
            for key, value in before.items():
                if now.get(key, _ABSENT) is not value:
                    put(key, value)

        self._undo.append(undo)
        return list(before.values())

    def _keep_items(self, items: Any) -> list[object]:
        before = list(items)

        def undo() -> None:
            if len(items) != len(before) or not all(map(is_, items, before)):
                items.clear()
                (items.update if isinstance(items, set) else items.extend)(before)

        self._undo.append(undo)
        return before
