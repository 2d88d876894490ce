"""The file of a record: the Function, then the module state that it leads to, and the rest of the call."""

import builtins
import copyreg
import linecache
import marshal
import os
import pickle
import sys
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from types import CellType, CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle
import torch
from cloudpickle.cloudpickle import _BUILTIN_TYPE_NAMES, _class_reduce, _dynamic_class_reduce

from autograd_lint.tensors.containers import attributes_of
from autograd_lint.tensors.predicates import is_tensor
from autograd_lint.text import with_article
from autograd_lint.trials.errors import Inconclusive
from autograd_lint.trials.serialization import missing, names
from autograd_lint.trials.serialization.missing import Missing
from autograd_lint.trials.serialization.module_state import StateFinder, StoredVariable
from autograd_lint.trials.serialization.reducers import NotStorable, Reduction, forget_referents, reduce_special
from autograd_lint.trials.serialization.tensors import reduce_tensor, stored_size

# A bound method can lead to a whole trainer with its data set. Beyond these limits, what it leads to is left out.
# A tensor that the code names, as a global or by closure, is likelier to be used, and has the larger limit.
MOST_OBJECTS, MOST_CONTEXT_BYTES, MOST_NAMED_BYTES = 100_000, 2**26, 2**29
_NEGLIGIBLE_BYTES = 2**14
_HEAP_TYPE = 1 << 9


class RecordTooLarge(Exception):
    """A record does not fit in the bytes that are left for it."""


class Revision:
    """Decides which parts of a record give way to the user's present files. This one keeps them all."""

    def __init__(self) -> None:
        # The functions that were recorded whole, as they are loaded.
        self.functions: list[FunctionType] = []

    def keeps(self, binding: StoredVariable) -> bool:
        return True

    def present_code(self, code: CodeType) -> CodeType:
        return code


# That of the record which is being loaded.
_revision: list[Revision] = []


class _LimitedFile:
    def __init__(self, file: IO[bytes], limit: int) -> None:
        self._file, self.left = file, limit

    def write(self, data: Any) -> None:
        self.left -= memoryview(data).nbytes
        if self.left < 0:
            raise RecordTooLarge
        self._file.write(data)


def dump(
    file: IO[bytes],
    function: object,
    rest: object,
    limit: int,
    *,
    package: str = "",
    inputs: Collection[int] = (),
    sampled_above: int | None = None,
) -> set[str]:
    """Write a function and anything else, and return the source files that they lead to.

    `package` is the installed library, if any, whose state is stored beside that of the user's modules. `inputs` has
    the ids of the tensors that must be stored. Larger tensors than `sampled_above` bytes are replaced by random ones.
    """
    finder = StateFinder(package)
    pickler = _Pickler(_LimitedFile(file, limit), finder, inputs, sampled_above)
    try:
        for part in (function, rest):
            pickler.dump([part])
            for binding in finder.bindings():
                pickler.dump(tuple(binding))
    except pickle.PicklingError as error:
        raise Inconclusive(f"it leads to objects that cannot be sent to the worker process: {error}") from error
    pickler.dump(None)
    return finder.files


