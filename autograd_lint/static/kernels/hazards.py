"""This module finds accesses that are faults under some launches: a missing mask, and an update that the autotuner
repeats.
"""

from collections.abc import Iterator
from typing import NamedTuple

from autograd_lint.static.kernels.conditions import varying_sources
from autograd_lint.static.kernels.summary import Access, KernelSummary, LoadedFrom, Marker


class MissingMask(NamedTuple):
    """A MissingMask is an access without a mask, beside one whose mask limits the same lanes."""

    access: Access
    masked: Access
    limit: str
    # Whether both have the very same offsets. If not, they are in rows that start elsewhere.
    has_same_offsets: bool


def missing_masks(kernel: KernelSummary) -> Iterator[MissingMask]:
    for access in kernel.accesses:
        position = access.position
        # A loaded index may be a harmless one in the lanes that a mask would switch off.
        is_gather = any(
            isinstance(source, LoadedFrom) for term in access.terms if Marker.LANE in term for source in term
        )
        if access.bounds is not None or not position.lane_part or is_gather:
            continue
        for other in kernel.accesses:
            if other.block != access.block or other.position.lane_part != position.lane_part:
                continue
            is_same = other.position.value == position.value
            for lanes, limit in other.bounds or ():
                # `lanes < n` limits every row, but `start + lanes < n` says nothing of a row that starts elsewhere.
                applies = is_same or (not lanes.start and lanes.lane_part == position.lane_part)
                # A loop that does not run up to the limit may stay within whole blocks.
                may_reach = Marker.ITERATION not in access.offset or limit in access.offset
                if applies and may_reach and limit not in kernel.tile_sizes:
                    yield MissingMask(access, other, limit, is_same)


def repeated_updates(kernel: KernelSummary) -> Iterator[tuple[Access, str]]:
    """Yield each write that the autotuner does not undo, with each pointer whose old content it builds on.

    A pointer other than the write's own matters only if a launch passes one tensor for both.
    """
    if kernel.restored is None:
        return
    for pointer in sorted(kernel.written - kernel.restored - kernel.escaped):
        accesses = kernel.through(pointer)
        for write in accesses:
            if write.operation == "atomic_add" and all(access.kind != "store" for access in accesses):
                yield write, pointer
            elif write.kind == "store":
                read = {source.pointer for source in write.stored if isinstance(source, LoadedFrom)} - kernel.restored
                yield from ((write, name) for name in sorted(read) if _starts_by_reading(kernel, name))


def _starts_by_reading(kernel: KernelSummary, pointer: str) -> bool:
    # Under a test of the program or the data, a kernel may read only what the same run has written.
    return any(first.kind == "load" and not varying_sources(first.when) for first in kernel.through(pointer)[:1])
