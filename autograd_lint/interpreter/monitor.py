"""Check the memory accesses of one launch: bounds, 32-bit offsets, and conflicts between programs.

Addresses and masks are numpy arrays with one entry for each lane. Programs run one after the other.
"""

import ctypes
from types import CodeType
from typing import Any

import numpy as np

from autograd_lint.evidence.paths import shown
from autograd_lint.interpreter.addresses import tensor_at
from autograd_lint.interpreter.errors import NotInterpretable
from autograd_lint.interpreter.trace import (
    LOG_LIMIT,
    AccessKind,
    Conflict,
    KernelArgument,
    KernelLaunch,
    KernelLine,
    LoggedAccess,
    MemoryAccess,
    OffsetOverflow,
    OutOfBounds,
    ProgramOrder,
    Trace,
    running_line,
    running_lines,
)

Array = np.ndarray[Any, Any]
# A program that reads the same flag this often, and touches nothing else, waits for one that has not run.
_MOST_POLLS = 2000
_MOST_PENDING = 2**21


def not_interpretable(what: str) -> NotInterpretable:
    """Return the error for something in the running line of a kernel."""
    where = running_line()
    return NotInterpretable(f"{what} cannot be interpreted ({shown(where.path)}:{where.line})")


def _active_lanes(values: Array, mask: Array) -> Array:
    return values.ravel() if mask.all() else values[mask]


class _Shadow:
    """For each element of a storage, the accesses that touched it in this launch, by number. 0 means none."""

    def __init__(self, argument: KernelArgument, width: int) -> None:
        count = argument.size // width
        self._firsts = {kind: np.zeros(count, np.int32) for kind in AccessKind}
        self.last_change = np.zeros(count, np.int32)
        raw = (ctypes.c_uint8 * (count * width)).from_address(argument.start)
        self.memory = np.frombuffer(memoryview(raw), f"u{width}")
        # The contents at the start of the launch, if programs are to be blind to each other's stores.
        self.initial: Array | None = None
        # Most tensors are only loaded or only stored, and the look-ups for the other kinds can then be skipped.
        self.kinds: set[AccessKind] = set()
        self._pending: list[tuple[AccessKind, Array, int]] = []
        self._pending_lanes = 0

    def note(self, kind: AccessKind, index: Array, number: int) -> None:
        """Record an access. It is entered in the table only when that is read, which for most tensors is never."""
        self.kinds.add(kind)
        self._pending.append((kind, index, number))
        self._pending_lanes += index.size
        if self._pending_lanes > _MOST_PENDING:
            self.first(kind)

    def first(self, kind: AccessKind) -> Array:
        """Return the first access of one kind to each element."""
        for pending_kind, index, number in self._pending:
            table = self._firsts[pending_kind]
            table[index[table[index] == 0]] = number
        self._pending, self._pending_lanes = [], 0
        return self._firsts[kind]


