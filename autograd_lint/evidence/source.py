"""This module gives the debug mode what the source shows. It imports the linter only when a fault needs it."""

import ast
import linecache
import threading
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from autograd_lint.evidence.method import MethodCode
from autograd_lint.findings import Finding
from autograd_lint.rules.wording import OUR_BUG

if TYPE_CHECKING:
    from autograd_lint.static.dependence import Dependence
    from autograd_lint.static.outline import InPlaceEdit, MethodOutline, ReturnOutline

# Told of a crash of the static engine. The diagnosis that asked goes on without an answer.
report_crash: Callable[[Exception], object] = print
# Neither the static engine nor, in some versions of Python, `ast.parse` can run on two threads at once.
_lock = threading.RLock()


def text_of(path: str) -> str:
    """Return the source of a file or a notebook cell, or an empty string where there is none."""
    return "".join(linecache.getlines(path))


def tree_of(path: str) -> ast.Module:
    """Parse a file. The tree is empty where the source is missing, or has changed into something that is not Python."""
    try:
        return _tree(text_of(path))
    except (SyntaxError, ValueError):
        return ast.Module([], [])


@lru_cache(maxsize=8)
def _tree(text: str) -> ast.Module:
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def statements_on(path: str, line: int) -> list[ast.stmt]:
    """Return the statements that span a line, the outermost first."""
    statements = (node for node in ast.walk(tree_of(path)) if isinstance(node, ast.stmt))
    return [node for node in statements if first_line_of(node) <= line <= (node.end_lineno or 0)]


def first_line_of(node: ast.stmt) -> int:
    """Return the line of a statement's first decorator, or its own. A code object records the same line."""
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def names_in(node: ast.AST) -> set[str]:
    """Return every variable and attribute that a piece of syntax names."""
    attributes = {inner.attr for inner in ast.walk(node) if isinstance(inner, ast.Attribute)}
    return attributes | {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def outline(method: MethodCode) -> "MethodOutline | None":
    from autograd_lint.static.outline import outline_method

    found: MethodOutline | None = _evaluated(outline_method, method)
    return found


def returns(method: MethodCode) -> "tuple[ReturnOutline, ...]":
    return found.returns if (found := outline(method)) else ()


def ctx_call_arguments(method: MethodCode, line: int) -> tuple[str, ...]:
    """Return the source of each argument that a method of ctx is given on a line."""
    calls = found.ctx_calls if (found := outline(method)) else ()
    return next((call.details for call in calls if call.line == line), ())


def edits(method: MethodCode) -> "tuple[InPlaceEdit, ...]":
    """Return a method's in-place operations, in the order in which they run."""
    return found.edits if (found := outline(method)) else ()


def kernel_accesses(kernel: MethodCode) -> tuple[frozenset[str], frozenset[str]]:
    """Return the parameters that a Triton kernel certainly loads through, and those that it stores through."""
    from autograd_lint.static import outline

    return _evaluated(outline.kernel_accesses, kernel) or (frozenset(), frozenset())


def dependence(method: MethodCode, of: int | str | None = None, saved: int = 0) -> "Dependence | None":
    """Return the names on which one value of a method depends differentiably, or None if that is unknown.

    `of` is None for the result, `i` for the i-th argument of save_for_backward, and a name for that attribute of ctx.
    `saved` is the number of saved tensors that the method finds on ctx.
    """
    from autograd_lint.static.dependence import trace_method

    found: dict[object, Dependence] = _evaluated(trace_method, method, saved) or {}
    return found.get(of)


def _evaluated(evaluate: Callable[..., object], method: MethodCode, *more: object) -> Any:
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


def static_finding(method: MethodCode, code: str) -> Finding | None:
    """Return what the linter reports of one rule within a method."""
    if not method.defined:
        return None
    return next((found for found in static_findings(method.path, code) if method.spans(method.path, found.line)), None)


def static_findings(path: str, code: str) -> list[Finding]:
    findings = _findings(path, text, code) if (text := text_of(path)) else []
    for finding in findings:
        if finding.code == "AGL002" and OUR_BUG in finding.message:
            report_crash(RuntimeError(finding.message))
    return [finding for finding in findings if finding.code == code]


@lru_cache(maxsize=64)
def _findings(path: str, text: str, code: str) -> list[Finding]:
    from autograd_lint.static import Project

    with _lock:
        return list(Project().check(path, text, frozenset({code, "AGL002"})).findings)
