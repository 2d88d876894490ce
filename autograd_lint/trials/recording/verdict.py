"""From the outcomes of a Function's trials to its verdict. "Verified" covers every distinct call that it had."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from autograd_lint.text import joined, plural
from autograd_lint.trials.checks import TRIALS, Trial
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import BASELINE, Ending, Outcome
from autograd_lint.trials.recording.sampling import MOST_COUNTED
from autograd_lint.trials.recording.schedule import FunctionTrials
from autograd_lint.trials.recording.signatures import CallSignature
from autograd_lint.verdicts import INTERRUPTED, Derivative, Status, Verdict

_BUDGET_SPENT = "its budget of replays was spent; the setting `replay-budget` raises it"
_MOST_DOUBTS_SHOWN = 2
# The outcome of a trial that never had its turn: without an interruption, and with one.
_UNRUN = (Outcome(Ending.UNCHECKED, _BUDGET_SPENT), Outcome(Ending.UNCHECKED, INTERRUPTED.detail))
_Outcomes = dict[CallSignature, dict[str, Outcome]]


def judge(trials: FunctionTrials, is_silenced: Callable[[Fault], bool]) -> Verdict:
    """Return the verdict. A fault that the user has silenced is deliberate, and counts as a trial that cannot apply."""
    history = trials.history
    best = {signature: _best_outcomes([one for _, one in runs]) for signature, runs in trials.runs.items()}
    tried = {signature: one for signature, one in best.items() if one[BASELINE].ending is Ending.PASSED}
    faults = [fault for fault, _ in trials.faults if not is_silenced(fault)]
    silenced = {fault.code for fault, _ in trials.faults if is_silenced(fault)}
    is_cut_short = trials.is_interrupted or any(
        one[BASELINE].ending is Ending.LOST or any(outcome.ending is Ending.BROKEN for outcome in one.values())
        for one in best.values()
    )
    common = Verdict(Status.NOT_CHECKED, "", derivative=_derivative(tried, faults), is_cut_short=is_cut_short)
    common = replace(
        common,
        is_interpreted=_is_interpreted(trials, best),
        checked_lines=tuple(sorted(trials.backward & trials.checked)),
        unchecked_lines=tuple(sorted(trials.backward - trials.checked)),
    )
    if faults:
        return _wrong(common, faults)
    if not history.calls:
        return replace(common, detail=history.obstacle or "no call needed a gradient")
    untried = [_why_untried(trials, signature, best) for signature in history.distinct if signature not in tried]
    # The same reason in every run, and that of a replay before that of a budget.
    untried.sort(key=lambda reason: (reason in (_BUDGET_SPENT, history.why_unrecorded), reason))
    if not tried:
        return replace(common, detail=history.anomaly or untried[0])
    passed, gaps = _tally(trials, tried, silenced, lists_unrun=not untried)
    if untried:
        total = f"{'over ' if len(history.distinct) >= MOST_COUNTED else ''}{len(history.distinct):,}"
        text = f"{len(tried)} of {total} distinct calls were tried, since {untried[0]}"
        gaps.append(Outcome(Ending.UNCHECKED, text))
    unread = "its process ended before all results were checked for NaN" if history.has_unread_results else None
    gaps += [Outcome(Ending.UNCHECKED, reason) for reason in (history.obstacle, history.anomaly, unread) if reason]
    if history.is_differentiated_twice:
        gaps.append(
            Outcome(Ending.IMPOSSIBLE, "its backward ran with `create_graph`, and no trial takes a second derivative")
        )
    gaps += _gaps_of_searches(trials, common)
    if gaps:
        detail = "; ".join([f"{plural(passed, 'trial')} passed", *(gap.text for gap in gaps)])
        complete = all(gap.ending is Ending.IMPOSSIBLE for gap in gaps)
        return replace(common, status=Status.PARTLY_CHECKED, detail=detail, complete=complete)
    return replace(common, status=Status.VERIFIED, detail=_counts(trials, tried, passed), complete=True)


def _gaps_of_searches(trials: FunctionTrials, verdict: Verdict) -> list[Outcome]:
    """What a search leaves open rules out "verified". The program's own calls have been checked, so no gate fails."""
    results = [search.result for _, search in trials.searches]
    texts = list(dict.fromkeys(text for result in results for text in (*result.doubts, *result.gaps)))
    if len(texts) > _MOST_DOUBTS_SHOWN:
        texts[_MOST_DOUBTS_SHOWN:] = [f"the search has {plural(len(texts) - _MOST_DOUBTS_SHOWN, 'more doubt')}"]
    if any(result.is_unfinished for result in results):
        texts.append("the search ended early; the setting `replay-budget` gives it more calls")
    elif results and not texts and verdict.checked_lines and verdict.unchecked_lines:
        texts.append("the search found no call for some branches")
    gaps = [Outcome(Ending.IMPOSSIBLE, text) for text in texts]
    return [*gaps, Outcome(Ending.UNCHECKED, INTERRUPTED.detail)] if results and trials.is_interrupted else gaps


def _is_interpreted(trials: FunctionTrials, best: _Outcomes) -> bool:
    """Under plain TRITON_INTERPRET=1, a Function is interpreted only if it launches a kernel."""
    outcomes = [one[trial.name] for one in best.values() for trial in TRIALS if trial.interprets and trial.name in one]
    has_kernels = any(outcome.ending is not Ending.INAPPLICABLE for outcome in outcomes)
    return has_kernels or any(record.file.environment.is_interpreted for record in trials.history.records)


