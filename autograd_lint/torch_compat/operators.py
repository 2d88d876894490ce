"""Registering an operator of `torch.library` again in another process.

The dispatcher does not give back the Python functions that it holds. A `custom_op` keeps them itself; for the rest of
`torch.library`, they are noted as the program registers them.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from typing import Any

import torch

from autograd_lint.deferred import replaced

_TORCHS_OWN = frozenset({"aten", "prim", "prims", "profiler", "higher_order", "c10d", "_c10d_functional", "quantized"})
# By operator: each method of `Library` that was called for it, with the library's dispatch key and the arguments.
_registrations: dict[str, list[tuple[str, str, tuple[Any, ...], dict[str, Any]]]] = defaultdict(list)
# What this process has registered from records, which ends when the object is freed.
_registered: dict[str, list[Any]] = {}
_custom_ops: dict[str, Any] = {}


@contextmanager
def noting_registrations() -> Iterator[None]:
    """Note what `Library.define` and `Library.impl` are given within the block."""
    with ExitStack() as stack:
        for method in ("define", "impl", "_register_fake"):
            stack.enter_context(replaced("torch.library", f"Library.{method}", partial(_noting, method)))
        yield


def _noting(method: str, real: Any) -> Any:
    @wraps(real)
    def register(library: Any, *args: Any, **kwargs: Any) -> Any:
        # torch checks the module of the frame that registers a fake, counting from its own.
        deeper = (
            {"_stacklevel": kwargs.get("_stacklevel", 1) + 1} if method == "_register_fake" and len(args) < 3 else {}
        )
        result = real(library, *args, **(kwargs | deeper))
        if library.ns not in _TORCHS_OWN:
            subject: Any = args[0] if args else kwargs.get("schema", kwargs.get("op_name"))
            name = subject if isinstance(subject, str) else subject._schema.name
            qualified = f"{library.ns}::{re.split(r'[.(]', name.partition('(')[0].rpartition('::')[2])[0].strip()}"
            _registrations[qualified].append((method, library.dispatch_key, args, kwargs))
        return result

    return register


def operators_named(names: Collection[str]) -> list[Any]:
    """Return the operators, other than torch's own, that code with these names may reach through `torch.ops`."""
    if "ops" not in names:
        return []
    spaces = [getattr(torch.ops, space) for space in torch.ops if space in names and space not in _TORCHS_OWN]
    return [getattr(space, name) for space in spaces for name in names if _is_defined(f"{space.name}::{name}")]


def _is_defined(qualified: str) -> bool:
    return bool(torch._C._jit_get_schemas_for_operator(qualified)) if qualified.isascii() else False


def _custom_op(qualified: str) -> Any:
    return getattr(sys.modules.get("torch._library.custom_ops"), "OPDEFS", {}).get(qualified)


def reduce_operator(value: Any) -> tuple[Any, ...] | None:
    """Return what pickle needs to find an operator or to register it again, or None for any other object."""
    cls = type(value)
    if cls.__name__ == "CustomOpDef":
        arguments = (cls, value._namespace, value._name, value._schema, value._init_fn)
        return _define_custom_op, arguments, dict(vars(value), _lib=None, _opoverload=None), None, None, _fill_custom_op
    if issubclass(cls, torch._ops._OpNamespace):
        return _namespace, (value.name, [getattr(value, name) for name in value if value.name not in _TORCHS_OWN])
    if issubclass(cls, torch._ops.OpOverload):
        return getattr, (value.overloadpacket, value._overloadname)
    if not issubclass(cls, torch._ops.OpOverloadPacket):
        return None
    qualified = value._qualified_op_name
    if qualified.partition("::")[0] in _TORCHS_OWN:
        return _find, (qualified, None)
    if (definition := _custom_op(qualified)) is not None:
        return _find, (qualified, definition)
    modules, calls = _defining_modules(qualified), _registrations.get(qualified, [])
    definitions = [call for call in calls if call[0] == "define"]
    return _define, (qualified, modules, definitions), calls or None, None, None, _implement


def _defining_modules(qualified: str) -> list[Any]:
    """Return the modules whose import may register an operator: by the dispatcher's notes, and by its namespace."""
    paths = set(re.findall(r"registered at (.+?):\d+", torch._C._dispatch_dump(qualified)))
    modules = {name: module for name, module in list(sys.modules.items()) if type(module) is type(sys)}
    space = qualified.partition("::")[0]
    return [module for name, module in modules.items() if name == space or vars(module).get("__file__") in paths]


def _find(qualified: str, definition: object = None) -> Any:
    space, _, name = qualified.partition("::")
    return getattr(getattr(torch.ops, space), name)


def _namespace(name: str, operators: object) -> Any:
    return getattr(torch.ops, name)


def _define(qualified: str, modules: object, definitions: list[Any]) -> Any:
    """By now its modules have been imported, which registers it unless a script or a function did that."""
    for library in _registered.pop(qualified, []):
        library._destroy()
    if definitions and not _is_defined(qualified):
        _registered[qualified] = []
        for call in {call[2][:1]: call for call in definitions}.values():
            _register(qualified, *call)
    return _find(qualified)


def _implement(operator: Any, calls: list[Any]) -> None:
    if (qualified := operator._qualified_op_name) in _registered:
        for call in calls:
            # torch refuses a second registration for one key, as after a cell has run twice.
            with suppress(RuntimeError):
                if call[0] != "define":
                    _register(qualified, *call)


def _register(qualified: str, method: str, key: str, args: Any, kwargs: dict[str, Any]) -> None:
    library = torch.library.Library(qualified.partition("::")[0], "FRAGMENT" if method == "define" else "IMPL", key)
    _registered[qualified].append(library)
    getattr(library, method)(*args, **kwargs)


def _define_custom_op(cls: Callable[..., Any], namespace: str, name: str, schema: str, function: Any) -> Any:
    definition = _custom_op(f"{namespace}::{name}")
    # The function's globals may lead back to the operator, which has then been defined for this record already.
    if definition is None or definition._init_fn is not function:
        definition = cls(namespace, name, schema, function)
    _custom_ops[definition._qualname] = definition
    return definition


def _fill_custom_op(definition: Any, state: dict[str, Any]) -> None:
    if definition._backend_fns:
        return
    for device, kernel in state["_backend_fns"].items():
        definition.register_kernel(device, kernel)
    for name in ("_backend_fns", "_abstract_fn", "_setup_context_fn", "_backward_fn"):
        setattr(definition, name, state[name])
    if state.get("_vmap_fn"):
        definition.register_vmap(state["_vmap_fn"])
    for device, dtype in state.get("_autocast_dtype", {}).items():
        if dtype is not None:
            definition.register_autocast(device, dtype)


def loaded_libraries() -> list[str]:
    """Return the shared libraries from which `torch.ops.load_library` has registered operators."""
    return sorted(torch.ops.loaded_libraries)
