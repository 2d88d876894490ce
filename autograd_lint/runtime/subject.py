"""A Function as its author wrote it, whatever class torch generated around it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any, Literal

from torch.autograd import Function

from autograd_lint.adapters.containers import FlatFunction
from autograd_lint.runtime import bytecode, usage
from autograd_lint.runtime.paths import is_library, is_plumbing
from autograd_lint.runtime.purity import only_computes
from autograd_lint.runtime.tensors import closure_of

# plain: a class that the user wrote. operator: made by torch.library; with lists, it flattens them.
# transformed and vmapped: made by torch.func around a plain one.
Kind = Literal["plain", "operator", "operator with lists", "transformed", "vmapped"]


@dataclass(frozen=True)
class Method:
    """One function of a Function, without its decorators. It holds no closure, which could keep a tensor alive."""

    # As a message names it: `Exp.backward`.
    title: str
    code: CodeType
    # The position of ctx among the parameters, if it takes one.
    ctx_index: int | None
    # The number of leading parameters that are not the caller's: cls and ctx.
    skipped: int
    defaults: int
    # Whether its code shows that it edits no tensor in place, as long as it is given nothing that it could call.
    only_computes: bool = False
    # Whether its one parameter is a list that stands for `*args`.
    boxed: bool = False

    @property
    def path(self) -> str:
        return self.code.co_filename

    @property
    def defined(self) -> bool:
        """Whether the user's code for it is known."""
        return not is_plumbing(self.path)

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        return () if self.boxed else self.code.co_varnames[: self.code.co_argcount][self.skipped :]

    @cached_property
    def rest(self) -> str | None:
        if self.boxed:
            return self.code.co_varnames[self.skipped]
        if self.code.co_flags & inspect.CO_VARARGS:
            return self.code.co_varnames[self.code.co_argcount + self.code.co_kwonlyargcount]
        return None

    @cached_property
    def names(self) -> frozenset[str]:
        return bytecode.names_in(self.code)

    @property
    def ctx_name(self) -> str:
        known = self.ctx_index is not None and self.ctx_index < self.code.co_argcount
        return self.code.co_varnames[self.ctx_index or 0] if known else "ctx"

    def parameter(self, index: int) -> str:
        """The name of the parameter that receives a positional argument."""
        if index < len(self.parameters):
            return self.parameters[index]
        return f"{self.rest}[{index - len(self.parameters)}]" if self.rest else f"argument {index + 1}"

    def parts_read(self, index: int) -> frozenset[str] | None:
        """The parts of a positional argument whose values it reads, such as `.scale`. None: perhaps all of it."""
        if not self.defined or (index >= len(self.parameters) and self.rest is None):
            return None
        if index < len(self.parameters):
            return usage.parts_read(self.code, self.parameters[index])
        entries = usage.parts_read(self.code, self.rest)
        by_position = entries is not None and all(entry[1:-1].isdecimal() for entry in entries)
        return (
            frozenset()
            if entries is not None and by_position and f"[{index - len(self.parameters)}]" not in entries
            else None
        )

    def reads(self, index: int) -> bool:
        """Whether it may read the value of a positional argument."""
        return self.parts_read(index) != frozenset()


class Subject:
    """What is known of a Function before any call. It holds code and names, never the class."""

    def __init__(self, cls: Any, kind: Kind, name: str, functions: dict[str, Any], nested: bool = False) -> None:
        self.kind = kind
        # Whether it is under `@nested`, so that torch sees the leaves of what the user's methods see.
        self.nested = nested
        self.name = name
        self.is_operator = kind.startswith("operator")
        # Trailing arguments that are not the user's.
        self.hidden = {"operator": 1, "operator with lists": 2}.get(kind, int(nested))
        # Whether it is given the program's own tensors. torch.func's wrappers lead to such a call in the end.
        self.direct = kind not in ("transformed", "vmapped")
        self.node_name = f"{cls.__name__}Backward"
        self.counts = issubclass(cls, Function)
        # Whether torch's inputs and outputs can be matched with the user's parameters.
        self.mapped = kind not in ("operator with lists", "vmapped")
        # Whether torch calls setup_context after forward, which then takes no ctx.
        self.has_setup = cls.setup_context is not Function.setup_context
        self.forward = self._method("forward", functions, takes_ctx=not (self.has_setup or self.is_operator))
        self.setup = self._method("setup_context", functions)
        self.backward = self._method("vjp" if functions.get("vjp") is not None else "backward", functions)
        self.jvp = self._method("jvp", functions)
        # The method that fills ctx.
        self.filler = self.setup if self.has_setup or self.is_operator else self.forward
        self.key = (name, self.forward.path, self.forward.code, self.backward.code)
        self.identity = (name, self.forward.path, self.forward.code.co_firstlineno)
        self.in_library = is_library(self.forward.path) and is_library(self.backward.path)
        self.backward_entry = backward_entry(cls, kind)
        # The names of the operator's positional arguments, where there is no forward to take them from.
        self.operator_arguments: tuple[str, ...] = ()
        self.finds_nan = False
        # Whether backward is given its gradients in one list, which it may empty as it goes.
        self.boxed = getattr(cls, "boxed_grads_call", False) and hasattr(Function, "boxed_grads_call")
        if self.boxed and len(self.backward.parameters) == 1:
            self.backward = replace(self.backward, boxed=True)
        # Whether backward has a parameter whose value it never reads.
        backward = self.backward
        picks = backward.defined and backward.rest and usage.parts_read(backward.code, backward.rest) is not None
        self.ignores_a_gradient = bool(picks) or not all(map(backward.reads, range(len(backward.parameters))))
        # Whether a call can be at fault although nothing about it looks unusual.
        binds_saved = bool(bytecode.bound_whole(self.backward.code, "saved_tensors"))
        uses_data = "data" in self.forward.names | backward.names
        self.always_inspected = self.ignores_a_gradient or binds_saved or uses_data or self.is_operator or self.boxed

    def _method(self, name: str, functions: dict[str, Any], takes_ctx: bool = True) -> Method:
        given = functions.get(name)
        bound = int(inspect.ismethod(given))
        function = _undecorated(given, name)
        title = f"{self.name}.{name}"
        if self.is_operator:
            title = f"{function.__name__} (the {name} of {self.name})" if function is not _unknown else self.name
        defaults = len(function.__defaults__ or ())
        harmless = (
            isinstance(given, FunctionType) and function is given and not self.is_operator and only_computes(given)
        )
        return Method(title, function.__code__, bound if takes_ctx else None, bound + takes_ctx, defaults, harmless)

    def parameter(self, index: int) -> str:
        """The name of an argument of apply, as the user counts them."""
        if index < len(self.operator_arguments):
            return self.operator_arguments[index]
        return self.forward.parameter(index)


