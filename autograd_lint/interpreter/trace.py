"""What is asked of the memory monitor, and what it finds. A `Trace` is active for the length of a `with` block."""

import dis
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import Enum
from types import CodeType, FrameType, TracebackType
from typing import Any, NamedTuple


class AccessKind(Enum):
    """How a kernel touches memory. The value is the verb for messages."""

    LOAD = "loads"
    STORE = "stores"
    ATOMIC = "atomically updates"


class KernelLine(NamedTuple):
    """A line of a kernel, or of a function that a kernel calls."""

    path: str
    line: int


class KernelLaunch(NamedTuple):
    """A kernel's name, and the line that launched it."""

    kernel: str
    where: KernelLine


class KernelArgument(NamedTuple):
    """A tensor that a launch was given, with the bounds of its storage in bytes."""

    name: str
    address: int
    start: int
    size: int
    shape: tuple[int, ...]


class MemoryAccess(NamedTuple):
    """One load, store or atomic of one program."""

    kind: AccessKind
    where: KernelLine
    launch: KernelLaunch
    program: tuple[int, ...]
    argument: KernelArgument
    # If a helper makes the access, the line of the kernel that leads to it.
    called_at: KernelLine | None = None


class OutOfBounds(NamedTuple):
    """An access outside a storage. `element` counts from the argument's first element."""

    access: MemoryAccess
    element: int
    # How many elements beyond the storage that is; negative before its start.
    excess: int


class OffsetOverflow(NamedTuple):
    """An access whose offset wrapped around. `element` is the offset that 64 bits would have given."""

    access: MemoryAccess
    element: int
    wrapped_at: KernelLine


class Conflict(NamedTuple):
    """Two programs of one launch touch the same element, and one of them changes it."""

    earlier: MemoryAccess
    later: MemoryAccess
    element: int


class ProgramOrder(Enum):
    """Another way in which a GPU may run the programs of a launch."""

    REVERSED = "reversed"
    # No program sees what another has stored during the launch.
    SIMULTANEOUS = "simultaneous"


class LoggedAccess(NamedTuple):
    """An access with the addresses of its active lanes, as a numpy array."""

    access: MemoryAccess
    addresses: Any


@dataclass
class Trace:
    """The settings and results of watching the launches in a block of code."""

    # Whether to look for conflicts between programs, which costs 16 bytes for each element touched.
    finds_conflicts: bool = False
    # Whether to keep every access in `log`.
    logs: bool = False
    # The launch of this conflict runs its programs in this order.
    reorder: tuple[Conflict, ProgramOrder] | None = None
    # If set, it is told of each invalid access as it happens, and `invalid` stays empty.
    on_invalid: Callable[[OutOfBounds | OffsetOverflow], None] | None = None

    launches: int = 0
    # The first of each for a line, or for a pair of lines.
    invalid: dict[KernelLine, OutOfBounds | OffsetOverflow] = field(default_factory=dict)
    conflicts: dict[tuple[KernelLine, KernelLine], Conflict] = field(default_factory=dict)
    log: list[LoggedAccess] = field(default_factory=list)
    # The number of addresses that were offered to the log, which stops growing at `LOG_LIMIT`.
    logged: int = 0
    # The storages that the log refers to, kept alive so that no other tensor gets their addresses.
    storages: dict[int, object] = field(default_factory=dict)

    def report(self, invalid: OutOfBounds | OffsetOverflow) -> None:
        """Pass on or keep an access that was not carried out."""
        if self.on_invalid is not None:
            self.on_invalid(invalid)
        else:
            self.invalid.setdefault(invalid.access.where, invalid)


def running_line(*, launching: bool = False) -> KernelLine:
    """Return the innermost running line that is not Triton's, torch's or this package's.

    `launching` also passes over the `run` of a library's own subclass of the autotuner.
    """
    frame = sys._getframe(1)
    while frame.f_back and (
        _is_internal(frame)
        or (launching and frame.f_code.co_name == "run" and frame.f_code.co_varnames[:1] == ("self",))
    ):
        frame = frame.f_back
    return KernelLine(frame.f_code.co_filename, frame.f_lineno)


def running_lines(kernel: CodeType) -> tuple[KernelLine, KernelLine | None]:
    """Return the running line, and the kernel's own line if that one is in a helper."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code is not kernel and _is_internal(frame):
        frame = frame.f_back
    where = KernelLine(frame.f_code.co_filename, frame.f_lineno)
    if frame.f_code is kernel:
        return where, None
    while frame.f_back and frame.f_code is not kernel:
        frame = frame.f_back
    return where, KernelLine(kernel.co_filename, frame.f_lineno)


def kernel_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Return a traceback without the frames of Triton, torch and this package."""
    if traceback is None:
        return None
    rest, frame = kernel_frames(traceback.tb_next), traceback.tb_frame
    return rest if _is_internal(frame) else TracebackType(rest, frame, traceback.tb_lasti, traceback.tb_lineno)


def is_result_discarded() -> bool:
    """Return whether the running call of a kernel is a statement of its own, such as an atomic that only counts."""
    frame = sys._getframe(1)
    while frame.f_back and _is_internal(frame):
        frame = frame.f_back
    return _next_instruction(frame.f_code, frame.f_lasti) == "POP_TOP"


@functools.lru_cache(1024)
def _next_instruction(code: CodeType, offset: int) -> str:
    return next((one.opname for one in dis.get_instructions(code) if one.offset > offset), "")


def _is_internal(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("triton.", "torch.", "autograd_lint."))


LOG_LIMIT = 2**24
# Shared by all threads, since backward may run on another.
_active: list[Trace] = []


def active_trace() -> Trace | None:
    """Return the innermost trace."""
    return _active[-1] if _active else None


@contextmanager
def activated(trace: Trace) -> Iterator[None]:
    """Make launches report to this trace, provided that Triton's interpreter has been hooked."""
    _active.append(trace)
    try:
        yield
    finally:
        _active[:] = [other for other in _active if other is not trace]