class LaunchMonitor:
    """The state of one launch, which is told of each program and each access in turn."""

    def __init__(self, trace: Trace, kernel: CodeType, arguments: list[KernelArgument]) -> None:
        self._trace, self._kernel, self._arguments = trace, kernel, arguments
        self._launch = KernelLaunch(kernel.co_name, running_line(launching=True))
        conflict, order = trace.reorder or (None, None)
        self.order = order if conflict and conflict.later.launch == self._launch else None
        self._blind_to = conflict.later.argument.name if conflict and self.order is ProgramOrder.SIMULTANEOUS else None
        self._has_shadows = trace.finds_conflicts or self._blind_to is not None
        self._shadows: dict[tuple[int, int], _Shadow] = {}
        self._accesses: list[MemoryAccess] = []
        self._program: tuple[int, ...] = ()
        # Accesses with a number up to this one were made by earlier programs.
        self._earlier = 0
        self._is_synchronised = False
        self._polls, self._polled = 0, b""
        # For the load in progress: the lanes that must see the storage's initial contents, and those contents.
        self._stale: tuple[Array, Array] | None = None
        trace.launches += 1

    def start_program(self, program: tuple[int, ...]) -> None:
        """Attribute the following accesses to this program."""
        self._program, self._earlier, self._is_synchronised, self._polls = program, len(self._accesses), False, 0

    def synchronise(self, addresses: Array, seen: Array) -> None:
        """Note a read of what may be a lock, a ticket or a flag. The rest of the program is taken to be in order."""
        self._is_synchronised = True
        polled = addresses.tobytes() + seen.tobytes()
        self._polls, self._polled = self._polls + 1 if polled == self._polled else 0, polled
        if self._polls > _MOST_POLLS:
            raise not_interpretable("a program that waits for a later program")

    def without_wrapped(
        self, kind: AccessKind, argument: KernelArgument, width: int, wrong: Array, exact: Array, where: KernelLine
    ) -> Array:
        """Report the `wrong` lanes whose `exact` address is in the argument's storage, and return all other lanes."""
        wrapped: Array = wrong & (exact >= argument.start) & (exact < argument.start + argument.size)
        if wrapped.any():
            element = (int(exact[wrapped].min()) - argument.address) // width
            self._trace.report(OffsetOverflow(self._access(kind, argument), element, where))
        return ~wrapped

    def check(
        self,
        kind: AccessKind,
        argument: KernelArgument | None,
        width: int,
        addresses: Array,
        mask: Array,
        values: Array | None = None,
    ) -> Array:
        """Check an access that is about to be made, and return its mask without the lanes that are out of bounds."""
        self._stale = None
        if addresses.size > 1 or kind is AccessKind.STORE:
            self._polls = 0
        if mask.shape != addresses.shape:
            mask = np.broadcast_to(mask, addresses.shape)
        active = _active_lanes(addresses, mask).view(np.int64)
        if not active.size:
            return mask
        low, high = int(active.min()), int(active.max())
        if (argument := argument or self._containing(low, high)) is None:
            return mask
        last = argument.start + argument.size - width
        if low < argument.start or high > last:
            address, limit = (low, argument.start) if low < argument.start else (high, last)
            element, excess = (address - argument.address) // width, (address - limit) // width
            self._trace.report(OutOfBounds(self._access(kind, argument), element, excess))
            signed = addresses.view(np.int64)
            mask = mask & (signed >= argument.start) & (signed <= last)
            active = signed[mask]
        if self._trace.logs:
            self._trace.logged += active.size
            if self._trace.logged <= LOG_LIMIT:
                self._trace.log.append(LoggedAccess(self._access(kind, argument), active))
        if self._has_shadows and active.size:
            stored = (
                None if values is None else _active_lanes(np.broadcast_to(values, mask.shape), mask).view(f"u{width}")
            )
            index = (active - argument.start) >> (width.bit_length() - 1)
            self._shadow(self._access(kind, argument), width, index, mask, stored)
        return mask

    def as_seen(self, loaded: Array) -> Array:
        """Return what the load that was just checked gives, under this launch's order of programs."""
        if self._stale is not None:
            lanes, initial = self._stale
            loaded = loaded.copy()
            loaded[lanes] = initial.view(loaded.dtype)
        return loaded

    def origin_of(self, numbers: Array) -> KernelArgument | None:
        """Return the tensor whose address a kernel turns into a pointer, if all lanes have the same one."""
        address = int(numbers.flat[0])
        if (numbers != address).any() or (found := tensor_at(address)) is None:
            return None
        argument, storage = found
        if self._trace.logs:
            self._trace.storages[argument.start] = storage
        return next((one for one in self._arguments if one.address == address), argument)

    def _access(self, kind: AccessKind, argument: KernelArgument) -> MemoryAccess:
        where, called_at = running_lines(self._kernel)
        return MemoryAccess(kind, where, self._launch, self._program, argument, called_at)

    def _containing(self, low: int, high: int) -> KernelArgument | None:
        """Find the argument for a pointer that was made from an integer, or chosen from several."""
        return next((one for one in self._arguments if one.start <= low and high < one.start + one.size), None)

    def _shadow(self, access: MemoryAccess, width: int, index: Array, mask: Array, stored: Array | None) -> None:
        key = access.argument.start, width
        if (shadow := self._shadows.get(key)) is None:
            shadow = self._shadows[key] = _Shadow(access.argument, width)
            if any(one.name == self._blind_to and one.start == key[0] for one in (*self._arguments, access.argument)):
                shadow.initial = shadow.memory.copy()
        self._accesses.append(access)
        number = len(self._accesses)
        if access.kind is AccessKind.LOAD:
            if shadow.kinds - {AccessKind.LOAD}:
                changed = self._conflict(access, width, index, shadow.last_change)
                stale = changed | self._conflict(access, width, index, shadow.first(AccessKind.ATOMIC))
                if shadow.initial is not None and stale.any():
                    lanes = np.zeros(mask.shape, bool)
                    lanes[mask] = stale
                    self._stale = lanes, shadow.initial[index[stale]]
        elif access.kind is AccessKind.STORE:
            differing = index[shadow.memory[index] != stored]
            for kind in AccessKind:
                if kind in shadow.kinds:
                    self._conflict(access, width, differing, shadow.first(kind))
            # Once this program has stored a value, even an equal one, its own loads no longer depend on the others.
            shadow.last_change[index[shadow.last_change[index] > 0]] = number
            shadow.last_change[differing] = number
        else:
            for kind in (AccessKind.LOAD, AccessKind.STORE):
                self._conflict(access, width, index, shadow.first(kind))
        shadow.note(access.kind, index, number)

    def _conflict(self, access: MemoryAccess, width: int, index: Array, numbers: Array) -> Array:
        """Note a conflict if another program's access is among these numbers, and return the lanes where it is."""
        found = numbers[index]
        lanes: Array = (found > 0) & (found <= (0 if self._is_synchronised else self._earlier))
        if lanes.any():
            lane = int(lanes.argmax())
            earlier, argument = self._accesses[found[lane] - 1], access.argument
            element = int(index[lane]) - (argument.address - argument.start) // width
            self._trace.conflicts.setdefault((earlier.where, access.where), Conflict(earlier, access, element))
        return lanes
