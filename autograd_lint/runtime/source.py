"""What the debug mode borrows from the static engine, which is imported only when a fault needs it."""

import linecache
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING

from autograd_lint.findings import Finding
from autograd_lint.runtime import bytecode
from autograd_lint.runtime.subject import Method

if TYPE_CHECKING:
    from autograd_lint.static.outline import MethodOutline

# Told of a crash of the static engine. The diagnosis that asked goes on without an answer.
report_crash: Callable[[Exception], object] = print


def text_of(path: str) -> str:
    """A file's source, or a notebook cell's. Empty where there is none."""
    return "".join(linecache.getlines(path))


def line_of(path: str, line: int) -> str:
    return linecache.getline(path, line).strip()


def outline(method: Method) -> "MethodOutline | None":
    if not method.defined or not (text := text_of(method.path)):
        return None
    outcome = _outline(text, method.code.co_firstlineno, method.ctx_index)
    if isinstance(outcome, Exception):
        report_crash(outcome)
        return None
    return outcome


@lru_cache(maxsize=64)
def _outline(text: str, first_line: int, ctx_index: int | None) -> "MethodOutline | Exception | None":
    from autograd_lint.static.outline import outline_method

    try:
        return outline_method(text, first_line, ctx_index=ctx_index)
    except Exception as crash:
        # Its traceback would keep the program's frames, and their tensors, in the cache.
        return RuntimeError(f"{type(crash).__name__} in the evaluator: {crash}")


def static_finding(method: Method, code: str) -> Finding | None:
    """What the linter reports of one rule within a method."""
    if not method.defined:
        return None
    lines = range(method.code.co_firstlineno, max(step.line for step in bytecode.steps(method.code)) + 1)
    return next((finding for finding in static_findings(method.path, code) if finding.line in lines), None)


def static_findings(path: str, code: str) -> list[Finding]:
    findings = _findings(path, text, code) if (text := text_of(path)) else ()
    for finding in findings:
        if finding.code == "AGL002" and "bug in autograd_lint" in finding.message:
            report_crash(RuntimeError(finding.message))
    return [finding for finding in findings if finding.code == code]


@lru_cache(maxsize=64)
def _findings(path: str, text: str, code: str) -> list[Finding]:
    from autograd_lint.static import Project

    return list(Project().check(path, text, frozenset({code, "AGL002"})).findings)
