"""What one replay runs of the user's code, interpreted kernels included, and which values that code compares."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any, NamedTuple

from autograd_lint.evidence.paths import is_framework, is_library
from autograd_lint.tensors.predicates import PLAIN
from autograd_lint.trials.tracing.operands import Constant, OperandValue, constants_of, operand_of
from autograd_lint.trials.tracing.settrace import traced_by
from autograd_lint.trials.tracing.source import ComparisonKind, Statement, statements_of
from autograd_lint.verdicts import Line

# Packages whose own Python depends on the sizes: they compile, tune or interpret a kernel.
KERNEL_RUNTIMES = ("triton", "numpy", "numba", "cupy", "cutlass", "tilelang")
_INTERPRETER = "triton.runtime.interpreter"
_LARGEST_EPSILON = 1e-3


class ComparedValue(NamedTuple):
    """A comparison as it was made: the code holds `subject` against `constant`."""

    relation: ComparisonKind
    subject: OperandValue
    constant: Constant | None
    is_guard: bool
    method: str


class CallCoverage(NamedTuple):
    """The statements that a call has run, and those of the functions that its backward has entered."""

    run: frozenset[Line] = frozenset()
    backward: frozenset[Line] = frozenset()


class _Function:
    """What has been seen of one code object, during forward or during backward."""

    def __init__(self, code: CodeType) -> None:
        self.path, self.statements = code.co_filename, statements_of(code)
        self.by_line = {line: statement for statement in self.statements for line in statement.lines}
        self.loops = {statement.lines[0] for statement in self.statements if statement.is_loop}
        self.lines: set[int] = set()
        self.has_returned = False

    @property
    def run(self) -> list[Statement]:
        return [statement for statement in self.statements if not self.lines.isdisjoint(statement.lines)]


class CodeTrace:
    """Watches a replay through `during`. Reading operands is slower, so it is done only `with_hints`."""

    def __init__(self, *, with_hints: bool = False, most_steps: int | None = None) -> None:
        self._with_hints, self._most_steps = with_hints, most_steps
        self._functions: dict[tuple[str, CodeType], _Function | None] = {}
        self._method = "forward"
        # The installed packages that the function belongs to. Their dependencies are not its code.
        self._packages: set[str] = set()
        # In the order in which they were seen.
        self.hints: dict[ComparedValue, None] = {}
        # Each step from one line to the next, by method and file.
        self.branches: set[tuple[str, str, int, int]] = set()
        # Of the tensors that forward's functions had as local variables when they returned.
        self.shapes: dict[tuple[int, ...], None] = {}
        # How many lines have run, and how many operations of interpreted kernels.
        self.steps = self.kernel_steps = 0
        # How often forward has been at the head of a loop.
        self.iterations = 0

    @contextmanager
    def during(self, method: str) -> Iterator[None]:
        self._method = method
        with traced_by(self._on_call):
            yield

    @property
    def is_cut_short(self) -> bool:
        """Whether the replay was stopped, since its kernels ran more than `most_steps` operations."""
        return self._most_steps is not None and self.kernel_steps > self._most_steps

    @property
    def coverage(self) -> CallCoverage:
        functions = [(method, one) for (method, _), one in self._functions.items() if one]
        backward = [(one.path, part) for method, one in functions if method == "backward" for part in one.statements]
        return CallCoverage(
            frozenset((one.path, statement.lines[0]) for _, one in functions for statement in one.run),
            frozenset((path, statement.lines[0]) for path, statement in backward if statement.is_checkable),
        )

    @property
    def detaching(self) -> frozenset[Line]:
        """The statements that have run and that cut a value off from the graph."""
        functions = filter(None, self._functions.values())
        return frozenset((one.path, part.lines[0]) for one in functions for part in one.run if part.detaches)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        # Triton wraps the result of each operation in a tensor.
        if code.co_name == "__init__" and code.co_varnames[1:3] == ("handle", "type"):
            self.kernel_steps += 1
        try:
            function = self._functions[self._method, code]
        except KeyError:
            function = self._functions[self._method, code] = self._new_function(frame)
        return function and self._follower(function, frame.f_lineno)

    def _new_function(self, frame: FrameType) -> _Function | None:
        code, package = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in KERNEL_RUNTIMES or is_framework(code.co_filename) or code.co_name == "<module>":
            return None
        if not self._packages or code.co_name in ("forward", "backward"):
            self._packages.add(package)
        caller, is_kernel = frame.f_back, False
        while caller is not None and not is_kernel:
            is_kernel = caller.f_globals.get("__name__") == _INTERPRETER
            caller = caller.f_back
        is_own = is_kernel or package in self._packages or not is_library(code.co_filename)
        return _Function(code) if is_own else None

    def _follower(self, function: _Function, previous: int) -> Any:
        def follow(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal previous
            if event == "line":
                line = frame.f_lineno
                self.branches.add((self._method, function.path, previous, line))
                previous = line
                self.steps += 1
                self.iterations += line in function.loops and self._method == "forward"
                if line not in function.lines:
                    function.lines.add(line)
                    self._read(frame, function.by_line.get(line))
                if self.is_cut_short:
                    raise TimeoutError
            elif event == "return" and not function.has_returned:
                # The branches that it did not take have comparisons too.
                function.has_returned = True
                self._read(frame, *(one for one in function.statements if function.lines.isdisjoint(one.lines)))
                if self._with_hints and self._method == "forward":
                    self.shapes |= {tuple(one.shape): None for one in frame.f_locals.values() if type(one) in PLAIN}
            return follow

        return follow

    def _read(self, frame: FrameType, *statements: Statement | None) -> None:
        if not self._with_hints:
            return
        for relation, subject, other, is_guard in (one for part in statements if part for one in part.comparisons):
            is_literal = isinstance(getattr(subject, "operand", subject), ast.Constant)
            if is_literal and relation is not ComparisonKind.BLOCK:
                continue
            is_none = isinstance(other, ast.Constant) and other.value is None
            for constant in [None] if is_none else constants_of(other, frame):
                is_small = type(constant) is float and 0 < constant <= _LARGEST_EPSILON
                if is_small or relation is not ComparisonKind.EPSILON:
                    self.hints[
                        ComparedValue(relation, operand_of(subject, frame), constant, is_guard, self._method)
                    ] = None
