"""Turn a kernel's source into a Python function that means what the compiled kernel means.

The function keeps its file name and line numbers, so tracebacks, debuggers and `sys.settrace` see the kernel's lines.
"""

import ast
import builtins
import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import triton.language as tl
from triton.runtime import interpreter

from autograd_lint.interpreter.triton_compat.internals import semantic
from autograd_lint.interpreter.triton_compat.language import loop_range


def patch() -> None:
    """Replace Triton's rewriting, which loses closures and copies its own globals into the kernel's module."""
    interpreter.InterpretedFunction.rewrite = lambda kernel: _rewritten(kernel.fn)
    interpreter.InterpretedFunction.__call__ = lambda kernel, /, *args, **kwargs: _rewritten(kernel.fn)(*args, **kwargs)


class _Transformer(interpreter.ASTTransformer):  # type: ignore[misc]
    """Adds `and`, `or` and `not`, which compiled Triton applies to each element of a block."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        no_arguments = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
        operands = [ast.Lambda(no_arguments, self.visit(value)) for value in node.values]
        return _call("_triton_boolean", [ast.Constant(isinstance(node.op, ast.And)), *operands], node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        node.operand = self.visit(node.operand)
        return _call("_triton_not", [node.operand], node) if isinstance(node.op, ast.Not) else node


def _call(name: str, arguments: list[Any], place: ast.AST) -> ast.AST:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), arguments, []), place)


def _boolean(is_and: bool, *operands: Callable[[], Any]) -> Any:
    """Only a constant cuts the evaluation short."""
    tensors = []
    for operand in operands:
        value = operand()
        if isinstance(value, tl.tensor):
            tensors.append(value)
        elif bool(value) != is_and:
            return value
    return functools.reduce(semantic.logical_and if is_and else semantic.logical_or, tensors) if tensors else value


def _not(value: Any) -> Any:
    return semantic.not_(value) if isinstance(value, tl.tensor) else not value


def _extremum(name: str, of_tensors: str) -> Callable[..., Any]:
    def extremum(*values: Any) -> Any:
        if any(isinstance(value, tl.tensor) for value in values):
            return functools.reduce(getattr(tl, of_tensors), values)
        return getattr(builtins, name)(*values)

    return extremum


_BUILTINS = {"range": loop_range, "min": _extremum("min", "minimum"), "max": _extremum("max", "maximum")}
_HELPERS = {
    "interpreter_semantic": semantic,
    "_InterpreterComparison": getattr(interpreter, "_InterpreterComparison", None),
    "_triton_boolean": _boolean,
    "_triton_not": _not,
}


@functools.cache
def _rewritten(function: Any) -> Any:
    try:
        lines, first_line = inspect.getsourcelines(function)
    except OSError:
        return function
    # Under a dummy header an indented definition parses as it is, with its columns.
    is_indented = lines[0][0].isspace()
    module: Any = ast.parse("if True:\n" * is_indented + "".join(lines))
    ast.increment_lineno(module, first_line - 1 - is_indented)
    definition = module.body[0].body[0] if is_indented else module.body[0]
    # Decorators, defaults and annotations were evaluated when the kernel was defined.
    definition.decorator_list, definition.returns, definition.args.defaults = [], None, []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    for parameter in ast.walk(definition.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None

    names = {name: value for name, value in _BUILTINS.items() if name not in function.__globals__} | _HELPERS
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # An empty cell.
            names[name] = cell.cell_contents
    # Under its own name, a helper called `max` would find itself in place of the module's `max`.
    name, definition.name = definition.name, "_triton_kernel"
    factory: Any = ast.parse(f"def factory({', '.join(names)}): return _triton_kernel")
    factory.body[0].body.insert(0, _Transformer().visit(definition))
    namespace: dict[str, Any] = {}
    code = compile(ast.fix_missing_locations(factory), function.__code__.co_filename, "exec")
    exec(code, function.__globals__, namespace)

    rewritten = namespace["factory"](**names)
    rewritten.__code__ = rewritten.__code__.replace(co_name=name)
    for attribute in ("__name__", "__qualname__", "__defaults__", "__kwdefaults__", "__annotations__"):
        setattr(rewritten, attribute, getattr(function, attribute))
    return rewritten
