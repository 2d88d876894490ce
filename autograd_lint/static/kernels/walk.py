"""The state of a walk through one kernel and those that it calls."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field

from autograd_lint.static.kernels.flags import FALSE, TRUE, Flag, all_of
from autograd_lint.static.kernels.indices import Index
from autograd_lint.static.kernels.summary import Access, AccessKind, Exit, Line, Loaded, Sources, Step, UnboundLocal
from autograd_lint.static.kernels.values import NO_SOURCES, UNKNOWN, Value, as_flag, computed
from autograd_lint.static.source.scopes import Scope, name_of
from autograd_lint.static.source.symbols import Resolver


@dataclass
class Frame:
    scope: Scope
    variables: dict[str, Value]
    # What it returns, and where.
    results: list[tuple[Flag, Value]] = field(default_factory=list)


class Walk(ABC):
    def __init__(self, resolver: Resolver, frame: Frame) -> None:
        self.resolver, self.frame = resolver, frame
        self.callers: list[Frame] = []
        # The tests that hold at the current statement.
        self.guard: tuple[Flag, ...] = ()
        self.loops = 0
        # The number of the current block of statements, and the highest so far.
        self.block = self.blocks = 0
        self.reads_other_files = False
        self.exits: tuple[Exit, ...] = ()
        self.accesses: list[Access] = []
        self.unbound: list[UnboundLocal] = []
        self.obscured: set[Hashable] = set()
        self.tile_sizes: set[Hashable] = set()
        # A loop is read once. A marker stands for what earlier turns put into a variable, and this says what that is.
        self.carried: dict[Hashable, Sources] = {}

    @abstractmethod
    def evaluate(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def execute(self, block: list[ast.stmt]) -> None: ...

    def line(self, node: ast.expr | ast.stmt) -> Line:
        return Line(self.frame.scope.module, node.lineno)

    def obscure(self, operands: list[Value]) -> Value:
        """They go to code that cannot be read."""
        result = computed(operands)
        self.obscured |= result.sources
        contents = {Loaded(name) for operand in operands for _, name in operand.pointers}
        return Value(result.sources | contents | {Step.HELPER})

    def access(self, kind: AccessKind, node: ast.Call, address: Value, stored: Value, mask: Value | None) -> Value:
        """Gives what was in memory."""
        if not address.pointers:
            return self.obscure([address, stored])
        names = {name for _, name in address.pointers}
        offset, lanes = address.sources - names, as_flag(mask) if mask else TRUE
        deciding = offset | (mask or UNKNOWN).sources
        written = NO_SOURCES if kind == "load" else stored.sources | deciding
        for chosen, name in address.pointers:
            when = all_of((*self.guard, chosen))
            if when is not FALSE and lanes is not FALSE:
                line, terms, in_loop = self.line(node), address.addends, bool(self.loops)
                position, bounds = address.index.plus(Index.variable(name), -1), mask.bounds if mask else None
                details = (position, bounds, self.block, name_of(node.func))
                self.accesses.append(
                    Access(kind, name, line, when, lanes, offset, terms, written, in_loop, self.exits, *details)
                )
        return Value(deciding.union(stored.sources, map(Loaded, names)))
