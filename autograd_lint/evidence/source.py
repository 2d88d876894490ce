"""What the debug mode borrows from the static engine, which is imported only when a fault needs it."""

import ast
import linecache
import threading
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from autograd_lint.evidence.method import Method
from autograd_lint.findings import Finding

if TYPE_CHECKING:
    from autograd_lint.static.dependence import Dependence
    from autograd_lint.static.outline import MethodOutline, ReturnOutline

# Told of a crash of the static engine. The diagnosis that asked goes on without an answer.
report_crash: Callable[[Exception], object] = print
# Neither the static engine nor, in some versions of Python, `ast.parse` can run on two threads at once.
_lock = threading.RLock()


def text_of(path: str) -> str:
    """A file's source, or a notebook cell's. Empty where there is none."""
    return "".join(linecache.getlines(path))


def tree_of(path: str) -> ast.Module:
    """Empty where the source is missing, or has changed into something that is no Python."""
    try:
        return _tree(text_of(path))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@lru_cache(maxsize=8)
def _tree(text: str) -> ast.Module:
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def code_on(path: str, line: int) -> str:
    """A line, without its comment."""
    return linecache.getline(path, line).partition("#")[0].strip()


def outline(method: Method) -> "MethodOutline | None":
    from autograd_lint.static.outline import outline_method

    found: MethodOutline | None = _evaluated(outline_method, method)
    return found


def returns(method: Method) -> "tuple[ReturnOutline, ...]":
    return found.returns if (found := outline(method)) else ()


def ctx_call_arguments(method: Method, line: int) -> tuple[str, ...]:
    """The source of each argument that a method of ctx is given on a line."""
    calls = found.ctx_calls if (found := outline(method)) else ()
    return next((call.details for call in calls if call.line == line), ())


def dependence(method: Method, of: int | str | None = None, saved: int = 0) -> "Dependence | None":
    """Of its result; or of what it saves at a position, or sets on ctx under a name. It finds `saved` tensors saved."""
    from autograd_lint.static.dependence import trace_method

    found: dict[object, Dependence] = _evaluated(trace_method, method, saved) or {}
    return found.get(of)


def _evaluated(evaluate: Callable[..., object], method: Method, *more: object) -> Any:
    if not method.defined or not (text := text_of(method.path)):
        return None
    outcome = _outcome(evaluate, text, method.code.co_firstlineno, method.ctx_index, *more)
    if isinstance(outcome, Exception):
        report_crash(outcome)
        return None
    return outcome


@lru_cache(maxsize=128)
def _outcome(evaluate: Callable[..., object], *arguments: Any) -> object:
    try:
        with _lock:
            return evaluate(*arguments)
    except Exception as crash:
        # Its traceback would keep the program's frames, and their tensors, in the cache.
        return RuntimeError(f"{type(crash).__name__} in the evaluator: {crash}")


def static_finding(method: Method, code: str) -> Finding | None:
    """What the linter reports of one rule within a method."""
    if not method.defined:
        return None
    return next((found for found in static_findings(method.path, code) if method.spans(method.path, found.line)), None)


def static_findings(path: str, code: str) -> list[Finding]:
    findings = _findings(path, text, code) if (text := text_of(path)) else []
    for finding in findings:
        if finding.code == "AGL002" and "bug in autograd_lint" in finding.message:
            report_crash(RuntimeError(finding.message))
    return [finding for finding in findings if finding.code == code]


@lru_cache(maxsize=64)
def _findings(path: str, text: str, code: str) -> list[Finding]:
    from autograd_lint.static import Project

    with _lock:
        return list(Project().check(path, text, frozenset({code, "AGL002"})).findings)
