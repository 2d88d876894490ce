"""This module keeps diagnoses beside exceptions that the program must receive unchanged, until one escapes."""

import builtins
from collections import deque
from dataclasses import dataclass
from typing import Any

from autograd_lint.errors import AutogradError
from autograd_lint.evidence.diagnosis import render
from autograd_lint.findings import Finding

_MOST_KEPT = 64
# Python 3.10 has none.
_GROUP: Any = getattr(builtins, "BaseExceptionGroup", ())


@dataclass
class ExceptionNote:
    """The diagnosis of one exception, or a note of where it was raised."""

    identity: tuple[int, type]
    arguments: tuple[object, ...] | None
    finding: Finding | None = None
    note: str = ""

    def text(self) -> str:
        return f"autograd_lint.AutogradError: {render(self.finding)}" if self.finding else self.note


class ExceptionNotes:
    """The notes on the most recent exceptions.

    An exception takes no weak reference, and a strong one would keep the tensors in its frames alive.

    So it is known by its address and, since that is soon used again, by the very tuple of its arguments.
    """

    def __init__(self) -> None:
        self._recent: deque[ExceptionNote] = deque(maxlen=_MOST_KEPT)

    def on(self, error: BaseException) -> ExceptionNote | None:
        identity, arguments = (id(error), type(error)), _plain_arguments(error)
        for entry in list(self._recent):
            if entry.identity == identity and entry.arguments is arguments:
                return entry
        return None

    def open(self, error: BaseException) -> ExceptionNote:
        if (entry := self.on(error)) is None:
            entry = ExceptionNote((id(error), type(error)), _plain_arguments(error))
            self._recent.appendleft(entry)
        return entry


def _plain_arguments(error: BaseException) -> tuple[object, ...] | None:
    return error.args if all(isinstance(argument, str | int) for argument in error.args) else None


def chain_of(error: BaseException) -> list[BaseException]:
    """Return an exception and those that its traceback shows with it, up to any that carries a diagnosis."""
    chain = {id(error): error}
    waiting = [error]
    while waiting:
        link = waiting.pop()
        if isinstance(link, AutogradError):
            continue
        related = [link.__cause__ if link.__suppress_context__ else link.__context__]
        if isinstance(link, _GROUP):
            related += link.exceptions
        for other in related:
            if other is not None and id(other) not in chain:
                chain[id(other)] = other
                waiting.append(other)
    return list(chain.values())