def _wrong(common: Verdict, faults: Sequence[Fault]) -> Verdict:
    hazards = {trial.code for trial in TRIALS if trial.is_hazard}
    values = [fault for fault in faults if not (fault.is_hazard or (fault.code in hazards and not fault.trial))]
    verdict = replace(
        common,
        status=Status.WRONG,
        wrong_values=tuple(dict.fromkeys(fault.code for fault in values)),
        hazards=tuple(dict.fromkeys(fault.code for fault in faults if fault not in values)),
    )
    more = f" (and {len(faults) - 1} more)" if len(faults) > 1 else ""
    is_plain = verdict.derivative is Derivative.FAILED and not verdict.hazards
    note = "" if is_plain else f" [{verdict.findings_in_short}]"
    return replace(verdict, detail=f"{(values or faults)[0].text}{more}{note}")


def _derivative(tried: _Outcomes, faults: Sequence[Fault]) -> Derivative:
    judges = [trial for trial in TRIALS if trial.checks_derivative]
    if any(fault.trial == trial.name or fault.code in trial.explained_by for fault in faults for trial in judges):
        return Derivative.FAILED
    endings = [[one[trial.name].ending for trial in judges if trial.name in one] for one in tried.values()]
    return Derivative.PASSED if endings and all(Ending.PASSED in one for one in endings) else Derivative.NOT_CHECKED


def _counts(trials: FunctionTrials, tried: _Outcomes, passed: int) -> str:
    counts = f"{plural(len(tried), 'distinct call')}, {plural(passed, 'trial')}"
    if trials.searches:
        counts += f", {plural(sum(search.result.calls for _, search in trials.searches), 'derived call')}"
    if brief := sum(len(one) <= len(TRIALS) for one in tried.values()):
        counts += f"; {brief} of the calls had only the trials that depend on sizes and values"
    replayed = len({call.file.path for runs in trials.runs.values() for call, _ in runs})
    if replayed < trials.history.calls:
        counts += f"; on the values of {replayed} of its {trials.history.calls:,} calls"
    return f"({counts})"


def _best_outcomes(runs: list[dict[str, Outcome]]) -> dict[str, Outcome]:
    """Of several records of one call, the best outcome of a trial counts: a later one may have more telling values."""
    # What passes beside a replay that is not the real call's says nothing of that call.
    faithful = [one for one in runs if one[BASELINE].ending is Ending.PASSED] or runs[:1]
    best: dict[str, Outcome] = {}
    for one in faithful:
        for trial, outcome in one.items():
            both = best.get(trial, outcome), outcome
            # A gradient that differs on purpose at some values is not the derivative, although it is at others.
            deliberate = [each for each in both if each.ending is Ending.IMPOSSIBLE]
            best[trial] = min(deliberate or both, key=_rank)
    return best


def _rank(outcome: Outcome) -> int:
    return int(outcome.ending.value)


def _why_untried(trials: FunctionTrials, signature: CallSignature, best: _Outcomes) -> str:
    if signature in best:
        return best[signature][BASELINE].text
    if any(call.signature == signature for call in trials.history.records):
        return INTERRUPTED.detail if trials.is_interrupted else _BUDGET_SPENT
    return trials.history.why_unrecorded or "a call did not return"


def _tally(
    trials: FunctionTrials, tried: _Outcomes, silenced: set[str], *, lists_unrun: bool
) -> tuple[int, list[Outcome]]:
    """Return how many trials passed wherever they apply, and what kept each of the others from that.

    Without `lists_unrun`, a trial that never had its turn is left out, since the share of the calls says as much.
    """
    passed, gaps = 0, []
    # By reason, the subjects of the trials that it kept from a result.
    subjects: dict[tuple[Ending, str], list[str]] = {}
    for trial in TRIALS:
        if causes := sorted(silenced.intersection((trial.code, *trial.explained_by))):
            gaps.append(Outcome(Ending.IMPOSSIBLE, f"its finding {causes[0]} is silenced"))
            continue
        applied = [one for one in _outcomes_of(trial, trials, tried) if one.ending is not Ending.INAPPLICABLE]
        if failed := [outcome for outcome in applied if outcome.ending is not Ending.PASSED]:
            worst = max(failed, key=_rank)
            if not lists_unrun and all(outcome in _UNRUN for outcome in failed):
                continue
            where = f" in {len(failed)} of {len(applied)} distinct calls" if len(failed) < len(applied) else ""
            subjects.setdefault((worst.ending, f"{where}, since {worst.text}"), []).append(trial.subject)
        elif applied:
            passed += 1
    for (ending, reason), names in subjects.items():
        shown = names if len(names) <= 3 else [*names[:2], plural(len(names) - 2, "other trial")]
        gaps.append(Outcome(ending, f"no result for {joined(shown)}{reason}"))
    return passed, list(dict.fromkeys(gaps))


def _outcomes_of(trial: Trial, trials: FunctionTrials, tried: _Outcomes) -> list[Outcome]:
    """A cheap trial must have run on every call, and any other on at least one call of each kind."""
    if trial.code in trials.history.unwanted:
        return [Outcome(Ending.UNCHECKED, f"{trial.code} is switched off")]
    absent = _UNRUN[trials.is_interrupted]
    kinds = {signature.kind for signature, one in tried.items() if trial.name in one and not trial.is_cheap}
    return [
        one.get(trial.name, absent)
        for signature, one in tried.items()
        if trial.name in one or signature.kind not in kinds
    ]
