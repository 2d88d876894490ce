"""One period of watching, and what it saw."""

from collections.abc import Callable, Hashable, Sequence

from autograd_lint.findings import Finding
from autograd_lint.runtime.diagnosis import counted
from autograd_lint.runtime.paths import is_library


class Watch:
    """What `debug()` and `enable()` give back. Only `findings` and `verdicts()` are public."""

    def __init__(self, *, verify: bool = False, libraries: bool = False, warns: bool = True) -> None:
        self.findings: list[Finding] = []
        self.verify = verify
        self.libraries = libraries
        # Whether a silent hazard is issued as an AutogradWarning, besides being listed.
        self.warns = warns
        self.functions: set[Hashable] = set()
        self.calls = 0
        # Faults in the debug mode itself, each of which cost a check.
        self.faults: list[str] = []
        # Told of each time that a finding occurs, and whether it raised; and of each new one.
        self.on_sighting: Callable[[Finding, bool], None] = lambda finding, raised: None
        self.on_finding: Callable[[], None] = lambda: None
        # The verifier's account of each Function.
        self.verdicts: Callable[[], list[str]] = list
        self._places: dict[tuple[str, str, int], object] = {}

    def add(self, finding: Finding, *, raised: bool) -> bool:
        """List a finding, unless it is listed already or is a silent hazard in an installed library."""
        if is_library(finding.path) and not (raised or self.libraries):
            return False
        self.on_sighting(finding, raised)
        place = (finding.code, finding.path, finding.line)
        # One step, so that of two threads only one finds the place new.
        if self._places.setdefault(place, mark := object()) is not mark:
            return False
        self.findings.append(finding)
        self.on_finding()
        return True

    def summary(self) -> str:
        return summary(len(self.functions), self.calls, [found.severity for found in self.findings], len(self.faults))


def summary(functions: int, calls: int, severities: Sequence[str], faults: int) -> str:
    counts = {"error": severities.count("error"), "warning": severities.count("warning"), "internal fault": faults}
    result = ", ".join(counted(number, noun) for noun, number in counts.items() if number) or "no findings"
    return f"Watched {counted(functions, 'Function')} in {counted(calls, 'call')}: {result}."
