"""The trials of a whole program, which run once its code is over, in whichever process reports on it."""

import warnings
from collections.abc import Callable
from contextlib import nullcontext

from autograd_lint.evidence import paths
from autograd_lint.runtime.jobs.job import Plan
from autograd_lint.runtime.run_data import RunData
from autograd_lint.runtime.watch import UNJUDGED
from autograd_lint.verdicts import INTERRUPTED, Verdict


def has_records(plan: Plan) -> bool:
    """Return whether any process has seen a Function to verify, without importing torch."""
    return any(plan.results.path.glob("*.history"))


def import_trials() -> None:
    """Import torch and the trials. The program has shown whatever torch has to say on import."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import autograd_lint.runtime.verify.judging  # noqa: F401


def judge_run(plan: Plan, data: RunData, on_verdict: Callable[[str], None]) -> KeyboardInterrupt | None:
    """Add the verdicts and findings of the trials to a run's data, and return what interrupted them, if anything.

    `on_verdict` is told each Function's identity as soon as its verdict is in the data.
    """
    interruption = _judge_records(plan, data, on_verdict) if has_records(plan) else None
    for function in data.functions.values():
        if function.verdict in (None, INTERRUPTED) and interruption is None:
            function.verdict = UNJUDGED
    return interruption


def _judge_records(plan: Plan, data: RunData, on_verdict: Callable[[str], None]) -> KeyboardInterrupt | None:
    import_trials()
    from autograd_lint.runtime.reporter import Reporter
    from autograd_lint.runtime.verify.judging import RunJudge
    from autograd_lint.trials.recording.store import RecordStore
    from autograd_lint.trials.worker import client

    def note(identity: str, verdict: Verdict) -> None:
        if identity in data.functions:
            data.functions[identity].verdict = verdict
            on_verdict(identity)

    watch = plan.new_watch()
    watch.listed, watch.faults = data.findings, data.faults
    watch.on_verdict, watch.on_finding = note, plan.add_to_report
    paths.work_in(plan.selection.start, plan.selection.working_directory)
    reporter = Reporter(plan.selection)
    reporter.watches = (watch,)
    judge = RunJudge(reporter, watch)
    # The test writer goes on with the same worker, and ends it.
    with nullcontext() if plan.writes_tests else client.fresh_worker():
        judge.judge(RecordStore(plan.results.path).histories())
        for identity, function in data.functions.items() if plan.draws else ():
            function.details = judge.details(identity)
    return judge.interruption
