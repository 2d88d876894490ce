"""Putting the user's present code and constants in place of those that a record holds.

A record keeps a digest of each top-level statement of the files that it leads to. A statement with a new digest has
been edited, and what it defines is taken from the file.
"""

import ast
import builtins
import dis
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from autograd_lint.digests import digest_of
from autograd_lint.trials.serialization.imports import compile_statements
from autograd_lint.trials.serialization.module_state import StoredVariable
from autograd_lint.trials.serialization.pickling import Revision

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)


def statement_digests(paths: Iterable[str]) -> dict[str, frozenset[str]]:
    """Return the digests of the top-level statements of each file that can be read."""
    return {path: frozenset(map(_digest, statements)) for path in paths if (statements := _statements(path))}


class Edits(Revision):
    """What has changed in the user's files since a finding was reported."""

    def __init__(self, digests: Mapping[str, frozenset[str]]) -> None:
        super().__init__()
        self._statements = {path: _statements(path) for path in digests}
        self._edited = {
            path: [statement for statement in statements if _digest(statement) not in digests[path]]
            for path, statements in self._statements.items()
        }

    def keeps(self, binding: StoredVariable) -> bool:
        """Return whether a variable of an imported module is to have its recorded value and not its present one."""
        owner = binding.owner
        if type(owner) is ModuleType:
            return binding.name not in self._bound(vars(owner).get("__file__"))
        if isinstance(owner, type):
            return not any(owner.__qualname__.partition(".")[0] in self._bound(path) for path in self._edited)
        # The code, the defaults and the autotuner's choices of a function.
        return not any(self._edited.values())

    def present_code(self, code: CodeType) -> CodeType:
        """Return the code that now stands in the file for a function that was recorded whole."""
        path = code.co_filename
        if not self._edited.get(path):
            return code
        name = getattr(code, "co_qualname", code.co_name)
        namesakes = [
            candidate
            for candidate in _nested(compile_statements(self._statements[path], path, code.co_flags))
            if getattr(candidate, "co_qualname", candidate.co_name) == name
            and candidate.co_freevars == code.co_freevars
        ]
        return min(namesakes, key=lambda one: abs(one.co_firstlineno - code.co_firstlineno), default=code)

    def update_globals(self) -> None:
        """Run again, among the globals of functions that were recorded whole, the edited definitions that they use."""
        done: set[int] = set()
        for function in self.functions:
            if self._edited.get(path := function.__code__.co_filename):
                self._define(path, function.__globals__, _globals_read_by(function.__code__), done)

    def _define(self, path: str, namespace: dict[str, Any], names: Iterable[str], done: set[int]) -> None:
        for name in names:
            is_absent = name not in namespace and not hasattr(builtins, name)
            statement = next((one for one in reversed(self._statements[path]) if name in _bound_by(one)), None)
            if statement is None or id(statement) in done or not (is_absent or statement in self._edited[path]):
                continue
            done.add(id(statement))
            code = compile_statements([statement], path, 0)
            self._define(path, namespace, _globals_read_by(code), done)
            exec(code, namespace)

    def renew(self, cls: type) -> None:
        """Give a class that was recorded whole the members that its edited statement has, such as a new method."""
        for function in self.functions:
            path, namespace = function.__code__.co_filename, function.__globals__
            if function.__qualname__.startswith(f"{cls.__qualname__}.") and cls.__qualname__ in self._bound(path):
                self._define(path, namespace, [cls.__qualname__], set())
                for name, member in vars(namespace[cls.__qualname__]).items():
                    if not name.startswith("_"):
                        setattr(cls, name, member)
                return

    def _bound(self, path: object) -> set[str]:
        return {name for statement in self._edited.get(str(path), ()) for name in _bound_by(statement)}


def _statements(path: str) -> list[ast.stmt]:
    with suppress(OSError, SyntaxError, ValueError):
        return ast.parse(Path(path).read_bytes(), path).body if os.path.isfile(path) else []
    return []


def _digest(statement: ast.stmt) -> str:
    return digest_of(ast.dump(statement).encode())


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
    nodes = ast.walk(statement) if isinstance(statement, _DEFINITIONS) else ()
    return {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}


def _globals_read_by(code: CodeType) -> list[str]:
    """An attribute may well be named like a variable of the training loop, whose statement must not be run."""
    steps = [step for inner in (code, *_nested(code)) for step in dis.get_instructions(inner)]
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def _nested(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested(constant)
