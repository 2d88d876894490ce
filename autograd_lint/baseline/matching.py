"""Telling the known findings from the new ones, and the entries that no longer have a finding."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from autograd_lint.baseline.entries import BaselineEntry
from autograd_lint.baseline.file import BaselineFile
from autograd_lint.text import inert, plural

_MOST_SHOWN = 20


class KnownFindings:
    """The entries of a baseline during one run. Each passes one finding, so a second copy of a faulty line is new."""

    def __init__(self, file: BaselineFile, *, to_rewrite: bool = False) -> None:
        self.file = file
        self.entries = file.read(to_rewrite=to_rewrite)
        # Two engines that report the same fault have an entry each, and together still pass one finding.
        self._allowed: Counter[Hashable] = Counter()
        for (_, key), count in Counter((entry.engine, entry.key) for entry in self.entries).items():
            self._allowed[key] = max(self._allowed[key], count)
        self._passed: dict[Hashable, set[Hashable]] = defaultdict(set)

    def passes(self, entry: BaselineEntry, place: Hashable) -> bool:
        """Return whether a finding is known. `place` tells it from the others that have the same entry."""
        passed = self._passed[entry.key]
        if len(passed) < self._allowed[entry.key]:
            passed.add(place)
        return place in passed

    def gone(self, found: Iterable[BaselineEntry], was_sought: Callable[[BaselineEntry], bool]) -> list[BaselineEntry]:
        """Return the entries that this run would have found if their fault were still there, and did not find."""
        spare = Counter((entry.engine, entry.key) for entry in found)
        gone = []
        for entry in self.entries:
            spare[entry.engine, entry.key] -= 1
            if spare[entry.engine, entry.key] < 0 and was_sought(entry):
                gone.append(entry)
        return gone


def gone_lines(gone: Sequence[BaselineEntry], flag: str) -> list[str]:
    """Return the lines that list the entries which can be removed, and say how."""
    if not gone:
        return []
    verb, pronoun = ("is", "it") if len(gone) == 1 else ("are", "them")
    lines = [f"{plural(len(gone), 'entry')} of the baseline {verb} gone; {flag} removes {pronoun}:"]
    lines += [f"  {inert(str(entry))}" for entry in gone[:_MOST_SHOWN]]
    return lines + [f"  and {len(gone) - _MOST_SHOWN} more"] * (len(gone) > _MOST_SHOWN)


def written_line(name: str, total: int, added: int, removed: int) -> str:
    """Return the line that tells of a baseline which has just been written."""
    return inert(f"Wrote {plural(total, 'entry')} to the baseline {name} ({added} added, {removed} removed).")
