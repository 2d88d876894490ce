"""Deciding who hears of a finding, and how: settings, `# noqa`, the user's own code, and once for each place."""

import sys
import traceback
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

from autograd_lint.errors import AutogradWarning
from autograd_lint.evidence import source
from autograd_lint.evidence.diagnosis import add_note, as_error, rank, render, say
from autograd_lint.evidence.paths import is_ours
from autograd_lint.findings import Finding
from autograd_lint.noqa import Noqa
from autograd_lint.runtime.exception_notes import ExceptionNotes
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.watch import Voice, Watch
from autograd_lint.settings import UNCHECKED
from autograd_lint.text import inert

_noqa = lru_cache(maxsize=32)(Noqa)


class Reporter:
    """Passes each finding that the user has not silenced to every open watch."""

    def __init__(self, selection: Selection) -> None:
        self.settings, self.working_directory = selection.default, selection.working_directory
        # Replaced, never edited, so that other threads can iterate over it.
        self.watches: tuple[Watch, ...] = ()
        self.remarks = ExceptionNotes()
        self._selection = selection
        self._explained: dict[Hashable, Finding | None] = {}

    def suspect(self, key: Hashable, explain: Callable[[], Finding | None]) -> None:
        """Explaining may read source, so it is done once for each key."""
        if key not in self._explained:
            # Should explaining fail, it is not tried again on every call.
            self._explained[key] = None
            self._explained[key] = self.admitted(explain())
        if finding := self._explained[key]:
            self.warn(finding)

    def error(self, finding: Finding | None, original: Exception) -> Exception | None:
        """The exception to raise in place of one that has been explained. None: let the original pass."""
        remark = self.remarks.on(original)
        # The nearest hook knows best, and those further out meet the same exception.
        if remark and remark.finding and not self._raises():
            return None
        if (admitted := self.admitted(finding)) is None:
            return None
        self.remarks.open(original).finding = admitted
        for watch in self.watches:
            watch.add(admitted, raised=True)
        return as_error(admitted, original) if self._raises() else None

    def note(self, error: Exception, text: str) -> None:
        """Say where an exception that is no finding came from."""
        remark = self.remarks.open(error)
        if self._raises():
            add_note(error, text)
        elif not remark.note:
            remark.note = inert(text)

    def has_met(self, error: Exception) -> bool:
        """Whether an exception has passed through a Function already."""
        return self.remarks.on(error) is not None

    def fault(self, error: Exception) -> None:
        """Own up to a fault in the debug mode, once for each place, without ever raising."""
        frames = traceback.extract_tb(error.__traceback__) or traceback.extract_stack()[:-1]
        where = next((f"{frame.filename}:{frame.lineno}" for frame in reversed(frames) if is_ours(frame.filename)), "")
        text = (
            f"internal fault in autograd_lint, not in your code: {type(error).__name__} at {where}. "
            "A check was skipped, and the program goes on"
        )
        self.own_up(text, f" ({error})")

    def own_up(self, text: str, particulars: str = "") -> None:
        fresh = [watch for watch in self.watches if not any(fault.startswith(text) for fault in watch.faults)]
        for watch in fresh:
            watch.faults.append(text + particulars)
        try:
            _announce(fresh, text + particulars, __file__, 1)
        except AutogradWarning as warning:
            print(warning, file=sys.stderr)

    def _raises(self) -> bool:
        return any(watch.voice is Voice.RAISES for watch in self.watches)

    def codes_for(self, path: str, verifying: bool = False) -> frozenset[str]:
        codes = self._selection.codes_for(path, verifying)
        with suppress(IndexError):
            while problem := self._selection.unreadable.pop():
                say(f"autograd_lint: these settings are not used: {inert(problem)}")
        return codes

    def is_silenced(self, path: str) -> bool:
        return all(map(_noqa(source.text_of(path)).silences_file, self.codes_for(path) - UNCHECKED))

    def warn(self, finding: Finding) -> None:
        """Report a silent hazard that has been admitted."""
        if told := [watch for watch in self.watches if watch.add(finding, raised=False)]:
            _announce(told, render(finding), finding.path, finding.line)

    def admitted(self, finding: Finding | None, verifying: bool = False) -> Finding | None:
        """Return the finding as it is to be shown, or None if the settings or a `# noqa` silence it."""
        if finding is None or finding.code not in self.codes_for(finding.path, verifying):
            return None
        if _noqa(source.text_of(finding.path)).silences(finding.code, finding.line):
            return None
        # A bare suppression on another line was written for something else.
        if any(_noqa(source.text_of(place.path)).names(finding.code, place.line) for place in finding.related):
            return None
        number = rank()
        return finding if number is None else replace(finding, message=f"{finding.message} (rank {number})")


def _announce(watches: Sequence[Watch], text: str, path: str, line: int) -> None:
    """A warning would meet the program's filters and recorders, so it is issued only to one that knows of us."""
    voices = {watch.voice for watch in watches}
    expected = any(category is AutogradWarning for _, _, category, _, _ in warnings.filters)
    if Voice.RAISES in voices or (Voice.PRINTS in voices and expected):
        warnings.warn_explicit(text, AutogradWarning, path, line)
    elif printing := [watch for watch in watches if watch.voice is Voice.PRINTS]:
        printing[0].print(f"AutogradWarning: {text}")
