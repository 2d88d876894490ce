"""What a watch saw, as plain data that can leave its process and be added to that of another."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass, field, replace
from enum import Enum
from typing import Any

from autograd_lint.evidence.paths import shown
from autograd_lint.pictures import TrialDetails
from autograd_lint.text import listing, plural
from autograd_lint.verdicts import Derivative, Status, Verdict, weakest

_INLINED = "torch.compile inlined it"
_BY_VERIFY = Verdict(Status.VERIFIED, "(by a call of autograd_lint.verify)", True, Derivative.PASSED)


class CheckScope(str, Enum):
    """How much of what a Function does can be reported."""

    ALL = "all"
    # It is in an installed library.
    ERRORS = "errors"
    # Its file is excluded or silenced.
    NOTHING = "nothing"


@dataclass
class RecordedFinding:
    """A finding, with what a run's summary says about it."""

    json: dict[str, Any]
    text: str
    raised: bool
    # Whether the user has seen its text.
    shown: bool = False
    # The tests that drew it.
    tests: list[str] = field(default_factory=list)
    # Whether the trials found it, after the program's code was over.
    is_replayed: bool = False
    # If the run has a baseline: the fields of its entry, and whether the baseline has that.
    entry: list[str] = field(default_factory=list)
    is_known: bool = False


@dataclass
class FunctionStats:
    """A Function, how often it ran, and its verdict."""

    name: str
    # Where its backward begins.
    path: str
    line: int
    scope: CheckScope = CheckScope.ALL
    calls: int = 0
    backward_calls: int = 0
    inlined: bool = False
    verdict: Verdict | None = None
    # How many of its calls are those of an `autograd_lint.verify` that returned True.
    verify_passes: int = 0
    # The file of its class, if that inherits its backward.
    subclass_path: str = ""
    # What the HTML report shows of its trials, if one is to be written.
    details: TrialDetails | None = None

    @property
    def is_unseen(self) -> bool:
        return self.inlined and not self.calls

    @property
    def is_left_to_its_library(self) -> bool:
        """Whether it had no trials because it is in an installed library."""
        is_untried = self.verdict is not None and self.verdict.status is Status.NOT_CHECKED and not self.verify_passes
        return self.scope is CheckScope.ERRORS and is_untried

    def overall_verdict(self, eager_flag: str) -> Verdict | None:
        """Return the verdict of its replays, together with what `verify` showed and what `torch.compile` hid."""
        verdict = self.verdict
        if self.verify_passes and verdict is not None and verdict.status is Status.NOT_CHECKED:
            verdict = weakest([verdict, _BY_VERIFY]) if self.backward_calls > self.verify_passes else _BY_VERIFY
        if not self.inlined or (verdict and verdict.status is Status.WRONG):
            return verdict
        if self.is_unseen or (verdict and verdict.status is Status.NOT_CHECKED):
            return Verdict(Status.NOT_CHECKED, f"{_INLINED}; {eager_flag} checks it")
        return Verdict(Status.PARTLY_CHECKED, f"{_INLINED} in some calls; {eager_flag} checks those")


