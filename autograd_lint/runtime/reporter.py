"""Deciding who hears of a finding: settings, `# noqa`, the user's own code, and once for each place."""

import sys
import traceback
import warnings
from collections.abc import Hashable, Iterable
from dataclasses import replace
from functools import lru_cache

from autograd_lint.errors import AutogradWarning
from autograd_lint.findings import Finding
from autograd_lint.noqa import Noqa
from autograd_lint.runtime import source
from autograd_lint.runtime.diagnosis import Hazard, as_error, rank, render
from autograd_lint.runtime.paths import is_ours
from autograd_lint.runtime.watch import Watch
from autograd_lint.settings import Settings

_noqa = lru_cache(maxsize=32)(Noqa)


class Reporter:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # Replaced, never edited, so that other threads can iterate over it.
        self.watches: tuple[Watch, ...] = ()
        self._explained: dict[Hashable, Finding | None] = {}

    def wants(self, code: str, path: str) -> bool:
        return code in self.settings.codes_for(path) and not self.settings.excludes(path)

    def hazards(self, hazards: Iterable[Hazard]) -> None:
        for key, explain in hazards:
            if key not in self._explained:
                # Should explaining fail, it is not tried again on every call.
                self._explained[key] = None
                self._explained[key] = self._admitted(explain())
            if finding := self._explained[key]:
                self._warn(finding)

    def warn(self, finding: Finding) -> bool:
        """Report a silent hazard. False if the user has switched it off."""
        if admitted := self._admitted(finding):
            self._warn(admitted)
        return admitted is not None

    def error(self, finding: Finding | None, original: Exception) -> Exception | None:
        """The exception to raise in place of one that has been explained. None: let the original pass."""
        if (admitted := self._admitted(finding)) is None:
            return None
        for watch in self.watches:
            watch.add(admitted, raised=True)
        return as_error(admitted, original)

    def fault(self, error: Exception) -> None:
        """Own up to a fault in the debug mode, once for each place, without ever raising."""
        frames = traceback.extract_tb(error.__traceback__)
        where = next((f"{frame.filename}:{frame.lineno}" for frame in reversed(frames) if is_ours(frame.filename)), "")
        text = (
            f"internal fault in autograd_lint, not in your code: {type(error).__name__} at {where}. "
            "A check was skipped, and the program goes on"
        )
        fresh = [watch for watch in self.watches if not any(fault.startswith(text) for fault in watch.faults)]
        for watch in fresh:
            watch.faults.append(f"{text} ({error})")
        if any(watch.warns for watch in fresh):
            try:
                warnings.warn(f"{text} ({error})", AutogradWarning, stacklevel=1)
            except AutogradWarning as warning:
                print(warning, file=sys.stderr)

    def _warn(self, finding: Finding) -> None:
        told = [watch for watch in self.watches if watch.add(finding, raised=False)]
        if any(watch.warns for watch in told):
            warnings.warn_explicit(render(finding), AutogradWarning, finding.path, finding.line)

    def _admitted(self, finding: Finding | None) -> Finding | None:
        if finding is None or not self.wants(finding.code, finding.path):
            return None
        for path, line in [(finding.path, finding.line), *((place.path, place.line) for place in finding.related)]:
            if _noqa(source.text_of(path)).silences(finding.code, line):
                return None
        number = rank()
        return finding if number is None else replace(finding, message=f"{finding.message} (rank {number})")
