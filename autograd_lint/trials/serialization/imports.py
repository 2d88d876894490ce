"""Importing the user's modules in another process, from the files that the program imported them from.

A test module or a plugin is often not on `sys.path`. A module's top level may also do what the sandbox forbids, such
as opening a log file: that statement is skipped, and the rest of the module still runs.
"""

import __future__

import ast
import importlib.util
import sys
import traceback
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import NamedTuple

from autograd_lint.trials.serialization import missing


class ModuleFile(NamedTuple):
    """Where a module of the user's was imported from."""

    # None for a namespace package.
    path: str | None
    # A package's folders. None for a plain module.
    folders: tuple[str, ...] | None
    # When the file was last changed, in nanoseconds.
    modified: int


class _Finder:
    def __init__(self) -> None:
        self.files: dict[str, ModuleFile] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (file := self.files.get(name)) is None:
            return None
        if file.path is None:
            spec: ModuleSpec | None = ModuleSpec(name, None)
        else:
            loader = _ForgivingLoader(name, file.path) if file.path.endswith(".py") else None
            spec = importlib.util.spec_from_file_location(name, file.path, loader=loader)
        if spec is not None and file.folders is not None:
            spec.submodule_search_locations = list(file.folders)
        return spec


class _ForgivingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        code = self.get_code(module.__name__)
        while code is not None:
            try:
                exec(code, vars(module))
                return
            except (Exception, SystemExit) as error:
                line = next(line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code is code)
                missing.skipped_statements.append(
                    f"{self.path}:{line} raised {missing.describe(error)} in the worker process"
                )
            rest = [node for node in ast.parse(self.get_data(self.path)).body if first_line(node) > line]
            code = compile_statements(rest, self.path, code.co_flags) if rest else None


_finder = _Finder()


def first_line(statement: ast.stmt) -> int:
    """Return the line on which a statement begins, its decorators included."""
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def compile_statements(statements: list[ast.stmt], path: str, flags: int) -> CodeType:
    """Compile some top-level statements of a file. `flags` are those of the whole file's code."""
    future = flags & __future__.annotations.compiler_flag
    code: CodeType = compile(ast.Module(statements, []), path, "exec", future, dont_inherit=True)
    return code


def use_files(files: Mapping[str, ModuleFile]) -> None:
    """From now on, import these modules from these files."""
    _finder.files = dict(files)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def import_as_in_program(name: str, path: str | None = None) -> ModuleType:
    """Import a module, also one that the program loaded straight from a file."""
    if path is not None:
        _finder.files.setdefault(name, ModuleFile(path, None, 0))
    try:
        return import_module(name)
    except ModuleNotFoundError:
        # An extension makes its submodules when it is imported.
        with suppress(KeyError):
            return sys.modules[name]
        if (spec := _finder.find_spec(name)) is None or spec.loader is None:
            raise
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