@dataclass
class RunData:
    """The findings of a run by their place, its Functions by their identity, and what else its summary tells."""

    findings: dict[str, RecordedFinding] = field(default_factory=dict)
    functions: dict[str, FunctionStats] = field(default_factory=dict)
    # Sentences about faults of this package, exceptions that no rule explains, and what could not be watched.
    faults: list[str] = field(default_factory=list)
    unexplained: list[str] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)
    # False where a process was cut off, so that its last calls are missing.
    finished: bool = True
    # For the HTML report: the details of the Functions that tests gave to `verify`, by `details_key`.
    verify_details: dict[str, TrialDetails] = field(default_factory=dict)

    @property
    def new_findings(self) -> list[RecordedFinding]:
        """The findings that no baseline passes."""
        return [listed for listed in self.findings.values() if not listed.is_known]

    @property
    def notes(self) -> list[str]:
        return [*self.unexplained, *self.unwatched]

    @property
    def cut_short(self) -> list[str]:
        """The names of the Functions whose replays were interrupted or could not run."""
        return [one.name for one in self.functions.values() if one.verdict and one.verdict.is_cut_short]

    @property
    def has_verified_nothing(self) -> bool:
        """Whether no Function got any trial, although the user has not silenced them all."""
        wanted = [function for function in self.functions.values() if function.scope is not CheckScope.NOTHING]
        is_any_tried = any(
            one.verify_passes or (one.verdict and one.verdict.status is not Status.NOT_CHECKED) for one in wanted
        )
        is_any_tried |= any(listed.is_replayed for listed in self.findings.values())
        return not is_any_tried and (bool(wanted) or not self.functions)

    def add_details(self, key: str, details: TrialDetails) -> None:
        """Keep the details of a call of `verify`, unless those of an earlier one show as much."""
        self.verify_details[key] = max(self.verify_details.get(key, details), details, key=_pictures_in)

    def as_json(self) -> dict[str, Any]:
        data = asdict(self)
        for identity, function in self.functions.items():
            data["functions"][identity] |= {
                "scope": function.scope.value,
                "verdict": function.verdict and function.verdict.as_json(),
            }
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "RunData":
        functions = {}
        for identity, values in data["functions"].items():
            verdict = values["verdict"] and Verdict.from_json(values["verdict"])
            functions[identity] = FunctionStats(**values | {"scope": CheckScope(values["scope"]), "verdict": verdict})
        findings = {place: RecordedFinding(**values) for place, values in data["findings"].items()}
        return replace(cls(**data), findings=findings, functions=functions)

    def verdict_lines(self, eager_flag: str, *, brief: bool = False) -> dict[str, str]:
        """Return a line for each Function that has a verdict, by identity. A `brief` one does not repeat a finding."""
        names = [function.name for function in self.functions.values()]
        lines = {}
        for identity, function in self.functions.items():
            if verdict := function.overall_verdict(eager_flag):
                place = f" ({shown(function.path)}:{function.line})" if names.count(function.name) > 1 else ""
                lines[identity] = f"{function.name}{place}: {verdict.brief if brief else verdict}"
        return lines

    def closing_verdicts(self, flag_prefix: str, told: Collection[str]) -> list[str]:
        """Return the verdicts, but for those of the `told` identities. Several libraries' Functions share one line."""
        lines = self.verdict_lines(f"{flag_prefix}eager", brief=True)
        skipped = {key: one.name for key, one in self.functions.items() if one.is_left_to_its_library}
        if len(skipped) < 2:
            return [line for identity, line in lines.items() if identity not in told]
        shared = f"{listing(list(skipped.values()))}: not checked: they belong to installed libraries"
        own = [line for identity, line in lines.items() if identity not in told and identity not in skipped]
        return [*own, f"{shared}; {flag_prefix}libraries checks them"]

    def last_line(self, next_step: str, flag_prefix: str, *, is_verifying: bool) -> str:
        """Return the summary with what to do next: `next_step` if there is one, or else what the run calls for."""
        return f"{self.summary()} {next_step or self._next_step(flag_prefix, is_verifying)}".rstrip()

    def _next_step(self, flag_prefix: str, is_verifying: bool) -> str:
        scopes = {function.scope for function in self.functions.values() if function.backward_calls}
        if findings := self.new_findings:
            explain = f"`autograd-lint explain {findings[0].json['code']}`"
            if len(findings) == 1:
                return f"Next: {explain} tells more."
            return f"Next: start with {explain}, or accept them all with {flag_prefix}write-baseline FILE."
        if scopes == {CheckScope.ERRORS} and not is_verifying:
            return f"Next: {flag_prefix}libraries checks them in full."
        if CheckScope.ALL in scopes and not is_verifying:
            return f"Next: {flag_prefix}verify checks the gradients too."
        return ""

    def summary(self) -> str:
        functions = self.functions.values()
        seen = [function.scope for function in functions if not function.is_unseen]
        counts = {
            "excluded or silenced, so not checked": seen.count(CheckScope.NOTHING),
            "inlined by torch.compile, so not checked": len(functions) - len(seen),
            "in installed libraries, so checked only for errors": seen.count(CheckScope.ERRORS),
        }
        watched = plural(len(functions), "Function")
        if caveats := [f"{count} {reason}" for reason, count in counts.items() if count]:
            watched += f" ({'; '.join(caveats)})"
        calls = plural(sum(function.calls for function in functions), "call")
        if not self.finished:
            calls = f"at least {calls}"
        severities = [listed.json["severity"] for listed in self.new_findings]
        counts = {kind: severities.count(kind) for kind in ("error", "warning")}
        counts |= {"unexplained exception": len(self.unexplained), "internal fault": len(self.faults)}
        result = ", ".join(plural(number, noun) for noun, number in counts.items() if number)
        if known := len(self.findings) - len(severities):
            result = f"{result or 'no new findings'}, {known} in the baseline"
        result = result or "no findings"
        if self.cut_short:
            result += f"; the replays of {plural(len(self.cut_short), 'Function')} were cut short"
        return f"Watched {watched} in {calls}: {result}."


def _pictures_in(details: TrialDetails) -> int:
    return len(details["heat_maps"])


def merged(runs: Iterable[RunData]) -> RunData:
    """Return the sum of what several processes saw."""
    whole = RunData()
    parts: dict[str, list[FunctionStats]] = {}
    for run in runs:
        for place, listed in run.findings.items():
            known = whole.findings.setdefault(place, replace(listed, tests=[]))
            known.tests = list(dict.fromkeys([*known.tests, *listed.tests]))
            known.shown |= listed.shown
            known.raised &= listed.raised
            known.is_known &= listed.is_known
        for identity, function in run.functions.items():
            parts.setdefault(identity, []).append(function)
        whole.faults = list(dict.fromkeys([*whole.faults, *run.faults]))
        whole.unexplained = list(dict.fromkeys([*whole.unexplained, *run.unexplained]))
        whole.unwatched = list(dict.fromkeys([*whole.unwatched, *run.unwatched]))
        whole.finished &= run.finished
        for key, details in run.verify_details.items():
            whole.add_details(key, details)
    whole.functions = {identity: combined(functions) for identity, functions in parts.items()}
    return whole


def combined(parts: list[FunctionStats]) -> FunctionStats:
    """Return one Function's statistics in several processes. One with nothing to check has no say in the verdict."""
    given = [(part.verdict, part.backward_calls - part.verify_passes) for part in parts if part.verdict]
    weighty = [verdict for verdict, passes in given if passes or verdict.status is not Status.NOT_CHECKED]
    verdicts = weighty or [verdict for verdict, _ in given]
    return replace(
        parts[0],
        calls=sum(part.calls for part in parts),
        backward_calls=sum(part.backward_calls for part in parts),
        inlined=any(part.inlined for part in parts),
        verdict=weakest(verdicts) if verdicts else None,
        verify_passes=sum(part.verify_passes for part in parts),
        details=max((part.details for part in parts if part.details), key=_pictures_in, default=None),
    )
