"""One period of watching, and what it saw."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, Literal

from autograd_lint.evidence.diagnosis import render
from autograd_lint.evidence.paths import is_library
from autograd_lint.findings import Finding
from autograd_lint.text import plural

# How the program hears of a finding. Only one that asked, by `debug()` or `enable()`, gets exceptions and warnings.
Voice = Literal["raises", "prints", "silent"]
# How much of what a Function does can be reported.
Standing = Literal["checked", "library", "silenced"]


class Watch:
    """What `debug()` and `enable()` give back. Only `findings` and `verdicts()` are public."""

    def __init__(self, *, verify: bool = False, libraries: bool = False, voice: Voice = "raises") -> None:
        self.findings: list[Finding] = []
        self.verify = verify
        self.libraries = libraries
        self.voice = voice
        self.functions: dict[Hashable, Standing] = {}
        self.calls = 0
        # Faults in the debug mode itself, each of which cost a check.
        self.faults: list[str] = []
        # Told of each time that a finding occurs, and of each new one, with whether it raised.
        self.on_sighting: Callable[[Finding, bool], None] = lambda finding, raised: None
        self.on_finding: Callable[[Finding, bool], None] = lambda finding, raised: None
        # The verifier's account of each Function, and its line. Asking tries the calls that have been recorded.
        self.accounts: Callable[[], list[Any]] = list
        self.verdicts: Callable[[], list[str]] = list
        self._places: dict[tuple[str, str, int], object] = {}

    def __repr__(self) -> str:
        return "\n".join([*map(render, self.findings), *self.faults, self.summary()])

    def add(self, finding: Finding, *, raised: bool) -> bool:
        """List a finding, unless it is listed already or is a silent hazard in an installed library."""
        if is_library(finding.path) and not (raised or self.libraries):
            return False
        self.on_sighting(finding, raised)
        # One step, so that of two threads only one finds the place new.
        if self._places.setdefault(place_of(finding), mark := object()) is not mark:
            return False
        self.findings.append(finding)
        self.on_finding(finding, raised)
        return True

    def summary(self) -> str:
        severities = [found.severity for found in self.findings]
        return summary(list(self.functions.values()), self.calls, severities, len(self.faults))


def place_of(finding: Finding) -> tuple[str, str, int]:
    """A finding is listed once for each of these."""
    return finding.code, finding.path, finding.line


def summary(functions: Collection[Standing], calls: int, severities: Sequence[str], faults: int) -> str:
    watched = plural(len(functions), "Function")
    caveats = []
    if silenced := sum(standing == "silenced" for standing in functions):
        caveats.append(f"{silenced} excluded or silenced, so not checked")
    if foreign := sum(standing == "library" for standing in functions):
        caveats.append(f"{foreign} in installed libraries, so checked only for errors")
    if caveats:
        watched += f" ({'; '.join(caveats)})"
    counts = {"error": severities.count("error"), "warning": severities.count("warning"), "internal fault": faults}
    result = ", ".join(plural(number, noun) for noun, number in counts.items() if number) or "no findings"
    return f"Watched {watched} in {plural(calls, 'call')}: {result}."
