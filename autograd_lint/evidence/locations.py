"""This module locates the lines that a diagnosis points to.

Each function returns a list, which is empty where the line is unknown, so that results can be joined.
"""

import ast
import builtins
import linecache
from collections.abc import Iterable, Sequence
from functools import partial

from autograd_lint.evidence import bytecode, source
from autograd_lint.evidence.bytecode import CodeSite, Op
from autograd_lint.evidence.diagnosis import CALLED_HERE
from autograd_lint.evidence.method import MethodCode
from autograd_lint.findings import Location


def at(site: CodeSite | None, note: str = "") -> list[Location]:
    return [] if site is None else [Location(site[0].co_filename, bytecode.instruction_at(site).line, note)]


def on_lines(method: MethodCode, lines: Iterable[int], note: str = "") -> list[Location]:
    return [Location(method.path, line, note) for line in lines]


def _definition(method: MethodCode) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    for node in source.statements_on(method.path, method.code.co_firstlineno):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and (node.name, source.first_line_of(node)) == (
            method.code.co_name,
            method.code.co_firstlineno,
        ):
            return node
    return None


def definition(method: MethodCode, note: str = "") -> list[Location]:
    """Locate a method's `def` line. Its code object knows only the line of the first decorator."""
    node = _definition(method) if method.defined else None
    return on_lines(method, [node.lineno if node else method.code.co_firstlineno], note)


def decorator(method: MethodCode, name: str, note: str = "") -> list[Location]:
    """Locate the first of a method's decorators that mentions a name."""
    decorators = node.decorator_list if (node := _definition(method)) else []
    return on_lines(method, [one.lineno for one in decorators if name in source.names_in(one)][:1], note)


def call_of(site: CodeSite | None, callee: str) -> list[Location]:
    """Locate a call, and quote it from the source where it is short enough."""
    if site is None:
        return []
    if (span := bytecode.instruction_at(site).span) and span[0][0] == span[1][0]:
        line = linecache.getline(site[0].co_filename, span[0][0]).encode()
        text = line[span[0][1] : span[1][1]].decode(errors="replace")
        if text.endswith(")") and len(text) <= 80:
            callee = text
    return at(site, callee + CALLED_HERE)


def _instructions(kind: str, method: MethodCode, name: str, note: str = "") -> list[Location]:
    return on_lines(
        method,
        [instruction.line for instruction in bytecode.instructions(method.code) if instruction[:2] == (kind, name)],
        note,
    )


# Where a method sets an attribute, reads or calls one, assigns a local name, and reads one.
stored, reads, bound, uses = (partial(_instructions, kind) for kind in (Op.STORE_ATTR, Op.LOAD_ATTR, Op.STORE, Op.LOAD))


def returns(method: MethodCode, note: str = "") -> list[Location]:
    """Locate a method's `return` statements, the last first, or its `def` line where they are unknown."""
    if outline := source.outline(method):
        lines = [entry.line for entry in outline.returns if not entry.implicit]
    else:
        lines = [
            instruction.line for instruction in bytecode.instructions(method.code) if instruction.kind == Op.RETURN
        ]
    return on_lines(method, sorted(set(lines), reverse=True), note) or definition(method, note)


def all_edits(method: MethodCode, note: str = "") -> list[tuple[str, Location]]:
    """Return what a method may edit in place, by the name of the parameter or expression, and where."""
    found = [(edit.name.partition("[")[0], edit.line) for edit in source.edits(method)]
    # The linter takes `a *= b` for an edit only where it knows `a` to be a tensor.
    found += [(name, bytecode.instruction_at(site).line) for name, site in bytecode.augmented(method.code)]
    return [(name, Location(method.path, line, note)) for name, line in sorted(set(found), key=lambda edit: edit[::-1])]


def edits(method: MethodCode, names: Sequence[str], note: str = "") -> list[Location]:
    """Locate where a method edits a tensor that is known to have changed, and goes by any of these names."""
    every = all_edits(method, note)
    named = [location for name, location in every if name in names]
    aliased = [location for name, location in every if name not in method.parameters]
    return named or [*aliased[:2], *(location for name in names for location in _handed_on(method, name))]


def _handed_on(method: MethodCode, name: str) -> list[Location]:
    """Locate where a name is given to code that may edit it. A callable that came as an argument is likeliest."""
    every, found = bytecode.instructions(method.code), []
    for instruction in every:
        if instruction.kind.startswith("CALL") and (operands := bytecode.operands((method.code, instruction.offset))):
            callee, *arguments = (operand.chain for operand in operands)
            is_harmless = callee[0] in ("torch", method.ctx_name) or hasattr(builtins, callee[0])
            if (name,) in arguments and not is_harmless:
                found.append((callee[0] not in method.parameters, instruction.line, ".".join(callee)))
    return [Location(method.path, line, f"`{callee}` may edit it") for _, line, callee in sorted(found)]


def _class_of(method: MethodCode) -> ast.ClassDef | None:
    enclosing = source.statements_on(method.path, method.code.co_firstlineno)
    return next((node for node in reversed(enclosing) if isinstance(node, ast.ClassDef)), None)


def class_line(method: MethodCode, note: str = "") -> list[Location]:
    """Locate the `class` line above a method."""
    return on_lines(method, [node.lineno] if (node := _class_of(method)) else [], note)


def in_class(method: MethodCode, name: str) -> list[Location]:
    """Locate the first definition or assignment of a name, at any depth, in the class of a method."""
    lines = [
        node.lineno
        for node in ast.walk(_class_of(method) or ast.Pass())
        if (isinstance(node, ast.FunctionDef) and node.name == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
    ]
    return on_lines(method, sorted(lines)[:1])


def class_member(cls: type, name: str, note: str = "") -> list[Location]:
    code = getattr(getattr(cls, name), "__code__", None)
    return definition(MethodCode(name, code), note) if code else []
