"""One period of watching, and what it saw."""

import os
from collections.abc import Callable, Hashable
from dataclasses import replace
from enum import Enum, auto
from pathlib import Path

from autograd_lint.evidence.diagnosis import render, say
from autograd_lint.evidence.paths import is_library
from autograd_lint.findings import Finding
from autograd_lint.rules import RULES
from autograd_lint.runtime.run_data import FunctionStats, RecordedFinding, RunData
from autograd_lint.text import inert
from autograd_lint.verdicts import Status, Verdict

# Until its history has been read, nothing is known of a Function's calls.
UNJUDGED = Verdict(Status.NOT_CHECKED, "none of its calls was recorded")


class Voice(Enum):
    """How a program hears of a finding."""

    # Exceptions and warnings, for a program that has asked for them by `debug()` or `enable()`.
    RAISES = auto()
    # Text on standard error, under `run`.
    PRINTS = auto()
    # Nothing until the summary, under pytest.
    SILENT = auto()


_OPTION_FORMATS = {Voice.RAISES: "{}=True", Voice.PRINTS: "--{}", Voice.SILENT: "--autograd-lint-{}"}


class Watch:
    """What `debug()` and `enable()` return. Only `findings` and `verdicts()` are public."""

    def __init__(
        self, *, verify: bool = False, explore: bool = False, libraries: bool = False, voice: Voice = Voice.RAISES
    ) -> None:
        self.findings: list[Finding] = []
        self.verify, self.explore = verify or explore, explore
        self.libraries = libraries
        self.voice = voice
        self.print: Callable[[str], None] = say
        self.functions: dict[Hashable, FunctionStats] = {}
        self.listed: dict[str, RecordedFinding] = {}
        # Faults in the debug mode itself, each of which cost a check.
        self.faults: list[str] = []
        # Sentences about exceptions in a Function that no rule explains, and about what could not be watched.
        self.unexplained: list[str] = []
        self.unwatched: list[str] = []
        # Where calls are recorded for another to judge. With None, the watch judges them itself.
        self.records_folder: Path | None = None
        # The test that is running.
        self.test: str | None = None
        # Marks each finding that a baseline has, which is then listed and not reported.
        self.classify: Callable[[Finding, RecordedFinding], None] = lambda finding, listed: None
        # Told of each time that a finding occurs, with whether it raised; and of each new one.
        self.on_sighting: Callable[[Finding, bool], None] = lambda finding, raised: None
        self.on_finding: Callable[[Finding], None] = lambda finding: None
        # Told each Function's identity and verdict, as soon as that is known.
        self.on_verdict: Callable[[str, Verdict], None] = lambda identity, verdict: None
        # Told whenever a Function's count of calls has doubled.
        self.on_progress: Callable[[], None] = lambda: None
        # Told of each backward pass that is the program's own. What it returns is called as if by the program.
        self.on_step: Callable[[], Callable[[], None] | None] | None = None
        # Brings the records up to date and, if the watch judges them itself, the verdicts too.
        self.update: Callable[[], None] = lambda: None

    def __repr__(self) -> str:
        data = self.run_data()
        unseen = [
            f"{one.name}: not checked: torch.compile inlined it" for one in data.functions.values() if one.is_unseen
        ]
        return "\n".join([*map(render, self.findings), *self.faults, *data.notes, *unseen, data.summary()])

    def verdicts(self) -> list[str]:
        """Run the trials of the calls that have been recorded so far, and return a line for each Function."""
        if not self.verify:
            return []
        self.update()
        return list(map(inert, self.run_data().verdict_lines("`run --eager`").values()))

    @property
    def calls(self) -> int:
        return sum(function.calls for function in list(self.functions.values()))

    def option(self, name: str) -> str:
        """Return an option as the user of this watch would write it."""
        return _OPTION_FORMATS[self.voice].format(name)

    def add(self, finding: Finding, *, raised: bool) -> bool:
        """List a finding, and return whether to report it. A silent hazard in an installed library is left out."""
        if is_library(finding.path) and not (raised or self.libraries):
            return False
        is_new = False
        if (place := place_of(finding)) not in self.listed:
            listed = RecordedFinding(finding.as_json(), render(finding), raised, shown=not raised)
            self.classify(finding, listed)
            # One step, so that of two threads only one finds the place new.
            is_new = self.listed.setdefault(place, listed) is listed
        self.on_sighting(finding, raised)
        if is_new and self.listed[place].is_known:
            self.on_progress()
            return False
        if is_new:
            self.findings.append(finding)
            self.on_finding(finding)
        return is_new

    def run_data(self) -> RunData:
        functions = {repr(identity): replace(function) for identity, function in list(self.functions.items())}
        for function in functions.values():
            function.verdict = function.verdict or (UNJUDGED if self.verify and self.records_folder is None else None)
        return RunData(dict(self.listed), functions, list(self.faults), list(self.unexplained), list(self.unwatched))

    def summary(self) -> str:
        return self.run_data().summary()


def place_of(finding: Finding) -> str:
    """Return the key under which a finding is listed once. One line can return several wrong gradients."""
    place = f"{finding.code} {os.path.normpath(finding.path)}:{finding.line}"
    return place if "R" in RULES[finding.code].engines else f"{place} {finding.message}"
