"""This module describes one function of the user's by its code object."""

import inspect
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from types import CodeType

from autograd_lint.evidence import bytecode
from autograd_lint.evidence.bytecode import Op
from autograd_lint.evidence.paths import is_framework
from autograd_lint.rules import torch_names


@dataclass(frozen=True)
class MethodCode:
    """One function of the user's, without its decorators. It holds no closure, which could keep a tensor alive."""

    # As a message names it: `Exp.backward`.
    title: str
    code: CodeType
    # The position of ctx among the parameters, if it takes one.
    ctx_index: int | None = None
    # The number of leading parameters that are not the caller's: cls and ctx.
    skipped: int = 0
    defaults: int = 0
    # Whether its one parameter is a list that stands for `*args`.
    boxed: bool = False
    # Its names for the modules that hold torch's operators, such as `F`.
    torch_modules: frozenset[str] = frozenset()
    # The code of the user's global functions that it names.
    helpers: tuple[CodeType, ...] = ()

    @cached_property
    def path(self) -> str:
        return self.code.co_filename

    @cached_property
    def defined(self) -> bool:
        """Return whether the user's code for the method is known."""
        return not is_framework(self.path)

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

    @cached_property
    def names_data(self) -> bool:
        return "data" in self.names

    @cached_property
    def sets_grad(self) -> bool:
        """Return whether the method, or one of its helpers, assigns some tensor's `.grad`."""
        return any(bytecode.sets_attribute(code, "grad") for code in (self.code, *self.helpers))

    @cached_property
    def leaves_torch(self) -> bool:
        """Return whether the method may run anything but torch's own operators, or takes a tensor out of autograd's
        sight.
        """
        known = torch_names.CTX_NAMES | self.torch_modules
        if self.names_data or not all(name in known or torch_names.is_tensor_member(name) for name in self.names):
            return True
        # What it is handed can be any code: a function, or an object with an attribute that is named like a module.
        variables = (*self.code.co_varnames, *self.code.co_freevars)
        return not bytecode.called_names(self.code).isdisjoint(variables) or any(
            instruction.kind == Op.LOAD_ATTR
            and instruction.value in self.torch_modules
            and owner.value not in self.torch_modules
            for owner, instruction in pairwise(bytecode.instructions(self.code))
        )

    @cached_property
    def binds_saved(self) -> dict[str, bytecode.CodeSite]:
        """Return the names that the method binds to all of `ctx.saved_tensors`, and where."""
        return bytecode.bound_whole(self.code, "saved_tensors")

    @property
    def ctx_name(self) -> str:
        known = self.ctx_index is not None and self.ctx_index < self.code.co_argcount
        return self.code.co_varnames[self.ctx_index or 0] if known else "ctx"

    def spans(self, path: str, line: int) -> bool:
        last = max(instruction.line for instruction in bytecode.instructions(self.code))
        return path == self.path and self.code.co_firstlineno <= line <= last

    def parameter(self, index: int) -> str:
        """Return the name of the parameter that receives a positional argument."""
        if index < len(self.parameters):
            return self.parameters[index]
        return f"{self.rest}[{index - len(self.parameters)}]" if self.rest else f"argument {index + 1}"

    @cached_property
    def _parts_read(self) -> list[frozenset[str] | None]:
        names = [*self.parameters, self.rest]
        return [bytecode.parts_read(self.code, name) if name and self.defined else None for name in names]

    def parts_read(self, index: int) -> frozenset[str] | None:
        """Return the parts of an argument that the method reads, such as `.scale`, or None if it may read all."""
        if index < len(self.parameters):
            return self._parts_read[index]
        entries = self._parts_read[-1]
        if entries is None or not all(entry[1:-1].isdecimal() for entry in entries):
            return None
        return None if f"[{index - len(self.parameters)}]" in entries else frozenset()

    @cached_property
    def may_ignore_an_argument(self) -> bool:
        return frozenset() in self._parts_read or self._parts_read[-1] is not None

    def only_keeps(self, index: int) -> bool:
        """Return whether the method does nothing with a positional argument but assign it to an attribute of ctx."""
        if index >= len(self.parameters) or not bytecode.only_stores(self.code, self.parameters[index], self.ctx_name):
            return False
        # A helper that is given ctx may read the attribute.
        return bytecode.only_uses_attributes(self.code, self.ctx_name)

    def reads(self, index: int) -> bool:
        """Return whether the method may read the value of a positional argument."""
        parts = self.parts_read(index)
        return parts is None or bool(parts)


def method_of(function: object) -> MethodCode | None:
    """Describe a function, a bound method or a partial. Return None for any other callable."""
    while isinstance(function, partial):
        function = function.func
    code = getattr(function, "__code__", None) if inspect.isroutine(function) else None
    return None if code is None else MethodCode(code.co_name, code)
