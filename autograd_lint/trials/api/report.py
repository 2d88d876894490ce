"""What the trials of one given call came to, and its text."""

import linecache
from collections.abc import Mapping
from typing import NamedTuple

from autograd_lint.evidence.paths import shown
from autograd_lint.text import inert
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import PLAIN_REPLAY, Outcome


class Report(NamedTuple):
    faults: list[Fault]
    # Why a trial that applies has no result.
    gaps: list[str]
    # False if the function turned the call down, or it has nothing to differentiate.
    was_replayed: bool = False
    # How a replay crashed or hung.
    loss: str | None = None

    @classmethod
    def of(cls, outcomes: Mapping[str, Outcome]) -> "Report":
        faults = [outcome.fault for outcome in outcomes.values() if outcome.fault]
        gaps = []
        for trial, outcome in outcomes.items():
            if outcome.status not in ("passed", "inapplicable", "fault"):
                what = "derivative" if trial == "derivative" else f"trial of {trial}"
                gaps.append(outcome.text if trial == PLAIN_REPLAY else f"no {what}, since {outcome.text}")
            if trial == "derivative" and outcome.status == "impossible":
                gaps[-1] += ": give verify() a reference"
            # Under --verify, the real loss tells whether such an output matters. Here nothing does.
            if outcome.status == "passed" and outcome.text:
                gaps.append(f"its derivative is right {outcome.text}: mark that with `ctx.mark_non_differentiable`")
        losses = [outcome.text for outcome in outcomes.values() if outcome.status == "lost"]
        return cls(faults, gaps, outcomes[PLAIN_REPLAY].status == "passed", next(iter(losses), None))


def fault_text(fault: Fault) -> str:
    lines = [f"{fault.code} {fault.text}"]
    if fault.call:
        lines.append(f"  in the call with {fault.call}")
    for spot in fault.spots:
        lines.append(
            f"  {shown(spot.path)}:{spot.line}  {linecache.getline(spot.path, spot.line).strip()}  <- {spot.note}"
        )
    lines.append(f"  help: {fault.help}")
    return "\n".join(map(inert, lines))
