"""Say what was and was not tried of a Function."""

from typing import Literal, NamedTuple

from autograd_lint.text import plural
from autograd_lint.trials.checks import TRIALS
from autograd_lint.trials.outcomes import PLAIN_REPLAY, Outcome
from autograd_lint.trials.recording.kinds import Kind
from autograd_lint.trials.recording.ledger import Ledger

Status = Literal["verified", "partly checked", "wrong", "not checked"]
# Of several calls of one kind, the best outcome of a trial counts.
_BEST_FIRST = ("passed", "inapplicable", "impossible", "unchecked", "lost", "broken", "fault")


class Verdict(NamedTuple):
    status: Status
    detail: str
    # Whether it passed every trial that can apply to it.
    complete: bool = False


def judge(ledger: Ledger) -> Verdict:
    if faults := ledger.faults:
        more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
        return Verdict("wrong", faults[0][1].text + more)
    if not ledger.calls:
        return Verdict("not checked", ledger.obstacle or "no call needed a gradient")
    best = {kind: _best_outcomes(calls) for kind, calls in ledger.outcomes.items()}
    tried = {kind: outcomes for kind, outcomes in best.items() if outcomes[PLAIN_REPLAY].status == "passed"}
    untried = [_why_untried(ledger, kind, best) for kind in ledger.calls if kind not in tried]
    if not tried:
        return Verdict("not checked", ledger.blemish or untried[0])
    passed, gaps = _tally(ledger, tried)
    if untried:
        gaps.append(
            Outcome("unchecked", f"{len(untried)} of {len(ledger.calls)} kinds of call not tried, since {untried[0]}")
        )
    gaps += [Outcome("unchecked", reason) for reason in (ledger.obstacle, ledger.blemish) if reason]
    if ledger.is_differentiated_twice:
        gaps.append(
            Outcome("impossible", "its backward ran with `create_graph`, and no trial takes a second derivative")
        )
    if gaps:
        detail = "; ".join([f"{plural(passed, 'trial')} passed", *(gap.text for gap in gaps)])
        return Verdict("partly checked", detail, all(gap.status == "impossible" for gap in gaps))
    remarks = {outcome.text: None for outcomes in tried.values() for outcome in outcomes.values() if outcome.text}
    counts = f"({plural(len(tried), 'kind')} of call, {plural(passed, 'trial')})"
    return Verdict("verified", ", ".join([counts, *remarks]), complete=True)


def _best_outcomes(calls: list[dict[str, Outcome]]) -> dict[str, Outcome]:
    # What passes beside a replay that is not the real call's says nothing of that call.
    faithful = [one for one in calls if one[PLAIN_REPLAY].status == "passed"] or calls[:1]
    best: dict[str, Outcome] = {}
    for one in faithful:
        for trial, outcome in one.items():
            best[trial] = min(best.get(trial, outcome), outcome, key=lambda one: _BEST_FIRST.index(one.status))
    return best


def _why_untried(ledger: Ledger, kind: Kind, best: dict[Kind, dict[str, Outcome]]) -> str:
    if kind in best:
        return best[kind][PLAIN_REPLAY].text
    return ledger.unrecorded.get(kind, ledger.why_untried)


def _tally(ledger: Ledger, tried: dict[Kind, dict[str, Outcome]]) -> tuple[int, list[Outcome]]:
    """How many trials passed wherever they apply, and what kept each of the others from it."""
    passed, gaps = 0, []
    for trial in TRIALS:
        missing = f"{trial.code} is switched off" if trial.code in ledger.unwanted else "the replays were cut short"
        outcomes = [one.get(trial.name, Outcome("unchecked", missing)) for one in tried.values()]
        applied = [outcome for outcome in outcomes if outcome.status != "inapplicable"]
        if failed := [outcome for outcome in applied if outcome.status != "passed"]:
            worst = max(failed, key=lambda outcome: _BEST_FIRST.index(outcome.status))
            where = f" for {plural(len(failed), 'kind')} of call" if len(failed) < len(applied) else ""
            what = "derivative" if trial.name == "derivative" else f"trial of {trial.name}"
            gaps.append(worst._replace(text=f"no {what}{where}, since {worst.text}"))
        elif applied:
            passed += 1
    return passed, gaps
