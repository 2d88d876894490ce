"""The globals and class attributes that a call's code names, which a fresh import would give other values.

A program fills registries, sets flags and patches methods after importing a module. Each such variable that the
code can read is stored as a `StoredVariable`, and is set in the worker for the length of the call's trials.
"""

import os
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from enum import Enum
from functools import cache, cached_property, lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import psutil

from autograd_lint.evidence.paths import is_library
from autograd_lint.tensors.containers import attributes_of
from autograd_lint.torch_compat.functions import closure_of
from autograd_lint.torch_compat.operators import operators_named
from autograd_lint.trials.serialization.names import is_framework, is_importable, name_of, wrappers_of

# torch's metaclass and the abc module make these again.
_GENERATED = frozenset({"_backward_cls", "_abc_impl"})
_ABSENT = object()
# The kernels that replays have added to each dict, by its owner's id and its name.
_compiled: dict[tuple[int, str], dict[Any, Any]] = {}


class StoredVariable(NamedTuple):
    """The value that an attribute of a module, a class or a function had at the call."""

    owner: Any
    name: str
    value: Any

    def apply(self, undo: ExitStack) -> None:
        """Set the attribute, until `undo` is closed."""
        owner, name, value = self
        before = vars(owner).get(name, _ABSENT) if isinstance(owner, type) else getattr(owner, name, _ABSENT)
        with suppress(AttributeError, TypeError, ValueError):  # It is read-only, or the owner is missing.
            setattr(owner, name, value)
            undo.callback(lambda: delattr(owner, name) if before is _ABSENT else setattr(owner, name, before))
        if type(value) is dict:
            # So that a launcher with a cache of its own compiles each kernel once, and not once for each call.
            kernels, sent = _compiled.setdefault((id(owner), name), {}), set(value)
            value.update({key: kernel for key, kernel in kernels.items() if key not in sent})
            undo.callback(
                lambda: kernels.update({key: value[key] for key in value.keys() - sent if callable(value[key])})
            )


class StateFinder:
    """Follows the names in code from one definition to the next, and collects the bindings that it passes."""

    def __init__(self, package: str) -> None:
        """The user's own modules are followed, and among installed libraries only `package`."""
        self._package = package
        self._waiting: deque[Any] = deque()
        self._seen: dict[object, object] = {}
        # By id: objects without state that a module holds, which code may compare by identity.
        self.sentinels: dict[int, tuple[str, str]] = {}
        # By id: the name of the variable through which code reaches an object.
        self.variables: dict[int, str] = {}
        # The source files of the functions that were reached.
        self.files: set[str] = set()

    def add(self, definition: object) -> None:
        if id(definition) not in self._seen:
            self._seen[id(definition)] = definition
            self._waiting.append(definition)

    def bindings(self) -> Iterator[StoredVariable]:
        """Yield the bindings that the added definitions lead to. More may be added meanwhile."""
        while self._waiting:
            definition = self._waiting.popleft()
            if issubclass(type(definition), type):
                yield from self._of_class(definition)
                continue
            for wrapper in wrappers_of(definition):
                if type(wrapper) is FunctionType:
                    yield from self._of_function(wrapper)
                elif type(choices := attributes_of(wrapper).get("cache")) is dict and name_of(wrapper):
                    # An autotuner's choices, so that the worker runs the configurations that the program ran.
                    yield StoredVariable(wrapper, "cache", choices)

    def note_variables(self, function: FunctionType) -> None:
        named = {name: function.__globals__.get(name) for name in names_in(function.__code__)} | closure_of(function)
        self.variables.update({id(value): name for name, value in named.items()})

    def _is_followed(self, name: object) -> bool:
        if not isinstance(name, str) or not is_importable(name) or is_framework(name):
            return False
        path = attributes_of(sys.modules[name]).get("__file__")
        return name.partition(".")[0] == self._package or path is None or not is_library(path)

    def _of_function(self, function: FunctionType) -> Iterator[StoredVariable]:
        # Even torch's decorators lead, by closure, to the user's code.
        enclosed = list(closure_of(function).values())
        for value in filter(callable, enclosed):
            self.add(value)
        home, code = str(function.__globals__.get("__name__")), function.__code__
        if is_importable(home) and not self._is_followed(home):
            return
        names = names_in(code)
        self.files.add(code.co_filename)
        # These are stored for their own sake: storing one is what registers it in the worker.
        yield from (StoredVariable(None, "", operator) for operator in operators_named(names) if self._is_new(operator))
        modules = [value for value in (*enclosed, *map(function.__globals__.get, names)) if type(value) is ModuleType]
        if self._is_followed(home):
            modules.append(sys.modules[home])
        yield from self._of_modules(modules, names)
        if name_of(function) and self._is_new(function, "__code__"):
            if _is_changed_since_start(code.co_filename):
                yield StoredVariable(function, "__code__", code)
            if function.__defaults__:
                yield StoredVariable(function, "__defaults__", function.__defaults__)

    def _of_modules(self, modules: list[ModuleType], names: frozenset[str]) -> Iterator[StoredVariable]:
        for module in modules:
            if not self._is_followed(module.__name__):
                continue
            for name in sorted(names & vars(module).keys()):
                value = vars(module)[name]
                if type(value) is ModuleType and value not in modules:
                    modules.append(value)
                if type(value) is object:
                    self.sentinels[id(value)] = module.__name__, name
                elif not name.startswith("__"):
                    yield from self._of_attribute(module, name, value, (module.__name__, name))

    def _of_class(self, cls: type) -> Iterator[StoredVariable]:
        for base in cls.__bases__:
            self.add(base)
        if (home := name_of(cls)) is None or not self._is_followed(home[0]):
            return
        for name, value in list(vars(cls).items()):
            if type(value) in (property, cached_property):
                self.add(value.fget if type(value) is property else value.func)
                continue
            is_method = type(value) in (FunctionType, staticmethod, classmethod)
            is_data = not (name.startswith("__") or hasattr(type(value), "__get__") or issubclass(cls, Enum))
            if (is_method or is_data) and name not in _GENERATED:
                yield from self._of_attribute(cls, name, value, (home[0], f"{home[1]}.{name}"))

    def _of_attribute(self, owner: Any, name: str, value: Any, place: tuple[str, str]) -> Iterator[StoredVariable]:
        if not self._is_new(owner, name):
            return
        definition = value.__func__ if type(value) in (staticmethod, classmethod) else value
        if name_of(definition) == place:
            self.add(definition)
        else:
            self.variables[id(value)] = name
            yield StoredVariable(owner, name, value)

    def _is_new(self, owner: object, name: str = "") -> bool:
        is_new = (id(owner), name) not in self._seen
        self._seen[id(owner), name] = owner
        return is_new


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> frozenset[str]:
    """Return the globals and attributes that some code names, in its nested functions too."""
    inner = (constant for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*map(names_in, inner))


def _is_changed_since_start(path: str) -> bool:
    """Return whether a file may no longer hold the code that the program imported from it."""
    try:
        return os.stat(path).st_mtime > _process_start()
    except OSError:
        return False


@cache
def _process_start() -> float:
    # The system gives it to within a second or so.
    return psutil.Process().create_time() - 2
