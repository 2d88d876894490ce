"""What an expression in a kernel may be."""

from collections.abc import Iterable
from dataclasses import dataclass

from autograd_lint.static.kernels.flags import (
    FALSE,
    TRUE,
    Fixed,
    Flag,
    Given,
    Operand,
    Test,
    Unreadable,
    Varies,
    all_of,
    any_of,
    negate,
)
from autograd_lint.static.kernels.indices import Bound, Index
from autograd_lint.static.kernels.summary import Line, Sources, Step, varies

NO_SOURCES: Sources = frozenset()
_MOST_POINTERS = 8


@dataclass(slots=True, eq=False)
class Value:
    sources: Sources = NO_SOURCES
    # For a sum, the sources of each term.
    terms: frozenset[Sources] | None = None
    # The parameters that it may point into. A parameter shows that it is a pointer only by being used as one.
    pointers: tuple[tuple[Flag, str], ...] = ()
    # Where a launch can tell just what it is.
    exact: Operand | Flag | None = None
    items: "tuple[Value, ...] | None" = None
    # For a variable that only some branches set: where it has no value, and a line that sets it.
    unbound: tuple[Flag, Line] | None = None
    known_index: Index | None = None
    # For a mask: the comparisons that must all hold.
    bounds: tuple[Bound, ...] = ()

    @property
    def index(self) -> Index:
        if self.known_index is None:
            self.known_index = Index.unknown(by_lane=Step.LANE in self.sources or Step.HELPER in self.sources)
        return self.known_index

    @property
    def addends(self) -> frozenset[Sources]:
        return self.terms or frozenset([self.sources])


UNKNOWN = Value()
# What a function under `triton.heuristics` is given: the kernel's arguments by name.
ARGUMENTS = Value()


def computed(operands: Iterable[Value]) -> Value:
    sources = NO_SOURCES
    for operand in operands:
        sources = sources | operand.sources if sources else operand.sources
    return Value(sources)


def added(left: Value, right: Value, sign: int = 1) -> Value:
    pointers, index = left.pointers or right.pointers, left.index.plus(right.index, sign)
    return Value(left.sources | right.sources, left.addends | right.addends, pointers, known_index=index)


def as_flag(value: Value) -> Flag:
    match value.exact:
        case Given() as given:
            return Test("true", given)
        case Fixed(constant):
            return TRUE if constant else FALSE
        case None:
            return Varies(value.sources) if varies(value.sources) else Unreadable(value)
        case flag:
            return flag


def either(test: Value, first: Value, second: Value) -> Value:
    """The first where the test holds, else the second."""
    flag = as_flag(test)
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


def _only(flag: Flag, value: Value) -> list[tuple[Flag, str]]:
    return [(all_of((flag, when)), pointer) for when, pointer in value.pointers]
