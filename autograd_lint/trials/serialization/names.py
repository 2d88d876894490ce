"""Which modules, classes and functions another process can find by name, and finding them there."""

import inspect
import sys
from types import FunctionType, ModuleType
from typing import Any

from autograd_lint.evidence.paths import is_library
from autograd_lint.tensors.containers import attributes_of
from autograd_lint.trials.serialization.imports import import_as_in_program
from autograd_lint.trials.serialization.missing import Missing, describe

# Their registries and caches are not the state of a Function, and a fresh import of them serves as well.
FRAMEWORKS = frozenset(
    {*sys.stdlib_module_names, "torch", "numpy", "triton", "cloudpickle", "autograd_lint", "pytest", "_pytest"}
) - {"__main__"}
# Where decorators keep what they wrap: functools, Triton, and torch.library.
_WRAPPED = ("__wrapped__", "fn", "_init_fn")
_DEEPEST_WRAPPING = 16


def is_framework(module: str) -> bool:
    """Return whether a module is part of Python, torch or another package that is only ever imported."""
    package = module.partition(".")[0]
    # A user's own `profile.py` or `test/` hides the standard library's.
    path = getattr(sys.modules.get(module), "__file__", None) if package in sys.stdlib_module_names else None
    return package in FRAMEWORKS and (path is None or is_library(path) or path.startswith(sys.base_exec_prefix))


def is_importable(name: object) -> bool:
    """Return whether importing a module elsewhere gives its definitions without running the program again."""
    if not isinstance(name, str) or not isinstance(module := sys.modules.get(name), ModuleType):
        return False
    if is_framework(name):
        return True
    if name in ("__main__", "__mp_main__") or module is sys.modules.get("__main__"):
        return False
    namespace = object.__getattribute__(module, "__dict__")
    if getattr(namespace.get("__spec__"), "_initializing", False):
        return False
    # A submodule of an extension has no file of its own.
    return bool(namespace.get("__file__") or namespace.get("__path__")) or is_importable(name.rpartition(".")[0])


def wrappers_of(value: object) -> list[Any]:
    """Return a callable and what it wraps, from the outside in."""
    chain = [value]
    while len(chain) < _DEEPEST_WRAPPING and not issubclass(type(chain[-1]), type | ModuleType):
        attributes = attributes_of(chain[-1])
        if (inner := next((attributes[name] for name in _WRAPPED if name in attributes), None)) is None:
            break
        chain.append(inner)
    return chain


def name_of(value: Any) -> tuple[str, str] | None:
    """Return the module and the qualified name under which another process can import a definition, if any."""
    if issubclass(type(value), type):
        candidates = [value]
    else:
        candidates = [one for one in wrappers_of(value) if type(one) is FunctionType]
        # A script may have wrapped a library's function, and put the wrapper in its place.
        if type(value) is FunctionType and not is_importable(value.__globals__.get("__name__")):
            return None
    names = ((one.__module__, one.__qualname__) for one in candidates)
    return next((name for name in names if is_found_as(value, *name)), None)


def is_found_as(value: object, module: Any, qualified_name: str) -> bool:
    """Return whether this name leads to this very object, in a module that can be imported."""
    try:
        return is_importable(module) and _look_up(sys.modules[module], qualified_name) is value
    except AttributeError:
        return False


def resolve(module: str, qualified_name: str = "", path: str | None = None) -> Any:
    """Import a module, or a definition in it. `path` is the file of an extension that was loaded without a name."""
    try:
        found = import_as_in_program(module, path)
        return _look_up(found, qualified_name) if qualified_name else found
    except (Exception, SystemExit) as error:
        name = f"{module}.{qualified_name}".rstrip(".")
        return Missing(f"it uses `{name}`, which the worker process could not import ({describe(error)})")


def _look_up(owner: Any, qualified_name: str) -> Any:
    for part in qualified_name.split("."):
        owner = inspect.getattr_static(owner, part) if isinstance(owner, type) else getattr(owner, part)
        if type(owner) in (staticmethod, classmethod):
            owner = owner.__func__
    return owner
