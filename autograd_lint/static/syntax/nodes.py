"""This module locates nodes of libcst trees, and answers small questions about single nodes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from autograd_lint.static.syntax.slices import ParsedSlice, Position

_PRINTER = cst.Module([])
_LONGEST_QUOTE = 60


@dataclass(slots=True, eq=False)
class Site:
    """A Site is a libcst node, with the slice that holds it and the chain of inlined calls that led to it."""

    node: cst.CSTNode
    parsed: ParsedSlice
    # The call through which the interpreter came to this code.
    caller: "Site | None" = None

    def at(self, node: cst.CSTNode) -> "Site":
        return Site(node, self.parsed, self.caller)

    def chain(self) -> "Iterator[Site]":
        yield self
        if self.caller:
            yield from self.caller.chain()

    @property
    def start(self) -> Position:
        return self.parsed.span(self.node)[0]

    @property
    def end(self) -> Position:
        return self.parsed.span(self.node)[1]

    @property
    def text(self) -> str:
        return quote(self.node)


def code_of(node: cst.CSTNode) -> str:
    return _PRINTER.code_for_node(node)


def quote(node: cst.CSTNode) -> str:
    """Return the source on one short line, for a message."""
    text = re.sub(r"(?:\s*(?:#[^\n]*|\\)?\n)+\s*", " ", code_of(node)).strip()
    return text if len(text) <= _LONGEST_QUOTE else text[: _LONGEST_QUOTE - 3] + "..."


def last_name(node: cst.CSTNode) -> str:
    """Return a node's last name, which is `b` for `b` and for `a.b`."""
    match node:
        case cst.Name(value=name) | cst.Attribute(attr=cst.Name(value=name)):
            return name
    return ""


def parts_of(node: cst.CSTNode) -> Iterator[cst.CSTNode]:
    """Yield the node and all that is in it. This is slow."""
    yield node
    for child in node.children:
        yield from parts_of(child)


def names_in(node: cst.CSTNode) -> set[str]:
    return {part.value for part in parts_of(node) if isinstance(part, cst.Name)}


def subject_name(node: cst.CSTNode | None) -> str:
    """Return the variable that an expression is about: `dx` for `dx.to(x)`, `-dx`, `dx[0]` and `dx if flag
    else None`.
    """
    match node:
        case cst.Name(value=name) if name not in ("None", "True", "False"):
            return name
        case (
            cst.Call(func=cst.Attribute(value=inner))
            | cst.Subscript(value=inner)
            | cst.UnaryOperation(expression=inner)
        ):
            return subject_name(inner)
        case cst.Attribute(value=inner, attr=cst.Name("T" | "mT" | "real" | "data")):
            return subject_name(inner)
        case cst.IfExp():
            return subject_name(node.body) or subject_name(node.orelse)
    return ""


def last_statement(block: cst.BaseSuite) -> cst.CSTNode:
    last = block.body[-1]
    return last.body[-1] if isinstance(last, cst.SimpleStatementLine) else last


def variables_in(node: cst.CSTNode) -> set[str]:
    """Return the names in an expression that are variables, and not attributes or keywords."""
    if isinstance(node, cst.Name):
        return {node.value}
    parts = [node.value] if isinstance(node, cst.Attribute | cst.Arg) else node.children
    return {name for part in parts for name in variables_in(part)}
