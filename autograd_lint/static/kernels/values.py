"""This module defines the abstract values of expressions in a kernel."""

from collections.abc import Iterable
from dataclasses import dataclass

from autograd_lint.static.kernels.conditions import (
    FALSE,
    TRUE,
    ArgumentTest,
    KernelCondition,
    KernelConstant,
    LaunchArgument,
    Operand,
    UnknownTest,
    VaryingTest,
    all_of,
    any_of,
    negate,
)
from autograd_lint.static.kernels.indices import Bound, Index
from autograd_lint.static.kernels.summary import Marker, SourceLine, Sources, varies

NO_SOURCES: Sources = frozenset()
_MOST_POINTERS = 8


@dataclass(slots=True, eq=False)
class KernelValue:
    """A KernelValue records what an expression was computed from, which parameters it points into, and its offset."""

    sources: Sources = NO_SOURCES
    # For a sum, the sources of each term.
    terms: frozenset[Sources] | None = None
    # The parameters that it may point into. A parameter shows that it is a pointer only by being used as one.
    pointers: tuple[tuple[KernelCondition, str], ...] = ()
    # Where a launch can tell just what it is.
    exact: Operand | KernelCondition | None = None
    items: "tuple[KernelValue, ...] | None" = None
    # For a variable that only some branches set: where it has no value, and a line that sets it.
    unbound: tuple[KernelCondition, SourceLine] | None = None
    known_index: Index | None = None
    # For a mask: the comparisons that must all hold.
    bounds: tuple[Bound, ...] = ()

    @property
    def index(self) -> Index:
        if self.known_index is None:
            self.known_index = Index.unknown(by_lane=Marker.LANE in self.sources or Marker.HELPER in self.sources)
        return self.known_index

    @property
    def addends(self) -> frozenset[Sources]:
        return self.terms or frozenset([self.sources])


UNKNOWN = KernelValue()
# What a function under `triton.heuristics` is given: the kernel's arguments by name.
ARGUMENTS = KernelValue()


def computed(operands: Iterable[KernelValue]) -> KernelValue:
    sources = NO_SOURCES
    for operand in operands:
        sources = sources | operand.sources if sources else operand.sources
    return KernelValue(sources)


def added(left: KernelValue, right: KernelValue, sign: int = 1) -> KernelValue:
    pointers, index = left.pointers or right.pointers, left.index.plus(right.index, sign)
    return KernelValue(left.sources | right.sources, left.addends | right.addends, pointers, known_index=index)


def as_condition(value: KernelValue) -> KernelCondition:
    match value.exact:
        case LaunchArgument() as given:
            return ArgumentTest("true", given)
        case KernelConstant(constant):
            return TRUE if constant else FALSE
        case None:
            return VaryingTest(value.sources) if varies(value.sources) else UnknownTest(value)
        case flag:
            return flag


def either(test: KernelValue, first: KernelValue, second: KernelValue) -> KernelValue:
    """Return the first where the test holds, else the second."""
    flag = as_condition(test)
    if first is second or flag is TRUE:
        return first
    if flag is FALSE:
        return second
    result = computed((test, first, second))
    if first.terms or second.terms:
        result.terms = (first.addends & second.addends) | {result.sources}
    if first.pointers == second.pointers:
        result.pointers = first.pointers
    elif len(first.pointers) + len(second.pointers) <= _MOST_POINTERS:
        result.pointers = (*_only(flag, first), *_only(negate(flag), second))
    if first.items and second.items and len(first.items) == len(second.items):
        result.items = tuple(either(test, a, b) for a, b in zip(first.items, second.items, strict=True))
    if gap := first.unbound or second.unbound:
        branches = ((flag, first.unbound), (negate(flag), second.unbound))
        result.unbound = any_of(all_of((taken, unbound[0])) for taken, unbound in branches if unbound), gap[1]
    return result


def _only(flag: KernelCondition, value: KernelValue) -> list[tuple[KernelCondition, str]]:
    return [(all_of((flag, when)), pointer) for when, pointer in value.pointers]
