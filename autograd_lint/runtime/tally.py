"""What a watch saw, as plain data that can leave its process and be added to another's."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from autograd_lint.evidence.paths import shown
from autograd_lint.text import plural

# How much of what a Function does can be reported.
Standing = Literal["checked", "library", "silenced"]
_INLINED = "torch.compile inlined it"


@dataclass
class Listed:
    """A finding."""

    json: dict[str, Any]
    text: str
    raised: bool
    # Whether the user has seen its text.
    shown: bool = False
    # The tests that drew it.
    tests: list[str] = field(default_factory=list)


@dataclass
class Judgement:
    """What the trials made of a Function."""

    status: str
    detail: str
    # Whether it passed every trial that can apply.
    complete: bool = False
    is_silenced: bool = False

    def __str__(self) -> str:
        status = f"{self.status} (silenced)" if self.is_silenced else self.status
        return f"{status} {self.detail}" if self.status == "verified" else f"{status}: {self.detail}"


@dataclass
class Activity:
    """A Function, and what it did."""

    name: str
    # Where its backward begins.
    path: str
    line: int
    standing: Standing = "checked"
    calls: int = 0
    backward_calls: int = 0
    inlined: bool = False
    judgement: Judgement | None = None

    @property
    def is_unseen(self) -> bool:
        return self.inlined and not self.calls

    def verdict(self, eager_flag: str) -> Judgement | None:
        """The judgement, as far as it holds for a Function that was also compiled."""
        judgement = self.judgement
        if not self.inlined or (judgement and judgement.status == "wrong"):
            return judgement
        if self.is_unseen or (judgement and judgement.status == "not checked"):
            return Judgement("not checked", f"{_INLINED}; {eager_flag} checks it")
        return Judgement("partly checked", f"{_INLINED} in some calls; {eager_flag} checks those")


@dataclass
class Tally:
    # By place, and by the Function's identity.
    findings: dict[str, Listed] = field(default_factory=dict)
    functions: dict[str, Activity] = field(default_factory=dict)
    faults: list[str] = field(default_factory=list)
    unexplained: list[str] = field(default_factory=list)
    unwatched: list[str] = field(default_factory=list)
    # False where a process was cut off, so that its last calls are missing.
    finished: bool = True

    @property
    def notes(self) -> list[str]:
        return [*self.unexplained, *self.unwatched]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Tally":
        functions = {}
        for identity, values in data["functions"].items():
            judgement = values["judgement"] and Judgement(**values["judgement"])
            functions[identity] = Activity(**{**values, "judgement": judgement})
        findings = {place: Listed(**values) for place, values in data["findings"].items()}
        return cls(findings, functions, data["faults"], data["unexplained"], data["unwatched"], data["finished"])

    def verdicts(self, eager_flag: str) -> list[str]:
        names = [function.name for function in self.functions.values()]
        lines = []
        for function in self.functions.values():
            if verdict := function.verdict(eager_flag):
                place = f" ({shown(function.path)}:{function.line})" if names.count(function.name) > 1 else ""
                lines.append(f"{function.name}{place}: {verdict}")
        return lines

    def summary(self) -> str:
        functions = self.functions.values()
        standings = ["compiled" if function.is_unseen else function.standing for function in functions]
        reasons = {
            "silenced": "excluded or silenced, so not checked",
            "compiled": "inlined by torch.compile, so not checked",
            "library": "in installed libraries, so checked only for errors",
        }
        watched = plural(len(functions), "Function")
        if caveats := [f"{standings.count(kind)} {reason}" for kind, reason in reasons.items() if kind in standings]:
            watched += f" ({'; '.join(caveats)})"
        calls = plural(sum(function.calls for function in functions), "call")
        if not self.finished:
            calls = f"at least {calls}"
        severities = [listed.json["severity"] for listed in self.findings.values()]
        counts = {kind: severities.count(kind) for kind in ("error", "warning")}
        counts |= {"unexplained exception": len(self.unexplained), "internal fault": len(self.faults)}
        result = ", ".join(plural(number, noun) for noun, number in counts.items() if number) or "no findings"
        return f"Watched {watched} in {calls}: {result}."


def merged(tallies: Iterable[Tally]) -> Tally:
    whole = Tally()
    parts: dict[str, list[Activity]] = {}
    for tally in tallies:
        for place, listed in tally.findings.items():
            known = whole.findings.setdefault(place, replace(listed, tests=[]))
            known.tests = list(dict.fromkeys([*known.tests, *listed.tests]))
            known.shown |= listed.shown
            known.raised &= listed.raised
        for identity, function in tally.functions.items():
            parts.setdefault(identity, []).append(function)
        whole.faults = list(dict.fromkeys([*whole.faults, *tally.faults]))
        whole.unexplained = list(dict.fromkeys([*whole.unexplained, *tally.unexplained]))
        whole.unwatched = list(dict.fromkeys([*whole.unwatched, *tally.unwatched]))
        whole.finished &= tally.finished
    whole.functions = {identity: combined(functions) for identity, functions in parts.items()}
    return whole


def combined(parts: list[Activity]) -> Activity:
    """One Function in several processes. One with nothing to check, such as a loader's worker, has no say."""
    given = [(part.judgement, part.backward_calls) for part in parts if part.judgement]
    weighty = [judgement for judgement, passes in given if passes or judgement.status != "not checked"]
    judgements = weighty or [judgement for judgement, _ in given]
    return replace(
        parts[0],
        calls=sum(part.calls for part in parts),
        backward_calls=sum(part.backward_calls for part in parts),
        inlined=any(part.inlined for part in parts),
        judgement=weakest(judgements) if judgements else None,
    )


def weakest(judgements: list[Judgement]) -> Judgement:
    order = ["wrong", "not checked", "partly checked", "verified"]
    least = min(judgements, key=lambda judgement: (order.index(judgement.status), judgement.complete))
    if least.status == "not checked" and any(judgement.status != "not checked" for judgement in judgements):
        return Judgement("partly checked", f"some of its calls were not: {least.detail}")
    return least
