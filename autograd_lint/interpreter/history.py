"""Answer questions about the logged accesses of traces. A storage goes by the address at which it starts."""

from collections.abc import Sequence

from autograd_lint.interpreter.trace import LOG_LIMIT, AccessKind, LoggedAccess, MemoryAccess, Trace


class AccessHistory:
    """The accesses of several traces, in the order in which they were made."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        # It holds the traces because they keep the storages alive.
        self._traces = traces
        self._log = [logged for trace in traces for logged in trace.log]
        self._writes: dict[int, list[LoggedAccess]] = {}
        for logged in self._log:
            if logged.access.kind is not AccessKind.LOAD and logged.addresses.size:
                self._writes.setdefault(logged.access.argument.start, []).append(logged)

    @property
    def is_complete(self) -> bool:
        """Whether the logs had room for every access."""
        return all(trace.logged <= LOG_LIMIT for trace in self._traces)

    def is_written(self, start: int) -> bool:
        """Return whether a kernel wrote to a storage."""
        return start in self._writes

    def writers(self, start: int) -> list[MemoryAccess]:
        """Return one access for each line that wrote to a storage, the last first."""
        return list({logged.access.where: logged.access for logged in reversed(self._writes[start])}.values())

    def of(self, address: int) -> list[MemoryAccess]:
        """Return the accesses to one element."""
        return [logged.access for logged in self._log if (logged.addresses == address).any()]

    def lanes_of_last_store(self, address: int) -> int:
        """Return how many lanes of the last write to an element had its address, or 0 if that was an atomic."""
        for access, addresses in reversed(self._log):
            if access.kind is not AccessKind.LOAD and (lanes := int((addresses == address).sum())):
                return lanes if access.kind is AccessKind.STORE else 0
        return 0

    def nearest_write(self, start: int, address: int) -> tuple[MemoryAccess, int]:
        """Return the write to a storage that came nearest to an address, and how many bytes after it that was."""
        candidates = [
            (logged.access, int(logged.addresses[abs(logged.addresses - address).argmin()]) - address)
            for logged in self._writes[start]
        ]
        return min(candidates, key=lambda candidate: abs(candidate[1]))

    def first_unwritten_read(self, start: int) -> tuple[MemoryAccess, int] | None:
        """Return the first load or atomic of an element of a storage that no kernel had stored, and its address."""
        stored: set[int] = set()
        for access, addresses in self._log:
            if access.argument.start == start:
                if access.kind is AccessKind.STORE:
                    stored.update(addresses.tolist())
                elif fresh := set(addresses.tolist()) - stored:
                    return access, min(fresh)
        return None
