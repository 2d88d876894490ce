"""The Functions to write tests for, each with the Python that gets hold of it without running its program again."""

import ast
import keyword
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from autograd_lint import static
from autograd_lint.linting.checking import open_document
from autograd_lint.static.inventory import declared_in
from autograd_lint.static.source.loader import Loader
from autograd_lint.static.source.modules import UnreadableError
from autograd_lint.testwriter.catalogue import Catalogue, DefinedFunction, SourceModule

# The test file gets this function if it needs it. The worker runs the same text.
LOADER = '''\
def load(path, module, *names):
    """Run a script's imports and the statements that define these names. Importing it would run the program."""
    path = (Path(__file__).parent / path).resolve()
    tree = ast.parse(path.read_bytes())

    def is_needed(node):
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            return node.name in names or any(map(is_needed, node.decorator_list))
        if isinstance(node, ast.Attribute) and node.attr.startswith("register_"):
            return ast.unparse(node.value) in names
        if isinstance(node, ast.Name):
            return isinstance(node.ctx, ast.Store) and node.id in names
        return isinstance(node, (ast.Import, ast.ImportFrom)) or any(map(is_needed, ast.iter_child_nodes(node)))

    tree.body = [node for node in tree.body if not isinstance(node, (ast.For, ast.While, ast.With)) and is_needed(node)]
    namespace = {"__name__": module, "__package__": module.rpartition(".")[0], "__file__": str(path)}
    exec(compile(tree, str(path), "exec"), namespace)
    return namespace[names[0]]
'''


@dataclass(frozen=True)
class Subject:
    """One Function that gets a test."""

    module: SourceModule
    qualified_name: str
    # The statement that binds the first part of that name.
    opening: str
    # The folder that must be on `sys.path` for that.
    root: str
    uses_loader: bool

    @property
    def name(self) -> str:
        return self.qualified_name.rpartition(".")[2]


def subjects_of(catalogue: Catalogue, test_folder: Path, *, made_calls: bool) -> list[Subject]:
    """Return the Functions that the program made, and those that its files define and it never got to."""
    declared = [function for module in catalogue.modules for function in _declared_in(module)]
    # A file can be loaded twice, as the main module and by its name.
    distinct = {(one.module.path, one.qualified_name): one for one in (*declared, *catalogue.functions)}
    functions = sorted(distinct.values(), key=lambda function: function.module.name)
    return [_subject(one, test_folder, catalogue, made_calls) for one in functions]


def _declared_in(module: SourceModule) -> Iterator[DefinedFunction]:
    with suppress(OSError, UnreadableError, SyntaxError, ValueError, RecursionError):
        if static.may_hold_autograd(data := Path(module.path).read_bytes()):
            text = open_document(module.path, data).text
            if lines := {function.line for function in declared_in(Loader(), module.path, text)}:
                yield from (DefinedFunction(module, name) for name in _classes_at(ast.parse(text), lines, ""))


def _classes_at(node: ast.AST, lines: set[int], prefix: str) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef):
            if child.lineno in lines:
                yield prefix + child.name
            yield from _classes_at(child, lines, f"{prefix}{child.name}.")
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _classes_at(child, lines, f"{prefix}{child.name}.<locals>.")
        elif not isinstance(child, ast.expr):
            yield from _classes_at(child, lines, prefix)


def _subject(function: DefinedFunction, test_folder: Path, catalogue: Catalogue, made_calls: bool) -> Subject:
    module, first = function.module, function.qualified_name.partition(".")[0]
    parts, stem = module.name.split("."), Path(module.path).with_suffix("")
    location = stem.parent if stem.name == "__init__" else stem
    has_name = list(location.parts[-len(parts) :]) == parts and all(map(is_name, parts))
    root = str(location.parents[len(parts) - 1] if has_name else stem.parent)
    if has_name and module != catalogue.main:
        return Subject(module, function.qualified_name, f"from {module.name} import {first}", root, False)
    tree = ast.parse(Path(module.path).read_bytes())
    # A module that only defines things is imported like any other.
    is_quiet = not made_calls and (catalogue.is_module or not any(map(_acts, tree.body)))
    if has_name and parts[-1] != "__main__" and (is_quiet or any(map(_is_main_guard, tree.body))):
        return Subject(module, function.qualified_name, f"from {module.name} import {first}", root, False)
    arguments = [relative_path(module.path, test_folder), module.name, *_names_needed(tree, first)]
    opening = f"{first} = load({', '.join(map(quoted, arguments))})"
    return Subject(module, function.qualified_name, opening, root, True)


def _is_main_guard(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.If) and "__name__" in _names_in(statement.test, ast.Load)


def _acts(statement: ast.stmt) -> bool:
    is_definition = isinstance(statement, ast.ClassDef | ast.FunctionDef)
    return not is_definition and any(isinstance(node, ast.Call) for node in ast.walk(statement))


def _names_in(tree: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _names_needed(tree: ast.Module, first: str) -> list[str]:
    """Return a global, and all the others that its definition leads to."""
    reads: dict[str, set[str]] = {}
    for statement in tree.body:
        if not isinstance(statement, ast.For | ast.While | ast.With):
            for name in _bound_by(statement):
                reads.setdefault(name, set()).update(_globals_read_by(statement))
    names = [first]
    for name in names:
        names += sorted(reads.get(name, set()).intersection(reads).difference(names))
    return names


def _bound_by(node: ast.AST) -> set[str]:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return {node.name}.union(*map(_bound_by, node.decorator_list))
    if isinstance(node, ast.Attribute) and node.attr.startswith("register_"):
        # An operator's backward is a part of its definition.
        return {ast.unparse(node.value)}
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Store) else set()
    return set().union(*map(_bound_by, ast.iter_child_nodes(node)))


def _globals_read_by(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    names: set[str] = set().union(*map(_globals_read_by, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        # A script's `x` is not the `x` of forward.
        names -= _names_in(node, ast.Store) | {one.arg for one in ast.walk(node.args) if isinstance(one, ast.arg)}
    return names


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def quoted(text: str) -> str:
    """Return a string literal, in double quotes where that needs no more escapes."""
    literal = repr(text)
    return literal if '"' in text or "'" in text else f'"{literal[1:-1]}"'


def relative_path(path: str, folder: Path) -> str:
    """Return a path as seen from a folder, with forward slashes."""
    with suppress(ValueError):  # It is on another drive.
        path = os.path.relpath(path, folder)
    return Path(path).as_posix()
