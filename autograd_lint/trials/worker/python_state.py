"""The worker's copy of the state that a Function can reach, which is reset so that every replay starts alike."""

import pickle
import random
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from operator import is_
from types import BuiltinMethodType, CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.predicates import PLAIN, is_tensor
from autograd_lint.torch_compat.dispatch import functions_of_operator
from autograd_lint.torch_compat.modes import without_torch_function
from autograd_lint.trials.data.values import is_ordinary
from autograd_lint.trials.serialization.missing import Missing
from autograd_lint.trials.serialization.module_state import names_in
from autograd_lint.trials.serialization.names import FRAMEWORKS

_MOST_OBJECTS = 20_000
_ABSENT = object()
_ATOMS = frozenset({bool, int, float, complex, str, bytes, type(None), Missing})


def _package(value: Any) -> str:
    return str(value.__name__ if isinstance(value, ModuleType) else value.__module__).partition(".")[0]


class PythonState:
    """The objects that some roots lead to through attributes, containers, closures and named globals."""

    def __init__(self, roots: Iterable[object]) -> None:
        # Each says whether there was anything to undo.
        self.undoers: list[Callable[[], bool]] = []
        # Those of them that belong to random generators.
        self.generators: set[Callable[[], bool]] = set()
        self.tensors: list[Tensor] = []
        waiting, seen = deque(roots), dict[int, object]()
        while waiting and len(seen) < _MOST_OBJECTS:
            value = waiting.popleft()
            if type(value) not in _ATOMS and id(value) not in seen:
                seen[id(value)] = value
                waiting += self._visit(value)

    def _visit(self, value: Any) -> Iterable[object]:
        """Remember one object's state, and return the objects that it leads to."""
        cls = type(value)
        if is_tensor(value):
            self.tensors.append(value)
            with without_torch_function():
                self._keep_tensor(value)
            return self._keep_attributes(value)
        if issubclass(cls, dict):
            return self._keep(lambda: value, value.__setitem__, value.__delitem__, spares_kernels=True)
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
        if cls is BuiltinMethodType:
            return [value.__self__]
        if cls is partial:
            return [value.func, value.args, value.keywords]
        if issubclass(cls, type):
            if _package(value) in FRAMEWORKS:
                return []
            return [
                *self._keep(lambda: vars(value), partial(setattr, value), partial(delattr, value)),
                *value.__bases__,
            ]
        if any(_package(base) == "triton" for base in cls.__mro__):
            return []
        if _package(cls) in FRAMEWORKS and not issubclass(cls, torch.nn.Module | SimpleNamespace):
            return self._visit_foreign(value)
        return [*self._keep_attributes(value), cls]

    def _visit_function(self, function: FunctionType) -> list[object]:
        # Even torch's decorators lead, by closure, to the user's code.
        found: list[object] = [function.__closure__, function.__defaults__]
        if str(function.__globals__.get("__name__")).partition(".")[0] not in FRAMEWORKS:
            names = names_in(function.__code__)
            named = self._keep_names(function.__globals__, names)
            for module in (value for value in named if type(value) is ModuleType and _package(value) not in FRAMEWORKS):
                found += self._keep_names(vars(module), names)
            found += [*named, vars(function)]
        return found

    def _visit_foreign(self, value: Any) -> list[object]:
        cls = type(value)
        if cls is random.Random:
            self._keep_generator(value.getstate, value.setstate)
        elif cls is torch.Generator or cls.__name__ == "RandomState":
            self._keep_generator(value.get_state, value.set_state)
        elif hasattr(cls, "bit_generator"):
            self._keep_generator(lambda: value.bit_generator.state, partial(setattr, value.bit_generator, "state"))
        elif cls.__name__ == "ndarray" and value.flags.writeable and not value.dtype.hasobject:
            self._keep_array(value)
        elif cls is threading.local:
            return [vars(value)]
        return functions_of_operator(value)

    def _keep_generator(self, read: Callable[[], Any], put: Callable[[Any], object]) -> None:
        before = read()

        def undo() -> bool:
            now = read()
            put(before)
            return not torch.equal(now, before) if is_tensor(now) else pickle.dumps(now) != pickle.dumps(before)

        self.undoers.append(undo)
        self.generators.add(undo)

    def _keep_array(self, array: Any) -> None:
        before = array.copy()

        def undo() -> bool:
            if changed := array.tobytes() != before.tobytes():
                array[...] = before
            return bool(changed)

        self.undoers.append(undo)

    def _keep_tensor(self, tensor: Tensor) -> None:
        """Remember a tensor's `.grad`, and which memory it has, since `.data = ...` passes no operator."""
        if tensor.is_leaf:
            self._keep(lambda: {"grad": tensor.grad}, partial(setattr, tensor), partial(delattr, tensor))
        if type(tensor) not in PLAIN or tensor.is_inference() or not is_ordinary(tensor):
            return
        before = tensor.data

        def undo() -> bool:
            if moved := (tensor.data_ptr(), tensor.shape) != (before.data_ptr(), before.shape):
                tensor.data = before
            return moved

        self.undoers.append(undo)

    def _keep_attributes(self, value: object) -> list[object]:
        put, drop = partial(object.__setattr__, value), partial(object.__delattr__, value)
        return self._keep(partial(attributes_of, value), put, drop)

    def _keep_names(self, namespace: dict[str, Any], names: frozenset[str]) -> list[object]:
        def read() -> dict[str, Any]:
            return {name: namespace[name] for name in names if name in namespace}

        return self._keep(read, namespace.__setitem__, namespace.__delitem__)

    def _keep(
        self,
        read: Callable[[], Any],
        put: Callable[..., None],
        drop: Callable[..., None],
        *,
        spares_kernels: bool = False,
    ) -> list[object]:
        before = dict(read())

        def undo() -> bool:
            now = dict(read())
            # A new entry of a dict that can be called is taken for a compiled kernel, which is not compiled again.
            added = [key for key in now.keys() - before.keys() if not (spares_kernels and callable(now[key]))]
            changed = [key for key, value in before.items() if now.get(key, _ABSENT) is not value]
            for key in added:
                drop(key)
            for key in changed:
                put(key, before[key])
            return bool(added or changed)

        self.undoers.append(undo)
        return list(before.values())

    def _keep_items(self, items: Any) -> list[object]:
        before = list(items)

        def undo() -> bool:
            if changed := len(items) != len(before) or not all(map(is_, items, before)):
                items.clear()
                (items.update if isinstance(items, set) else items.extend)(before)
            return changed

        self.undoers.append(undo)
        return before
