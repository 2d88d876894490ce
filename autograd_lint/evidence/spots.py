"""The lines that a diagnosis points to."""

import ast
import builtins
import linecache
from collections.abc import Iterable, Sequence
from functools import partial

from autograd_lint.evidence import bytecode, source
from autograd_lint.evidence.bytecode import Site
from autograd_lint.evidence.diagnosis import CALLED_HERE, Spot
from autograd_lint.evidence.method import Method


def at(site: Site | None, note: str = "") -> list[Spot]:
    return [] if site is None else [Spot(site[0].co_filename, bytecode.step_at(site).line, note)]


def on_lines(method: Method, lines: Iterable[int], note: str = "") -> list[Spot]:
    return [Spot(method.path, line, note) for line in lines]


def _definition(method: Method) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    for node in source.statements_on(method.path, method.code.co_firstlineno):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and (node.name, source.first_line_of(node)) == (
            method.code.co_name,
            method.code.co_firstlineno,
        ):
            return node
    return None


def definition(method: Method, note: str = "") -> list[Spot]:
    """Locate a method's `def` line. Its code object knows only the line of the first decorator."""
    node = _definition(method) if method.defined else None
    return on_lines(method, [node.lineno if node else method.code.co_firstlineno], note)


def decorator(method: Method, name: str, note: str = "") -> list[Spot]:
    """Locate the first of a method's decorators that mentions a name."""
    decorators = node.decorator_list if (node := _definition(method)) else []
    return on_lines(method, [one.lineno for one in decorators if name in source.names_in(one)][:1], note)


def call_of(site: Site | None, callee: str) -> list[Spot]:
    """A call, quoted from the source where it is short enough."""
    if site is None:
        return []
    if (span := bytecode.step_at(site).span) and span[0][0] == span[1][0]:
        line = linecache.getline(site[0].co_filename, span[0][0]).encode()
        text = line[span[0][1] : span[1][1]].decode(errors="replace")
        if text.endswith(")") and len(text) <= 80:
            callee = text
    return at(site, callee + CALLED_HERE)


def _steps(kind: str, method: Method, name: str, note: str = "") -> list[Spot]:
    return on_lines(method, [step.line for step in bytecode.steps(method.code) if step[:2] == (kind, name)], note)


# Where a method sets an attribute, reads or calls one, assigns a local name, and reads one.
stored, reads, bound, uses = (partial(_steps, kind) for kind in ("store attribute", "attribute", "store", "load"))


def returns(method: Method, note: str = "") -> list[Spot]:
    """A method's `return` statements, the last first; its `def` line, where they are unknown."""
    if outline := source.outline(method):
        lines = [entry.line for entry in outline.returns if not entry.implicit]
    else:
        lines = [step.line for step in bytecode.steps(method.code) if step.kind == "return"]
    return on_lines(method, sorted(set(lines), reverse=True), note) or definition(method, note)


def all_edits(method: Method, note: str = "") -> list[tuple[str, Spot]]:
    """What a method may edit in place, by the name of the parameter or expression, and where."""
    found = [(edit.name.partition("[")[0], edit.line) for edit in source.edits(method)]
    # The linter takes `a *= b` for an edit only where it knows `a` to be a tensor.
    found += [(name, bytecode.step_at(site).line) for name, site in bytecode.augmented(method.code)]
    return [(name, Spot(method.path, line, note)) for name, line in sorted(set(found), key=lambda edit: edit[::-1])]


def edits(method: Method, names: Sequence[str], note: str = "") -> list[Spot]:
    """Where a method edits a tensor that is known to have changed, and goes by any of these names."""
    every = all_edits(method, note)
    named = [spot for name, spot in every if name in names]
    aliased = [spot for name, spot in every if name not in method.parameters]
    return named or [*aliased[:2], *(spot for name in names for spot in _handed_on(method, name))]


def _handed_on(method: Method, name: str) -> list[Spot]:
    """Where a name is given to code that may edit it. A callable that came as an argument is likeliest."""
    every, found = bytecode.steps(method.code), []
    for step in every:
        if step.kind.startswith("CALL") and (operands := bytecode.operands((method.code, step.offset))):
            callee, *arguments = (operand.chain for operand in operands)
            is_harmless = callee[0] in ("torch", method.ctx_name) or hasattr(builtins, callee[0])
            if (name,) in arguments and not is_harmless:
                found.append((callee[0] not in method.parameters, step.line, ".".join(callee)))
    return [Spot(method.path, line, f"`{callee}` may edit it") for _, line, callee in sorted(found)]


def _class_of(method: Method) -> ast.ClassDef | None:
    enclosing = source.statements_on(method.path, method.code.co_firstlineno)
    return next((node for node in reversed(enclosing) if isinstance(node, ast.ClassDef)), None)


def class_line(method: Method, note: str = "") -> list[Spot]:
    """Locate the `class` line above a method."""
    return on_lines(method, [node.lineno] if (node := _class_of(method)) else [], note)


def in_class(method: Method, name: str) -> list[Spot]:
    """Locate the first definition or assignment of a name, at any depth, in the class of a method."""
    lines = [
        node.lineno
        for node in ast.walk(_class_of(method) or ast.Pass())
        if (isinstance(node, ast.FunctionDef) and node.name == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
    ]
    return on_lines(method, sorted(lines)[:1])


def class_member(cls: type, name: str, note: str = "") -> list[Spot]:
    code = getattr(getattr(cls, name), "__code__", None)
    return definition(Method(name, code), note) if code else []
