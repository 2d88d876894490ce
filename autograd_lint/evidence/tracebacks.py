"""This module reads from a traceback which of the user's lines failed, and the values of the names on it."""

import inspect
import re
from dataclasses import dataclass
from functools import cached_property
from types import CodeType, FrameType
from typing import Any, NamedTuple

from autograd_lint.evidence import bytecode
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.paths import is_framework
from autograd_lint.torch_compat.frames import TorchLocal

_UNKNOWN = object()


class NamedValue(NamedTuple):
    """A name in a failing expression, such as `ctx.scale`, and its value."""

    name: str
    value: Any
    indexed: bool


class TracebackEntry(NamedTuple):
    """One entry of a traceback."""

    frame: FrameType
    offset: int

    @property
    def site(self) -> CodeSite:
        return self.frame.f_code, self.offset

    def mentions(self, name: str) -> bool:
        return any(name in operand.chain for operand in bytecode.operands(self.site))

    def values(self) -> list[NamedValue]:
        """Return the failing expression's names and attributes, as far as they can be read without running any code."""
        scope = {**self.frame.f_globals, **self.frame.f_locals}
        found = []
        for operand in bytecode.operands(self.site):
            chain = operand.chain
            value = scope.get(chain[0], _UNKNOWN)
            for length in range(1, len(chain) + 1):
                if length > 1:
                    value = inspect.getattr_static(value, chain[length - 1], _UNKNOWN)
                if value is _UNKNOWN:
                    break
                found.append(NamedValue(".".join(chain[:length]), value, operand.indexed and length == len(chain)))
        return found


@dataclass
class ErrorInfo:
    """An exception, with the questions that checks ask about its message and its traceback."""

    error: Exception

    @cached_property
    def text(self) -> str:
        return str(self.error)

    @cached_property
    def trace(self) -> list[TracebackEntry]:
        """Return the entries of the traceback, the outermost first."""
        found, entry = [], self.error.__traceback__
        while entry is not None:
            found.append(TracebackEntry(entry.tb_frame, entry.tb_lasti))
            entry = entry.tb_next
        return found

    @cached_property
    def deepest(self) -> TracebackEntry | None:
        """Return the last of the user's lines that ran."""
        return next((entry for entry in reversed(self.trace) if not is_framework(entry.frame.f_code.co_filename)), None)

    @property
    def deepest_site(self) -> CodeSite | None:
        return self.deepest.site if self.deepest else None

    def says(self, pattern: str, kind: type[Exception] | tuple[type[Exception], ...] = Exception) -> Any:
        """Return the match of a pattern in the message, if the exception is of the kind."""
        return re.search(pattern, self.text) if isinstance(self.error, kind) else None

    def values(self) -> list[NamedValue]:
        """Return the names and values in the user's expression that failed."""
        return self.deepest.values() if self.deepest else []

    def mentions(self, name: str) -> bool:
        return self.deepest is not None and self.deepest.mentions(name)

    def within(self, code: CodeType) -> TracebackEntry | None:
        return next((entry for entry in self.trace if entry.frame.f_code is code), None)

    def torch_local(self, local: TorchLocal) -> Any:
        """Return a variable of the innermost of torch's own frames that has it, or None."""
        frames = [entry.frame for entry in reversed(self.trace) if is_framework(entry.frame.f_code.co_filename)]
        return next((frame.f_locals[local.value] for frame in frames if local.value in frame.f_locals), None)
