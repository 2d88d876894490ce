"""The verdict on one Function, as plain data. Every engine and front end shares it, so it needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import Enum
from typing import Any

from autograd_lint.text import joined


class Status(str, Enum):
    """How far a Function has been shown to be right, from worst to best. The values are those of the JSON file."""

    WRONG = "wrong"
    NOT_CHECKED = "not checked"
    PARTLY_CHECKED = "partly checked"
    VERIFIED = "verified"


class Derivative(str, Enum):
    """What became of the check of a Function's derivative, whatever else was found."""

    FAILED = "failed"
    NOT_CHECKED = "not checked"
    PASSED = "passed"


@dataclass(frozen=True)
class Verdict:
    """What the trials showed of all the calls of one Function."""

    status: Status
    detail: str
    # Whether it passed every trial that can apply to it.
    complete: bool = False
    derivative: Derivative = Derivative.NOT_CHECKED
    # The codes of its findings: those that mean a wrong result, and those that only put other code at risk.
    wrong_values: tuple[str, ...] = ()
    hazards: tuple[str, ...] = ()
    # Whether the replays were interrupted or could not run, so that a gate has not seen what it was to see.
    is_cut_short: bool = False
    # Whether it rests on replays under Triton's interpreter, and so on no GPU.
    is_interpreted: bool = False

    def __str__(self) -> str:
        return self._line(self.detail)

    def _line(self, detail: str) -> str:
        separator = " " if self.status is Status.VERIFIED else ": "
        return f"{self.status.value}{separator}{detail}{' [interpreted]' if self.is_interpreted else ''}"

    @property
    def brief(self) -> str:
        """The verdict for a reader who is shown its findings too."""
        return self._line(self.findings_in_short if self.status is Status.WRONG else self.detail)

    @property
    def findings_in_short(self) -> str:
        """The codes of the findings by their kind, and whether the derivative passed."""
        parts = [f"wrong values ({joined(self.wrong_values)})"] if self.wrong_values else []
        if self.hazards:
            parts.append(f"{'a hazard' if len(self.hazards) == 1 else 'hazards'} ({joined(self.hazards)})")
        outcome = "was not checked" if self.derivative is Derivative.NOT_CHECKED else self.derivative.value
        return f"{' and '.join(parts)}; the derivative {outcome}"

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"status": self.status.value, "derivative": self.derivative.value}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Verdict":
        converted: dict[str, Any] = {"status": Status(data["status"]), "derivative": Derivative(data["derivative"])}
        converted |= {name: tuple(data[name]) for name in ("wrong_values", "hazards")}
        return cls(**data | converted)


INTERRUPTED = Verdict(Status.NOT_CHECKED, "the replays were interrupted", is_cut_short=True)


def weakest(verdicts: Sequence[Verdict]) -> Verdict:
    """Return the verdict on a Function whose calls were judged in several parts."""
    least = min(verdicts, key=lambda verdict: (list(Status).index(verdict.status), verdict.complete))
    if least.status is Status.NOT_CHECKED and any(verdict.status is not Status.NOT_CHECKED for verdict in verdicts):
        least = Verdict(Status.PARTLY_CHECKED, f"some of its calls were not checked, since {least.detail}")
    return replace(
        least,
        derivative=min((verdict.derivative for verdict in verdicts), key=list(Derivative).index),
        wrong_values=tuple(dict.fromkeys(code for verdict in verdicts for code in verdict.wrong_values)),
        hazards=tuple(dict.fromkeys(code for verdict in verdicts for code in verdict.hazards)),
        is_cut_short=any(verdict.is_cut_short for verdict in verdicts),
        is_interpreted=any(verdict.is_interpreted for verdict in verdicts),
    )


# Each is told the custom Functions in the graph of a call for which `autograd_lint.verify` has returned True.
verify_listeners: list[Callable[[Sequence[type]], None]] = []
