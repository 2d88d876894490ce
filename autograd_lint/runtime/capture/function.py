"""This module describes a Function as its author wrote it, whatever class torch has generated around it."""

import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from types import CodeType, FunctionType
from typing import Any

import torch
from torch.autograd import Function

from autograd_lint.adapters.containers import FlatFunction
from autograd_lint.evidence.method import MethodCode
from autograd_lint.evidence.paths import is_framework, is_library
from autograd_lint.torch_compat import functions
from autograd_lint.torch_compat.functions import Origin

_OPERATOR_MODULES = {"torch": torch, "nn": torch.nn, "functional": torch.nn.functional}


class FunctionInfo:
    """A description of a Function that holds for all its calls. It keeps code and names, never the class itself."""

    def __init__(self, cls: Any, origin: Origin, name: str, methods: dict[str, Any], nested: bool = False) -> None:
        self.origin = origin
        # Whether it is under `@nested`, so that torch sees the leaves of what the user's methods see.
        self.nested = nested
        self.name = name
        self.is_operator = origin.is_operator
        # Trailing arguments that are not the user's.
        self.hidden = {Origin.OPERATOR: 1, Origin.OPERATOR_WITH_LISTS: 2}.get(origin, int(nested))
        # Whether it is given the program's own tensors. torch.func's wrappers lead to such a call in the end.
        self.direct = origin not in (Origin.TRANSFORMED, Origin.VMAPPED)
        self.node_name = f"{cls.__name__}Backward"
        self.counts = issubclass(cls, Function)
        # Whether torch's inputs and outputs can be matched with the user's parameters.
        self.mapped = origin not in (Origin.OPERATOR_WITH_LISTS, Origin.VMAPPED)
        self.has_setup = functions.has_setup_context(cls)
        self.forward = self._method("forward", methods, takes_ctx=not (self.has_setup or self.is_operator))
        self.setup = self._method("setup_context", methods)
        self.backward = self._method("vjp" if methods.get("vjp") is not None else "backward", methods)
        if functions.is_boxed(cls) and len(self.backward.parameters) == 1:
            self.backward = replace(self.backward, boxed=True)
        self.jvp = self._method("jvp", methods)
        # The method that fills ctx.
        self.filler = self.setup if self.has_setup or self.is_operator else self.forward
        # Equal for classes with the same code, and for those at the same place.
        self.key = (name, self.forward.path, self.forward.code, self.backward.code)
        # Subclasses of one name in several files may share their backward.
        written = functions.original_class(cls)[0]
        module = None if self.is_operator or "backward" in vars(written) else sys.modules.get(written.__module__)
        self.subclass_path = os.path.normpath(path) if (path := getattr(module, "__file__", None)) else ""
        self.identity = (
            name,
            os.path.normpath(self.forward.path),
            self.forward.code.co_firstlineno,
            self.subclass_path,
        )
        self.in_library = is_library(self.forward.path) and is_library(self.backward.path)
        # The names of the operator's positional arguments, where there is no forward to take them from.
        self.operator_arguments: tuple[str, ...] = ()
        self._backward_code = getattr(functions.backward_of(cls, origin), "__code__", None)

    def _method(self, name: str, methods: dict[str, Any], takes_ctx: bool = True) -> MethodCode:
        bound = int(inspect.ismethod(methods.get(name)))
        function = _undecorated(methods.get(name), name)
        title = f"{self.name}.{name}"
        if self.is_operator:
            title = f"{function.__name__} (the {name} of {self.name})" if function is not _unknown else self.name
        ctx_index, skipped, defaults = bound if takes_ctx else None, bound + takes_ctx, len(function.__defaults__ or ())
        modules, helpers = _torch_modules(function), _helpers(function)
        return MethodCode(
            title, function.__code__, ctx_index, skipped, defaults, torch_modules=modules, helpers=helpers
        )

    def is_current(self, cls: Any) -> bool:
        """Return whether the class still has the backward that was described."""
        backward = functions.backward_of(cls, self.origin) if self.is_operator else cls.backward
        return self._backward_code is getattr(backward, "__code__", None)

    def parameter(self, index: int) -> str:
        """Return the name of an argument of apply, as the user counts them."""
        if index < len(self.operator_arguments):
            return self.operator_arguments[index]
        return self.forward.parameter(index)


def describe(cls: Any) -> FunctionInfo | None:
    """Describe a Function, or return None if it is torch's own or this package's."""
    origin: Origin = Origin.PLAIN
    written = cls
    if is_framework(_undecorated(cls.forward, "forward").__code__.co_filename):
        if operator := functions.operator_behind(cls):
            origin = Origin.OPERATOR_WITH_LISTS if operator.takes_lists else Origin.OPERATOR
            function = FunctionInfo(cls, origin, operator.name, operator.methods)
            function.operator_arguments = operator.arguments
            return function if function.forward.defined or function.backward.defined else None
        written, origin = functions.original_class(cls)
    nested = FlatFunction in written.__bases__
    function = FunctionInfo(cls, origin, written.__name__, _methods(written.declared if nested else written), nested)
    is_users = written.__module__.partition(".")[0] not in ("torch", "autograd_lint", "functorch")
    return function if function.forward.defined or function.backward.defined or is_users else None


def _methods(cls: Any) -> dict[str, Any]:
    methods = {name: getattr(cls, name) for name in ("forward", "setup_context", "backward", "jvp")}
    if cls.backward is Function.backward and cls.vjp is not Function.vjp:
        methods["vjp"] = cls.vjp
    return methods


def _torch_modules(function: FunctionType) -> frozenset[str]:
    """Return the function's names for torch's operator modules. A name that is no global is taken at face value."""
    modules = set(map(id, _OPERATOR_MODULES.values()))
    meanings = {
        name: function.__globals__.get(name, _OPERATOR_MODULES.get(name)) for name in function.__code__.co_names
    }
    return frozenset(name for name, meaning in meanings.items() if id(meaning) in modules)


def _helpers(function: FunctionType) -> tuple[CodeType, ...]:
    named = map(function.__globals__.get, function.__code__.co_names)
    return tuple(
        one.__code__ for one in named if type(one) is FunctionType and not is_framework(one.__code__.co_filename)
    )


def _undecorated(function: Callable[..., Any] | None, name: str) -> Any:
    """Return the function that the user wrote, under its decorators, whether or not they use functools.wraps."""
    if function is None:
        return _unknown
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not isinstance(function, FunctionType):
        return _unknown
    if function.__code__.co_name != name:
        for inner in functions.closure_of(function).values():
            if isinstance(inner, FunctionType) and inspect.unwrap(inner).__name__ == name:
                return inspect.unwrap(inner)
    return function


def _unknown(*arguments: object) -> None:
    """Stand in for a method that is missing, or is not written in Python."""
