"""What the debug mode borrows from the static engine, which is imported only when a fault needs it."""

import linecache
from functools import lru_cache
from typing import TYPE_CHECKING

from autograd_lint.findings import Finding
from autograd_lint.runtime import bytecode
from autograd_lint.runtime.subject import Method

if TYPE_CHECKING:
    from autograd_lint.static.outline import MethodOutline


def text_of(path: str) -> str:
    """A file's source, or a notebook cell's. Empty where there is none."""
    return "".join(linecache.getlines(path))


def line_of(path: str, line: int) -> str:
    return linecache.getline(path, line).strip()


def outline(method: Method) -> "MethodOutline | None":
    if not method.defined or not (text := text_of(method.path)):
        return None
    return _outline(text, method.code.co_firstlineno, method.ctx_index)


@lru_cache(maxsize=64)
def _outline(text: str, first_line: int, ctx_index: int | None) -> "MethodOutline | None":
    from autograd_lint.static.outline import outline_method

    return outline_method(text, first_line, ctx_index=ctx_index)


def static_finding(method: Method, code: str) -> Finding | None:
    """What the linter reports of one rule within a method."""
    if not method.defined:
        return None
    lines = range(method.code.co_firstlineno, max(step.line for step in bytecode.steps(method.code)) + 1)
    return next((finding for finding in static_findings(method.path, code) if finding.line in lines), None)


def static_findings(path: str, code: str) -> list[Finding]:
    return _findings(path, text, code) if (text := text_of(path)) else []


@lru_cache(maxsize=64)
def _findings(path: str, text: str, code: str) -> list[Finding]:
    from autograd_lint.static import Project

    return [finding for finding in Project().check(path, text, frozenset({code})).findings if finding.code == code]
