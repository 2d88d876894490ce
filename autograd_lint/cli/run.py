"""`autograd-lint run`: an unchanged program, in the debug mode.

A plain run watches the program in this process. With an option that must outlast the program, whichever way that
ends, this process is its supervisor, and runs the trials once it is gone.
"""

import argparse
import atexit
import os
import pickle
import sys
import threading
from pathlib import Path

from autograd_lint.cli.arguments import selection
from autograd_lint.cli.run_arguments import parse_run
from autograd_lint.cli.run_program import CommandLine, run_watched
from autograd_lint.cli.run_summary import RunSummary
from autograd_lint.evidence.diagnosis import rank
from autograd_lint.findings import Finding
from autograd_lint.html_report.page import HtmlFile
from autograd_lint.json_file import JsonFile
from autograd_lint.output_file import is_stream
from autograd_lint.processes import python_command
from autograd_lint.runtime.jobs import replays, steps
from autograd_lint.runtime.jobs.baseline import RunBaseline
from autograd_lint.runtime.jobs.job import Job, Plan
from autograd_lint.runtime.jobs.supervisor import Signalled, Supervisor, exit_like
from autograd_lint.runtime.jobs.verdict_file import verdict_file
from autograd_lint.runtime.run_data import merged
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.watch import Voice
from autograd_lint.settings import SettingsError
from autograd_lint.verdicts import INTERRUPTED

_FINDING_KEYS = Finding("", "", "error", "", 1, 1, "").as_json().keys()
_NO_FUNCTION = "no Function ran. A process that `subprocess` starts is not followed: start it with `run` too"


def main(argv: list[str]) -> int:
    parser, options, arguments = parse_run(argv)
    try:
        _require_a_file_each(options)
        plan, verdicts = _plan(options)
        page = _page(options.html)
    except (SettingsError, OSError) as error:
        parser.error(str(error))
    command = CommandLine.of(options.script, options.module, arguments)
    summary = RunSummary(plan, command, verdicts, page)
    if plan.verify or plan.steps or options.fail or options.write_baseline or plan.writes_tests:
        return _supervise(plan, command, summary, fails=options.fail, tests=options.write_tests)
    job = Job(plan)

    # The program is over only when its threads and exit handlers are, so the watch ends in the last of those.
    @atexit.register
    def finish() -> None:
        if job.is_here:
            data = job.end()
            job.close()
            summary.finish(data)

    return run_watched(job, command)


def _plan(options: argparse.Namespace) -> tuple[Plan, JsonFile | None]:
    chosen = Selection(options.script or ".", selection(options))
    report = (
        JsonFile(_for_this_rank(options.report), "a report", _FINDING_KEYS, ["reproduce"]) if options.report else None
    )
    if report and not report.is_stream:
        report.write([])
    verdicts = verdict_file(_for_this_rank(options.verdicts)) if options.verdicts else None
    switches = {
        name: getattr(options, name) for name in ("verify", "explore", "libraries", "eager", "interpret", "steps")
    }
    # Every rank of a job has the same Functions.
    writes_tests = options.write_tests is not None and not rank()
    baseline = RunBaseline.of(chosen, Path(options.write_baseline) if options.write_baseline else None)
    return Plan(
        chosen,
        Voice.PRINTS,
        report=report,
        baseline=baseline,
        writes_tests=writes_tests,
        draws=bool(options.html),
        **switches,
    ), verdicts


def _page(path: Path | None) -> HtmlFile | None:
    page = HtmlFile(_for_this_rank(path)) if path else None
    if page:
        page.check()
    return page


def _require_a_file_each(options: argparse.Namespace) -> None:
    flags: dict[str, str] = {}
    for name in ("report", "verdicts", "html", "write_baseline", "write_tests"):
        if (path := getattr(options, name)) and not is_stream(Path(path)):
            flag = f"--{name.replace('_', '-')}"
            if (other := flags.setdefault(os.path.realpath(path), flag)) != flag:
                raise FileExistsError(f"{other} and {flag} need a file each")


def _supervise(plan: Plan, command: CommandLine, summary: RunSummary, *, fails: bool, tests: Path | None) -> int:
    supervisor = Supervisor(plan.results)
    # torch is imported while the program runs, so that the trials need not wait for it.
    importing = threading.Thread(target=replays.import_trials)

    def meanwhile(pid: int) -> None:
        if plan.steps and steps.has_stopped(plan.results):
            steps.end_program(pid, plan.results)
        elif importing.ident is None and (plan.writes_tests or (plan.verify and replays.has_records(plan))):
            importing.start()

    try:
        (order := plan.results.path / "program.pickle").write_bytes(pickle.dumps((plan, command)))
        flags = ["-u"] * getattr(sys.__stdout__, "write_through", False) + ["-i"] * bool(sys.flags.inspect)
        status = supervisor.run([*python_command("autograd_lint.cli.run_program", flags), str(order)], meanwhile)
        was_stopped = steps.has_stopped(plan.results)
        if importing.ident is not None:
            importing.join()
        data, interruption = merged(plan.results.posted().values()), None
        if plan.verify:
            for function in data.functions.values():
                function.verdict = INTERRUPTED
            try:
                supervisor.raise_on_signals()
                interruption = replays.judge_run(plan, data, lambda identity: summary.show_verdict(data, identity))
            except Signalled as signalled:
                interruption = signalled
        if tests and plan.writes_tests and interruption is None:
            try:
                supervisor.raise_on_signals()
                summary.write_tests(tests.absolute(), data)
            except Signalled as signalled:
                interruption = signalled
        supervisor.restore_signals()
        if saw_nothing := fails and plan.verify and data.has_verified_nothing:
            data.unwatched.append("--fail does not pass, since no Function could be checked")
        if not data.functions and (plan.verify or (plan.steps and not was_stopped)) and not plan.writes_tests:
            data.unwatched.append(_NO_FUNCTION)
        summary.finish(data, was_stopped=was_stopped, is_complete=not (status or interruption))
    finally:
        supervisor.close()
    if status and not was_stopped:
        return exit_like(status)
    if isinstance(interruption, Signalled):
        return exit_like(-interruption.number)
    if summary.complaints:
        return 2
    return int(fails and bool(data.new_findings or data.cut_short or saw_nothing))


def _for_this_rank(path: Path) -> Path:
    number = rank()
    return path.with_name(f"{path.stem}.rank{number}{path.suffix}") if number else path
