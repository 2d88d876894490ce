"""The verdict on one Function, as plain data. Every engine and front end shares it, so it needs no torch."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from enum import Enum
from itertools import groupby
from os.path import basename
from typing import Any

from autograd_lint.text import joined

# The path of a file, and a line in it.
Line = tuple[str, int]
_RANGES_SHOWN = 4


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
    # The statements of backward, its helpers and its interpreted kernels, each by its first line: those that have run
    # in a call whose derivative passed, and the others.
    checked_lines: tuple[Line, ...] = ()
    unchecked_lines: tuple[Line, ...] = ()

    def __str__(self) -> str:
        return self._line(self.detail)

    def _line(self, detail: str) -> str:
        separator = " " if self.status is Status.VERIFIED else ": "
        is_news = self.status is Status.VERIFIED or (self.unchecked_lines and self.status is not Status.WRONG)
        if self.checked_lines and is_news:
            detail += f"; {self.coverage}"
        return f"{self.status.value}{separator}{detail}{' [interpreted]' if self.is_interpreted else ''}"

    @property
    def coverage(self) -> str:
        """The share of backward's lines that were checked, and the branches that were not."""
        lines, unchecked = sorted((*self.checked_lines, *self.unchecked_lines)), set(self.unchecked_lines)
        share = f"{100 * len(self.checked_lines) // max(len(lines), 1)}% of backward's lines checked"
        runs = [
            list(run) for (_, is_missed), run in groupby(lines, lambda one: (one[0], one in unchecked)) if is_missed
        ]
        names = [f"{basename(run[0][0])}:{run[0][1]}{f'-{run[-1][1]}' if len(run) > 1 else ''}" for run in runs]
        if len(names) > _RANGES_SHOWN:
            names[_RANGES_SHOWN - 1 :] = [f"{len(names) - _RANGES_SHOWN + 1} more branches"]
        return f"{share}, not {joined(names)}" if names else share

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
        converted |= {name: tuple(map(tuple, data.get(name, ()))) for name in ("checked_lines", "unchecked_lines")}
        return cls(**data | converted)


INTERRUPTED = Verdict(Status.NOT_CHECKED, "the replays were interrupted", is_cut_short=True)


def weakest(verdicts: Sequence[Verdict]) -> Verdict:
    """Return the verdict on a Function whose calls were judged in several parts."""
    least = min(verdicts, key=lambda verdict: (list(Status).index(verdict.status), verdict.complete))
    if least.status is Status.NOT_CHECKED and any(verdict.status is not Status.NOT_CHECKED for verdict in verdicts):
        least = Verdict(Status.PARTLY_CHECKED, f"some of its calls were not checked, since {least.detail}")
    checked = {line for verdict in verdicts for line in verdict.checked_lines}
    return replace(
        least,
        checked_lines=tuple(sorted(checked)),
        unchecked_lines=tuple(sorted({line for verdict in verdicts for line in verdict.unchecked_lines} - checked)),
        derivative=min((verdict.derivative for verdict in verdicts), key=list(Derivative).index),
        wrong_values=tuple(dict.fromkeys(code for verdict in verdicts for code in verdict.wrong_values)),
        hazards=tuple(dict.fromkeys(code for verdict in verdicts for code in verdict.hazards)),
        is_cut_short=any(verdict.is_cut_short for verdict in verdicts),
        is_interpreted=any(verdict.is_interpreted for verdict in verdicts),
    )


# Each is told the custom Functions in the graph of a call for which `autograd_lint.verify` has returned True.
verify_listeners: list[Callable[[Sequence[type]], None]] = []
