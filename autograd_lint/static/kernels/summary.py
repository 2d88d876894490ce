"""This module defines the summary of one kernel, which holds for every launch of it."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Literal, NamedTuple

from autograd_lint.static.kernels.conditions import KernelCondition
from autograd_lint.static.kernels.indices import Bound, Index
from autograd_lint.static.source.modules import SourceFile


class SourceLine(NamedTuple):
    """A SourceLine is a line of a kernel, in whichever file holds it."""

    module: SourceFile
    number: int


class LoadedFrom(NamedTuple):
    """LoadedFrom is what is in the memory behind a parameter."""

    pointer: str


class ProgramId(NamedTuple):
    """A ProgramId is the value of `tl.program_id(axis)`, as a source of other values."""

    axis: object


class Marker(Enum):
    """A Marker is a source of a value that is neither a parameter, memory nor a program's number."""

    LANE = "the position within a block"
    ITERATION = "the iteration of a loop"
    HELPER = "whatever a kernel that was not read gives"
    # It marks `pid // n` as something other than `pid * n`.
    NONLINEAR = "arithmetic other than sums and products"


# What a value was computed from: the name of a parameter, or one of the above.
Sources = frozenset[Hashable]
KernelAccessKind = Literal["load", "store", "add"]


def varies(sources: Sources) -> bool:
    """Return whether a value can differ within one launch."""
    return any(not isinstance(source, str) and source is not Marker.NONLINEAR for source in sources)


def parameters_in(sources: Sources) -> set[str]:
    return {source for source in sources if isinstance(source, str)}


@dataclass(frozen=True, slots=True)
class EarlyReturn:
    """An EarlyReturn is a `return` that only some programs take."""

    line: SourceLine
    when: KernelCondition


@dataclass(slots=True, eq=False)
class Access:
    """An Access is one load, store or atomic through a pointer parameter.

    Atomics that combine values have the kind "add".
    """

    kind: KernelAccessKind
    pointer: str
    line: SourceLine
    # The tests around it.
    when: KernelCondition
    mask: KernelCondition
    # What is added to the pointer, as a whole and term by term. The parameters in it are its strides and sizes.
    offset: Sources
    terms: frozenset[Sources]
    # What the written value was computed from.
    stored: Sources
    in_loop: bool
    # Those that come before it.
    exits: tuple[EarlyReturn, ...]
    # What is added to the pointer, and what its mask compares. The bounds are None if it has no mask.
    position: Index
    bounds: tuple[Bound, ...] | None
    # Accesses with the same number are in one branch or loop body, so that a program makes all of them or none.
    block: int
    # The function of Triton's that makes it, such as `atomic_add`.
    operation: str

    @property
    def is_one_element(self) -> bool:
        """Return whether every program and lane accesses the same element."""
        return not varies(self.offset)

    @property
    def steps_by_one(self) -> bool:
        """Return whether neighbouring lanes are taken to be neighbours in memory."""
        return frozenset([Marker.LANE]) in self.terms


@dataclass(frozen=True, slots=True)
class UnboundLocal:
    """An UnboundLocal is a variable of a kernel that is read under flags for which it was never set."""

    name: str
    read: SourceLine
    bound: SourceLine
    # Where it is read and has no value.
    when: KernelCondition


@dataclass(frozen=True)
class KernelSummary:
    """A KernelSummary describes a kernel in terms of its parameters alone, so that one serves every launch."""

    name: str
    parameters: list[str]
    # The constants that parameters have if a launch leaves them out.
    defaults: dict[str, object]
    # In the order of the code.
    accesses: list[Access]
    unbound: list[UnboundLocal]
    # Parameters that went where they cannot be followed. If one is a pointer, anything may be done through it.
    escaped: frozenset[str]
    # Parameters that size a block, and so divide up the work.
    tile_sizes: frozenset[str]
    # The parameters that each one under `triton.heuristics` is computed from.
    derived: dict[str, Sources]
    # A hook that runs before each launch may clear a buffer.
    may_have_hook: bool
    # The pointers that `triton.autotune` resets between its benchmark runs. None unless it surely makes such runs.
    restored: frozenset[str] | None

    @cached_property
    def written(self) -> set[str]:
        return {access.pointer for access in self.accesses if access.kind != "load"}

    @cached_property
    def influences(self) -> Sources:
        """Return all that the written values are computed from."""
        return frozenset().union(*(access.stored for access in self.accesses))

    def uses(self, name: str) -> bool:
        """Return whether the parameter's value, or the memory behind it, can matter."""
        return name in self.escaped or name in self._by_pointer or self.is_changed_by(name)

    def is_changed_by(self, name: str) -> bool:
        """Return whether the argument changes what is computed, and not just where it goes or how the work is
        divided.
        """
        if name in self.tile_sizes or name in self.written:
            return False
        flags = (flag for flag, sources in self.derived.items() if name in sources and flag not in self.tile_sizes)
        return not self.influences.isdisjoint((name, LoadedFrom(name), *flags))

    def through(self, pointer: str) -> list[Access]:
        return self._by_pointer.get(pointer, [])

    @cached_property
    def _by_pointer(self) -> dict[str, list[Access]]:
        found: dict[str, list[Access]] = {}
        for access in self.accesses:
            found.setdefault(access.pointer, []).append(access)
        return found
