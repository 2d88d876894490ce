"""This module holds the state of the evaluation of one kernel, and of those that it calls."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field

from autograd_lint.static.kernels.conditions import FALSE, TRUE, KernelCondition, all_of
from autograd_lint.static.kernels.indices import Index
from autograd_lint.static.kernels.summary import (
    Access,
    EarlyReturn,
    KernelAccessKind,
    LoadedFrom,
    Marker,
    SourceLine,
    Sources,
    UnboundLocal,
)
from autograd_lint.static.kernels.values import NO_SOURCES, UNKNOWN, KernelValue, as_condition, computed
from autograd_lint.static.source.scopes import Scope, name_of
from autograd_lint.static.source.symbols import Resolver


@dataclass
class KernelFrame:
    """A KernelFrame holds the variables and results of one kernel call that is being evaluated."""

    scope: Scope
    variables: dict[str, KernelValue]
    # What it returns, and where.
    results: list[tuple[KernelCondition, KernelValue]] = field(default_factory=list)


class KernelState(ABC):
    """A KernelState collects the accesses of a kernel while its statements are evaluated, each under its tests."""

    def __init__(self, resolver: Resolver, frame: KernelFrame) -> None:
        self.resolver, self.frame = resolver, frame
        self.callers: list[KernelFrame] = []
        # The tests that hold at the current statement.
        self.guard: tuple[KernelCondition, ...] = ()
        self.loops = 0
        # The number of the current block of statements, and the highest so far.
        self.block = self.blocks = 0
        self.reads_other_files = False
        self.exits: tuple[EarlyReturn, ...] = ()
        self.accesses: list[Access] = []
        self.unbound: list[UnboundLocal] = []
        self.escaped: set[Hashable] = set()
        self.tile_sizes: set[Hashable] = set()
        # A loop is read once. A marker stands for what earlier iterations put into a variable, and this says what that
        # is.
        self.carried: dict[Hashable, Sources] = {}

    @abstractmethod
    def evaluate(self, node: ast.expr) -> KernelValue: ...

    @abstractmethod
    def execute(self, block: list[ast.stmt]) -> None: ...

    def line(self, node: ast.expr | ast.stmt) -> SourceLine:
        return SourceLine(self.frame.scope.module, node.lineno)

    def escape(self, operands: list[KernelValue]) -> KernelValue:
        """Record that the operands go to code that cannot be read, and return that code's result."""
        result = computed(operands)
        self.escaped |= result.sources
        contents = {LoadedFrom(name) for operand in operands for _, name in operand.pointers}
        return KernelValue(result.sources | contents | {Marker.HELPER})

    def access(
        self,
        kind: KernelAccessKind,
        node: ast.Call,
        address: KernelValue,
        stored: KernelValue,
        mask: KernelValue | None,
    ) -> KernelValue:
        """Record a load, store or atomic, and return what was in memory."""
        if not address.pointers:
            return self.escape([address, stored])
        names = {name for _, name in address.pointers}
        offset, lanes = address.sources - names, as_condition(mask) if mask else TRUE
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
        return KernelValue(deciding.union(stored.sources, map(LoadedFrom, names)))