def subject_of(cls: Any) -> Subject | None:
    """Describe a Function class. None for one of torch's own, or of this package's."""
    if issubclass(cls, FlatFunction):
        return Subject(cls, "plain", cls.__name__, _functions(cls.declared), nested=True)
    generated = closure_of(cls.forward)
    if is_plumbing(_undecorated(cls.forward, "forward").__code__.co_filename):
        if "orig_forward" in generated:
            return _operator(cls, "operator with lists", closure_of(generated["orig_forward"]))
        if "info" in generated:
            return _operator(cls, "operator", generated)
        if "autograd_function" in generated:
            return _transformed(cls)
    subject = Subject(cls, "plain", cls.__name__, _functions(cls))
    return subject if subject.forward.defined or subject.backward.defined or _is_users(cls) else None


def backward_entry(cls: Any, kind: Kind) -> object:
    """Something that changes when the Function is given another backward."""
    backward = cls.backward
    if kind in ("operator", "operator with lists"):
        if kind == "operator with lists":
            backward = closure_of(backward)["orig_backward"]
        backward = closure_of(backward)["info"]._backward_fn
    return getattr(backward, "__code__", None)


def _is_users(cls: Any) -> bool:
    return cls.__module__.partition(".")[0] not in ("torch", "autograd_lint", "functorch")


def _functions(cls: Any) -> dict[str, Any]:
    functions = {name: getattr(cls, name) for name in ("forward", "setup_context", "backward", "jvp")}
    if cls.backward is Function.backward and cls.vjp is not Function.vjp:
        functions["vjp"] = cls.vjp
    return functions


def _transformed(cls: Any) -> Subject | None:
    origin = cls
    kind: Kind = "transformed"
    while inner := closure_of(origin.forward).get("autograd_function"):
        if "in_dims" in closure_of(origin.forward):
            kind = "vmapped"
        origin = inner
    nested = issubclass(origin, FlatFunction)
    subject = Subject(cls, kind, origin.__name__, _functions(origin.declared if nested else origin), nested)
    return subject if subject.forward.defined else None


def _operator(cls: Any, kind: Kind, generated: dict[str, Any]) -> Subject | None:
    if "info" not in generated or "op" not in generated:
        return None
    info, schema = generated["info"], generated["op"]._schema
    functions = {
        "forward": getattr(info, "_init_fn", None),
        "setup_context": info._setup_context_fn,
        "backward": info._backward_fn,
    }
    subject = Subject(cls, kind, schema.name, functions)
    subject.operator_arguments = tuple(argument.name for argument in schema.arguments if not argument.kwarg_only)
    return subject if subject.forward.defined or subject.backward.defined else None


def _undecorated(function: Callable[..., Any] | None, name: str) -> Any:
    """The function that the user wrote, under its decorators, whether or not they use functools.wraps."""
    if function is None:
        return _unknown
    function = inspect.unwrap(getattr(function, "__func__", function))
    if not isinstance(function, FunctionType):
        return _unknown
    if function.__code__.co_name != name:
        for inner in closure_of(function).values():
            if isinstance(inner, FunctionType) and inspect.unwrap(inner).__name__ == name:
                return inspect.unwrap(inner)
    return function


def _unknown(*arguments: object) -> None:
    """Stands for a method that is missing, or is not written in Python."""
