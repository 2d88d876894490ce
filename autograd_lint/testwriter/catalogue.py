"""Listing the Functions of a program's own modules, in its process, once its code is over."""

import os
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from torch.autograd import Function

from autograd_lint.evidence.paths import is_framework, is_library
from autograd_lint.tensors.containers import attributes_of
from autograd_lint.torch_compat.dispatch import functions_of_operator
from autograd_lint.trials.worker.environment import Environment

_FILE = "catalogue.pickle"


class SourceModule(NamedTuple):
    """A Python file, and the name under which it is imported."""

    name: str
    path: str


class DefinedFunction(NamedTuple):
    """A Function or an operator, by the name that leads to it from its module."""

    module: SourceModule
    qualified_name: str


@dataclass
class Catalogue:
    """What a program defines, and what another process needs to import it."""

    environment: Environment
    # Its own modules that it has loaded, and all those of a package that was named in place of a program.
    modules: list[SourceModule]
    functions: list[DefinedFunction]
    main: SourceModule | None
    # Whether `-m` named it.
    is_module: bool

    @classmethod
    def read(cls, folder: Path) -> "Catalogue | None":
        path = folder / _FILE
        return pickle.loads(path.read_bytes()) if path.exists() else None


def write_catalogue(folder: Path, named_module: str | None) -> None:
    """Store the catalogue of this process. The package of the module that `-m` named is its own wherever it lies."""
    package = (named_module or "").partition(".")[0]
    own: dict[str, SourceModule] = {}
    for key, module in list(sys.modules.items()):
        source = _source_of(key, module) if isinstance(module, ModuleType) else None
        if source is None or is_framework(source.path):
            continue
        if not is_library(source.path) or source.name.partition(".")[0] == package:
            own[key] = source
    functions = [
        DefinedFunction(own[cls.__module__], _name_of(cls)) for cls in _subclasses(Function) if cls.__module__ in own
    ]
    functions += [DefinedFunction(source, name) for key, source in own.items() for name in _operators_in(key)]
    modules = [*own.values(), *_files_of_package(named_module)]
    catalogue = Catalogue(
        Environment.present(), list(dict.fromkeys(modules)), functions, own.get("__main__"), bool(named_module)
    )
    folder.mkdir(mode=0o700, exist_ok=True)
    (draft := folder / f"{_FILE}.draft").write_bytes(pickle.dumps(catalogue))
    draft.replace(folder / _FILE)


def _source_of(key: str, module: ModuleType) -> SourceModule | None:
    namespace = attributes_of(module)
    if not (isinstance(path := namespace.get("__file__"), str) and path.endswith(".py") and os.path.isfile(path)):
        return None
    name = getattr(namespace.get("__spec__"), "name", None)
    if name in (None, "__main__"):
        name = Path(path).stem if key in ("__main__", "__mp_main__") else key
    return SourceModule(str(name), os.path.abspath(path))


def _subclasses(base: type) -> Iterator[type]:
    subclasses: list[type] = type.__subclasses__(base)
    for cls in subclasses:
        yield cls
        yield from _subclasses(cls)


def _name_of(cls: type) -> str:
    """Return a class's qualified name or, if a factory has made it, the global that holds it or its `apply`."""
    if "<locals>" in cls.__qualname__:
        for name, value in attributes_of(sys.modules[cls.__module__]).items():
            if value is cls or (type(value) is type(Function.apply) and getattr(value, "__self__", None) is cls):
                return name
    return cls.__qualname__


def _operators_in(module: str) -> Iterator[str]:
    for name, value in list(attributes_of(sys.modules[module]).items()):
        parts: list[Any] = functions_of_operator(value) if type(value).__name__ == "CustomOpDef" else []
        if parts and parts[2] is not None and parts[0].__module__ == module:
            yield name


def _files_of_package(name: str | None) -> Iterator[SourceModule]:
    for folder in getattr(sys.modules.get(name or ""), "__path__", ()):
        for path in sorted(Path(folder).rglob("*.py")):
            parts = [part for part in path.relative_to(folder).with_suffix("").parts if part != "__init__"]
            if all(part.isidentifier() and part != "__main__" for part in parts):
                yield SourceModule(".".join([str(name), *parts]), os.path.abspath(path))