def load(file: IO[bytes], undo: ExitStack, revision: Revision | None = None) -> list[Any]:
    """Return the two parts that `dump` was given. The module state that was stored is set until `undo` ends."""
    unpickler, parts, bindings = pickle.Unpickler(file), [], []
    _revision[:] = [revision or Revision()]
    undo.callback(_revision.clear)
    undo.callback(forget_referents)
    while True:
        known = len(missing.reasons)
        if (entry := unpickler.load()) is None:
            break
        if isinstance(entry, list):
            parts += entry
            continue
        if (binding := StoredVariable(*entry)).owner is None or type(binding.owner) is Missing:
            continue
        # What the import has made, such as a cache of kernels, is better than a value with holes.
        if len(missing.reasons) == known or not hasattr(binding.owner, binding.name):
            bindings.append(binding)
    # Only now, so that every name above was looked up in the modules as they are imported.
    for binding in filter(_revision[-1].keeps, bindings):
        binding.apply(undo)
    return parts


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """No object makes it fail, and no object's failure to load is felt by the others."""

    def __init__(self, file: Any, finder: StateFinder, inputs: Collection[int], sampled_above: int | None) -> None:
        super().__init__(file, protocol=5)
        self._finder, self._inputs, self._sampled_above = finder, inputs, sampled_above
        self._objects = self._context_bytes = 0
        self._cells: dict[int, CellType] = {}
        self._sources: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if value is names.resolve or type(value) is pickle.PickleBuffer:
            return NotImplemented
        try:
            return self._reduce(value)
        except (RecursionError, Inconclusive, MemoryError):
            raise
        except Exception:  # The object's own `__reduce__` may raise anything.
            cls = type(value)
            kind = cls.__name__ if cls.__module__ == "builtins" else f"{cls.__module__.lstrip('_')}.{cls.__name__}"
            return self._missing(value, with_article(kind), "cannot be sent to the worker process")

    def _missing(self, value: object, kind: str, problem: str) -> Reduction:
        variable = self._finder.variables.get(id(value))
        return Missing, (f"it uses {f'`{variable}`, ' if variable else ''}{kind}, which {problem}",)

    def _reduce(self, value: Any) -> Any:
        cls = type(value)
        if is_tensor(value):
            return self._reduce_tensor(value)
        if issubclass(cls, ModuleType):
            return self._reduce_module(value)
        if cls is CodeType:
            return self._reduce_code(value)
        if id(value) in self._finder.sentinels:
            return names.resolve, self._finder.sentinels[id(value)]
        if callable(value) and (name := names.name_of(value)):
            self._finder.add(value)
            return names.resolve, name
        if issubclass(cls, type):
            return self._reduce_class(value)
        if cls is FunctionType:
            return self._reduce_function(value)
        self._objects += 1
        if self._objects > MOST_OBJECTS and not names.is_framework(cls.__module__):
            return self._missing(value, with_article(cls.__name__), "is beyond the limit on a record's objects")
        return self._reduce_instance(value)

    def _reduce_tensor(self, tensor: torch.Tensor) -> Reduction:
        size = stored_size(tensor)
        if id(tensor) not in self._inputs and self._sampled_above is None:
            limit = MOST_NAMED_BYTES if id(tensor) in self._finder.variables else MOST_CONTEXT_BYTES
            if size > _NEGLIGIBLE_BYTES and self._context_bytes + size > limit:
                return self._missing(tensor, "a tensor", "is no argument, and too large to be recorded")
            self._context_bytes += size
        try:
            return reduce_tensor(tensor, is_sampled=self._sampled_above is not None and size > self._sampled_above)
        except ValueError as kind:
            if id(tensor) in self._inputs:
                raise Inconclusive(f"it takes {kind}") from kind
            return self._missing(tensor, str(kind), "cannot be recorded")

    def _reduce_module(self, module: ModuleType) -> Reduction:
        namespace = attributes_of(module)
        name, path = namespace["__name__"], namespace.get("__file__")
        if sys.modules.get(name) is module and names.is_importable(name):
            return names.resolve, (name,)
        # torch.ops is one, and so is torch.backends.cudnn.
        if type(module) is not ModuleType and names.is_framework(name):
            return reduce_special(module) or (names.resolve, tuple(name.rsplit(".", 1)))
        if name in ("__main__", "__mp_main__") or getattr(namespace.get("__spec__"), "_initializing", False):
            return self._missing(module, f"the module `{name}`", "would run the program again")
        if path is not None and os.path.isfile(path):
            return names.resolve, (name, "", path)
        state = {key: value for key, value in namespace.items() if key != "__builtins__"}
        return ModuleType, (name,), state

    def _reduce_code(self, code: CodeType) -> Reduction:
        """cloudpickle would drop the file's name, which tracebacks and Triton need. A notebook's cell has no file."""
        path = code.co_filename
        if path not in self._sources:
            self._sources[path] = None if os.path.isfile(path) else linecache.getlines(path)
        return _load_code, (marshal.dumps(code), self._sources[path])

    def _reduce_class(self, cls: Any) -> Any:
        if cls in _BUILTIN_TYPE_NAMES or cls in (type(None), type(...), type(NotImplemented)):
            return _class_reduce(cls)
        if not cls.__flags__ & _HEAP_TYPE:
            raise NotStorable
        reduction = _dynamic_class_reduce(cls)
        if issubclass(cls, torch.autograd.Function | torch.autograd.function._SingleLevelFunction):
            reduction[2][0].pop("_backward_cls", None)  # The metaclass makes it again.
        self._finder.add(cls)
        return reduction

    def _reduce_function(self, function: Any) -> Any:
        # The worker runs compiled code eagerly.
        if (uncompiled := vars(function).get("_torchdynamo_orig_callable")) is not None:
            return _same, (uncompiled,)
        self._finder.add(function)
        self._finder.note_variables(function)
        _, (code, namespace, *_), state, *rest = self._dynamic_function_reduce(function)
        # cloudpickle gives each function cells of its own, but forward and backward may share a `nonlocal`.
        cells = function.__closure__ and tuple(
            self._cells.setdefault(id(one), CellType()) for one in function.__closure__
        )
        # Triton reads a kernel's source, whose annotations may name what its code does not.
        state[1]["__globals__"].update(_triton_names(function.__globals__) if function.__annotations__ else {})
        return _make_function, (code, namespace, cells), state, *rest

    def _reduce_instance(self, value: Any) -> Any:
        cls: Any = type(value)
        reducer = self.dispatch_table.get(cls)
        reduction = reduce_special(value) or (reducer(value) if reducer else cls.__reduce_ex__(value, 5))
        if isinstance(reduction, str):
            module = getattr(value, "__module__", None) or vars(pickle)["whichmodule"](value, reduction)
            if not names.is_found_as(value, module, reduction):
                raise NotStorable
            return names.resolve, (module, reduction)
        make, arguments, state, items, entries, setter = (*reduction, None, None, None, None)[:6]
        return _build, (make, arguments), None if state is None else (setter, state), items, entries, _set_state


