"""This module works out how a kernel may leave part of a buffer as it found it.

The launch decides whether it really does.
"""

from dataclasses import dataclass
from typing import Literal

from autograd_lint.static.kernels.conditions import KernelCondition, any_of, can_hold, negate, varying_sources
from autograd_lint.static.kernels.summary import Access, KernelSummary, LoadedFrom, Marker, ProgramId, Sources


@dataclass(frozen=True)
class UnwrittenPart:
    """An UnwrittenPart is one way in which a kernel's result can rest on a buffer's initial content."""

    # "read": it uses the old content. "sparse": each program writes one element of its row. "exit": some programs
    # return before they write. "flag": under some flags it writes nothing.
    kind: Literal["read", "sparse", "exit", "flag"]
    access: Access
    when: KernelCondition


def unwritten_part(kernel: KernelSummary, pointer: str) -> UnwrittenPart | None:
    accesses = kernel.through(pointer)
    if not accesses or pointer in kernel.escaped or kernel.may_have_hook:
        return None
    first, stores = accesses[0], [access for access in accesses if access.kind == "store"]
    if _uses_old_content(kernel, first, stores):
        return UnwrittenPart("read", first, first.when)
    if len(stores) < len(accesses):
        return None
    if len(stores) == 1 and _is_sparse(kernel, first):
        return UnwrittenPart("sparse", first, first.when)
    if first.exits and len({store.exits for store in stores}) == 1 and _skips_own_part(first):
        return UnwrittenPart("exit", first, first.when)
    unwritten = negate(any_of(store.when for store in stores))
    return UnwrittenPart("flag", first, unwritten) if not varying_sources(unwritten) and can_hold(unwritten) else None


def programs_in(sources: Sources) -> set[ProgramId]:
    return {source for source in sources if isinstance(source, ProgramId)}


def _uses_old_content(kernel: KernelSummary, first: Access, stores: list[Access]) -> bool:
    if first.kind == "add":
        return not stores
    if first.kind == "store" or LoadedFrom(first.pointer) not in kernel.influences:
        return False
    # Under a test or in a loop, it may read only what another program or an earlier iteration has written.
    written_back = [s for s in stores if LoadedFrom(first.pointer) in s.stored and s.terms == first.terms]
    selective = varying_sources(first.when) or first.mask != (written_back[0].mask if written_back else None)
    return not stores or not selective


def _is_sparse(kernel: KernelSummary, store: Access) -> bool:
    """Return whether the offset is `row * width + index`, where the row is the program's and the index was loaded."""
    if store.in_loop or Marker.LANE in store.offset or len(programs_in(kernel.influences)) != 1:
        return False
    has_row = any(len(term) == 2 and len(programs_in(term)) == 1 and _has(term, str) for term in store.terms)
    return has_row and any(_has(term, LoadedFrom) for term in store.terms)


def _skips_own_part(store: Access) -> bool:
    """Return whether the programs that return are the only ones that would have written their part."""
    test = varying_sources(store.exits[0].when)
    leaving = programs_in(test)
    if len(test - leaving) == 1 and not _has(test, LoadedFrom):
        # `if row >= rows` only trims the grid.
        return False
    own = {program for term in store.terms if _is_plain(term) for program in programs_in(term)}
    return bool(leaving) and leaving <= own and not _has(store.offset, LoadedFrom)


def _is_plain(term: Sources) -> bool:
    return Marker.NONLINEAR not in term and Marker.ITERATION not in term


def _has(sources: Sources, kind: type) -> bool:
    return any(isinstance(source, kind) for source in sources)
