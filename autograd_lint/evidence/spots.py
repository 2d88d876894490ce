"""The lines that a diagnosis points to."""

import builtins
import linecache
import re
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


def definition(method: Method, note: str = "") -> list[Spot]:
    """The `def` line. A code object knows only the line of its first decorator."""
    return on_lines(method, [matching(method, r"(async\s+)?def\s") or method.code.co_firstlineno], note)


def matching(method: Method, pattern: str) -> int | None:
    """The first line of a method's decorators and header that starts with a pattern."""
    first = method.code.co_firstlineno
    if method.code.co_name == "<lambda>":
        return None
    for number, line in enumerate(linecache.getlines(method.path)[first - 1 :], first):
        if re.match(pattern, line.strip()):
            return number
        if line.strip().startswith("def "):
            break
    return None


def decorator(method: Method, name: str, note: str = "") -> list[Spot]:
    line = matching(method, rf"@.*\b{name}\b")
    return on_lines(method, [line] if line else [], note)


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
    outline = source.outline(method)
    found = [(edit.name.partition("[")[0], edit.line) for edit in outline.edits] if outline else []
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


def class_line(method: Method, note: str = "") -> list[Spot]:
    """The `class` line above a method."""
    lines = linecache.getlines(method.path)[: method.code.co_firstlineno]
    indent = len(lines[-1]) - len(lines[-1].lstrip()) if lines else 0
    for number in range(len(lines), 0, -1):
        if (match := re.match(r"(\s*)class\s", lines[number - 1])) and len(match[1]) < indent:
            return on_lines(method, [number], note)
    return []


def in_class(method: Method, pattern: str, note: str = "") -> list[Spot]:
    """The first line in the class of a method that starts with a pattern."""
    lines = linecache.getlines(method.path)
    for start in class_line(method):
        indent = len(lines[start.line - 1]) - len(lines[start.line - 1].lstrip())
        for number, line in enumerate(lines[start.line :], start.line + 1):
            if re.match(rf" {{0,{indent}}}[\w@]", line):
                break
            if re.match(pattern, line.lstrip()):
                return on_lines(method, [number], note)
    return []


def class_member(cls: type, name: str, note: str = "") -> list[Spot]:
    code = getattr(getattr(cls, name), "__code__", None)
    return definition(Method(name, code), note) if code else []
