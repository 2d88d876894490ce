"""This module finds out which arguments the code that leads to a call of apply makes contiguous."""

import ast
import inspect
from collections.abc import Sequence
from types import CodeType, FrameType

from autograd_lint.evidence import bytecode, source
from autograd_lint.evidence.bytecode import CodeSite
from autograd_lint.evidence.paths import is_framework

# Of torch's API: what makes a tensor contiguous, or asks whether it is.
_ABOUT_LAYOUT = frozenset({"contiguous", "is_contiguous", "contiguous_format", "stride"})
_DECORATORS = 3


class Callers:
    """The code of a call site and of the decorators around it. It keeps no frame."""

    def __init__(self, frame: FrameType | None, site: CodeSite | None) -> None:
        self._site = site
        self._decorators: list[CodeType] = []
        while frame is not None and (site is None or frame.f_code is not site[0]):
            frame = frame.f_back
        while frame is not None and (frame := frame.f_back) is not None and len(self._decorators) < _DECORATORS:
            if not frame.f_code.co_flags & inspect.CO_VARARGS:
                break
            if not is_framework(frame.f_code.co_filename):
                self._decorators.append(frame.f_code)

    def keep_contiguous(self, names: Sequence[str]) -> frozenset[int]:
        """Return the positions of the arguments whose layout the callers see to.

        `names` has those of the parameters.
        """
        everything = frozenset(range(len(names)))
        if any(_ABOUT_LAYOUT & bytecode.names_in(code) for code in self._decorators):
            return everything
        if self._site is None or (found := _call_at(self._site)) is None:
            return frozenset()
        call, scope = found
        helpers = _layout_helpers(self._site[0].co_filename)
        guarded = {
            name for node in _steps_before(call, scope) if source.names_in(node) & helpers for name in _variables(node)
        }

        def is_guarded(argument: ast.expr) -> bool:
            return bool(source.names_in(argument) & helpers or _variables(argument) & guarded)

        positions = {names.index(word.arg) for word in call.keywords if word.arg in names and is_guarded(word.value)}
        for position, argument in enumerate(call.args):
            if isinstance(argument, ast.Starred):
                is_any = any(map(is_guarded, call.args[position:]))
                return frozenset({*positions, *range(position, len(names) if is_any else 0)})
            if is_guarded(argument):
                positions.add(position)
        return frozenset(positions)


def _call_at(site: CodeSite) -> tuple[ast.Call, ast.AST] | None:
    """Return the call at a site, with the function or module that it stands in."""
    step, tree = bytecode.instruction_at(site), source.tree_of(site[0].co_filename)
    covering = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Call | ast.FunctionDef) and node.lineno <= step.line <= (node.end_lineno or 0)
    ]
    calls = [node for node in covering if isinstance(node, ast.Call)]
    # Before Python 3.11 an instruction knows only its line.
    exact = [node for node in calls if step.span and (node.end_lineno, node.end_col_offset) == step.span[1]]
    applies = [node for node in calls if isinstance(node.func, ast.Attribute) and node.func.attr == "apply"]
    scopes = [tree, *(node for node in covering if isinstance(node, ast.FunctionDef))]
    return ((exact or applies or calls)[0], scopes[-1]) if calls else None


def _layout_helpers(path: str) -> frozenset[str]:
    """Return torch's names that concern layout, and those of the file's own small functions that use them."""
    functions = [node for node in source.tree_of(path).body if isinstance(node, ast.FunctionDef)]
    return _ABOUT_LAYOUT | {
        node.name for node in functions if len(node.body) <= 4 and source.names_in(node) & _ABOUT_LAYOUT
    }


def _steps_before(call: ast.Call, scope: ast.AST) -> list[ast.AST]:
    """Return the simple statements and the tests that come before a call, in its own function."""
    steps: list[ast.AST] = []
    waiting = list(ast.iter_child_nodes(scope))
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.Assert | ast.Expr):
            steps += [node] if (node.end_lineno or 0) < call.lineno else []
        elif isinstance(node, ast.stmt) and not isinstance(node, ast.FunctionDef | ast.ClassDef):
            steps += [node.test] if isinstance(node, ast.If) and node.lineno <= call.lineno else []
            waiting += ast.iter_child_nodes(node)
    return steps


def _variables(node: ast.AST) -> set[str]:
    """Return the variables in some syntax, such as `x` and `self.weight`.

    For an assignment, return those that it sets.
    """
    roots = [*node.targets] if isinstance(node, ast.Assign) else [node]
    inners = [inner for root in roots for inner in ast.walk(root) if isinstance(inner, ast.Name | ast.Attribute)]
    return {ast.unparse(inner) for inner in inners} - {"self", "torch"}