def _triton_names(namespace: Mapping[str, Any]) -> dict[str, Any]:
    def is_tritons(value: object) -> bool:
        is_named = type(value) is ModuleType or issubclass(type(value), type)
        return is_named and str(value.__name__ if type(value) is ModuleType else value.__module__).startswith("triton")

    return (
        {name: value for name, value in list(namespace.items()) if is_tritons(value)} if "triton" in sys.modules else {}
    )


def _same(value: object) -> object:
    return value


def _load_code(data: bytes, lines: list[str] | None) -> CodeType:
    code: CodeType = marshal.loads(data)
    if lines:
        linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)
    return code


def _make_function(code: CodeType, namespace: dict[str, Any], cells: tuple[CellType, ...] | None) -> FunctionType:
    namespace["__builtins__"] = builtins
    function = FunctionType(_revision[-1].present_code(code), namespace, None, None, cells)
    _revision[-1].functions.append(function)
    return function


def _build(make: Any, arguments: tuple[Any, ...]) -> Any:
    if make is copyreg.__newobj__ and type(arguments[0]) is Missing:  # type: ignore[attr-defined]
        return arguments[0]
    try:
        return make(*arguments)
    except Exception as error:
        return Missing(f"it uses an object that the worker process could not build ({missing.describe(error)})")


def _set_state(instance: Any, setter_and_state: tuple[Any, Any]) -> None:
    """Do what pickle does with an object's state. A failure is named if the replay then fails."""
    setter, state = setter_and_state
    if type(instance) is Missing:
        return
    try:
        if setter := setter or getattr(type(instance), "__setstate__", None):
            setter(instance, state)
            return
        attributes, slots = state if isinstance(state, tuple) else (state, None)
        if attributes:
            vars(instance).update(attributes)
        for name, value in (slots or {}).items():
            object.__setattr__(instance, name, value)
    except Exception as error:
        kind = with_article(type(instance).__name__)
        missing.reasons.append(
            f"it leads to {kind} that the worker process could not build ({missing.describe(error)})"
        )
