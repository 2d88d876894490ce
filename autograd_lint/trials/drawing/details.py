"""Gathering what the HTML report shows of a Function whose trials are over."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from autograd_lint.pictures import TrialDetails, TrialRow
from autograd_lint.trials.checks import TRIALS
from autograd_lint.trials.drawing.heat_maps import ObservedBaseline, heat_maps_of
from autograd_lint.trials.drawing.slope_plot import slope_plot_of
from autograd_lint.trials.errors import Inconclusive, Raised
from autograd_lint.trials.faults import Fault
from autograd_lint.trials.outcomes import BASELINE, Ending, Outcome
from autograd_lint.trials.serialization.records import loaded_case
from autograd_lint.trials.worker import client, watchdog
from autograd_lint.trials.worker.supervision import RecordFile
from autograd_lint.trials.worker.tasks import replayer_of

_MOST_CALLS, _MOST_HEAT_MAPS = 5, 4
_BASE_SECONDS, _TIMES_THE_REAL_CALL = 8, 100


def details_of(
    runs: Sequence[tuple[RecordFile, dict[str, Outcome]]], faults: Sequence[tuple[Fault, RecordFile]]
) -> TrialDetails:
    """Return how the trials of some calls ended, the pictures of their faults, and the slope if it is elementwise."""
    calls = list(dict.fromkeys(record.description for record, _ in runs))[:_MOST_CALLS]
    details = TrialDetails(calls=calls, trials=_rows([outcomes for _, outcomes in runs]), heat_maps=[], plot=None)
    plotted = next((record for record, outcomes in runs if outcomes[BASELINE].ending is Ending.PASSED), None)
    records = {record.path: record for record in (plotted, *(record for _, record in faults)) if record}
    for path, record in records.items():
        own = [fault for fault, shown_by in faults[:_MOST_HEAT_MAPS] if shown_by.path == path]
        # The findings stand without their pictures.
        with suppress(client.WorkerLost, client.WorkerUnavailable):
            for key, picture in client.run(record.environment, draw, path, record.seconds, own, record is plotted):
                if key == "plot":
                    details["plot"] = picture
                else:
                    details["heat_maps"].append(picture)
    return details


def draw(send: client.Send, path: Path, seconds: float, faults: Sequence[Fault], plots: bool) -> None:
    """Send the pictures of one record, each with its key in TrialDetails. It runs in the worker."""

    def allow(cost: int) -> None:
        watchdog.allow(_BASE_SECONDS + _TIMES_THE_REAL_CALL * seconds)

    def send_if_any(key: str, picture: Any) -> None:
        if picture is not None:
            send((key, picture))

    with (
        suppress(Raised, Inconclusive),
        path.open("rb") as file,
        loaded_case(file) as case,
        replayer_of(case, allow) as replayer,
    ):
        baseline = ObservedBaseline(replayer)
        for fault in faults:
            with suppress(Raised, Inconclusive):
                send_if_any("heat_maps", heat_maps_of(baseline, fault))
        if plots and baseline.grad_outputs:
            send_if_any("plot", slope_plot_of(baseline.smaller or baseline))


def _rows(runs: Sequence[dict[str, Outcome]]) -> list[TrialRow]:
    by_trial = defaultdict(list)
    for outcomes in runs:
        for name, outcome in outcomes.items():
            if outcome.ending is not Ending.INAPPLICABLE:
                by_trial[name].append(outcome)
    rows = []
    for trial in TRIALS:
        if applied := by_trial.get(trial.name):
            worst = max(applied, key=lambda outcome: outcome.ending.value)
            result = {Ending.PASSED: "passed", Ending.FAULT: "failed"}.get(worst.ending, "no result")
            reason = "" if worst.fault else worst.text
            rows.append(TrialRow(name=trial.name, code=trial.code, result=result, calls=len(applied), reason=reason))
    return rows
