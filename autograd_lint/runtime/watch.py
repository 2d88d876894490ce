"""One period of watching, and what it saw."""

import os
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, Literal

from autograd_lint.evidence.diagnosis import render, say
from autograd_lint.evidence.paths import is_library
from autograd_lint.findings import Finding
from autograd_lint.runtime.tally import Activity, Listed, Tally

# How the program hears of a finding. Only one that asked, by `debug()` or `enable()`, gets exceptions and warnings.
Voice = Literal["raises", "prints", "silent"]


class Watch:
    """What `debug()` and `enable()` give back. Only `findings` and `verdicts()` are public."""

    def __init__(self, *, verify: bool = False, libraries: bool = False, voice: Voice = "raises") -> None:
        self.findings: list[Finding] = []
        self.verify = verify
        self.libraries = libraries
        self.voice = voice
        self.print: Callable[[str], None] = say
        self.functions: dict[Hashable, Activity] = {}
        # Faults in the debug mode itself, each of which cost a check.
        self.faults: list[str] = []
        # Sentences about exceptions in a Function that no rule explains, and about what could not be watched.
        self.unexplained: list[str] = []
        self.unwatched: list[str] = []
        # Told of each time that a finding occurs, with whether it raised; and of each new one.
        self.on_sighting: Callable[[Finding, bool], None] = lambda finding, raised: None
        self.on_finding: Callable[[Finding], None] = lambda finding: None
        # Told whenever a Function's count of calls has doubled.
        self.on_progress: Callable[[], None] = lambda: None
        # Told of each backward pass that is the program's own. What it returns is called as if by the program.
        self.on_step: Callable[[], Callable[[], None] | None] | None = None
        # The verifier's account of each Function, and its line. Asking tries the calls that have been recorded.
        self.verdicts: Callable[[], list[str]] = list
        self.accounts: Callable[[], list[Any]] = list
        self.listed: dict[str, Listed] = {}

    def __repr__(self) -> str:
        tally = self.tally()
        unseen = [f"{each.name}: not checked: torch.compile inlined it" for each in self._all() if each.is_unseen]
        return "\n".join([*map(render, self.findings), *self.faults, *tally.notes, *unseen, tally.summary()])

    @property
    def calls(self) -> int:
        return sum(function.calls for function in self._all())

    def _all(self) -> list[Activity]:
        return list(self.functions.values())

    def add(self, finding: Finding, *, raised: bool) -> bool:
        """List a finding, unless it is listed already or is a silent hazard in an installed library."""
        if is_library(finding.path) and not (raised or self.libraries):
            return False
        is_new = False
        if (place := place_of(finding)) not in self.listed:
            listed = Listed(finding.as_json(), render(finding), raised, shown=not raised)
            # One step, so that of two threads only one finds the place new.
            is_new = self.listed.setdefault(place, listed) is listed
        self.on_sighting(finding, raised)
        if is_new:
            self.findings.append(finding)
            self.on_finding(finding)
        return is_new

    def tally(self) -> Tally:
        functions = {repr(identity): replace(function) for identity, function in list(self.functions.items())}
        return Tally(dict(self.listed), functions, list(self.faults), list(self.unexplained), list(self.unwatched))

    def summary(self) -> str:
        return self.tally().summary()


def place_of(finding: Finding) -> str:
    """A finding is listed once for each of these."""
    return f"{finding.code} {os.path.normpath(finding.path)}:{finding.line}"
