"""`python -m autograd_lint run`: an unchanged program, in the debug mode."""

import argparse
import atexit
import signal
import sys
import threading
from pathlib import Path

from autograd_lint.cli.arguments import selection
from autograd_lint.cli.run_arguments import parse_run
from autograd_lint.cli.run_program import execute, show_as_python_would, shut_down, status_of
from autograd_lint.evidence.diagnosis import rank, say
from autograd_lint.evidence.paths import shown
from autograd_lint.findings import Finding
from autograd_lint.json_file import JsonFile
from autograd_lint.runtime.jobs.job import Job, Plan
from autograd_lint.runtime.jobs.verdict_file import entry_for, verdict_file
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.tally import Listed, Tally
from autograd_lint.settings import SettingsError
from autograd_lint.text import inert, plural

_FINDING_KEYS = Finding("", "", "error", "", 1, 1, "").as_json().keys()


def main(argv: list[str]) -> int:
    parser, options, arguments = parse_run(argv)
    try:
        run = _Run(options)
    except (SettingsError, OSError) as error:
        parser.error(str(error))
    return run.through(arguments)


class _Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options = options
        chosen = Selection(options.script or ".", selection(options))
        report = JsonFile(_for_this_rank(options.report), "a report", _FINDING_KEYS) if options.report else None
        if report and not report.is_stream:
            report.write([])
        self._verdicts = verdict_file(_for_this_rank(options.verdicts)) if options.verdicts else None
        if report and self._verdicts and report.path == self._verdicts.path and not report.is_stream:
            raise FileExistsError("--report and --verdicts need a file each")
        self._job = Job(Plan(chosen, "prints", options.verify, options.libraries, options.eager, options.steps, report))
        self._failed = False
        # Trials fork, which Python refuses once it is shutting down; and by then the exit status is settled.
        self._ends_by_hand = (options.verify or options.fail) and not sys.flags.inspect

    def through(self, arguments: list[str]) -> int:
        self._begin()
        status = 0
        try:
            try:
                execute(self._options.script, self._options.module, arguments)
            finally:
                self._job.code_is_over()
        except SystemExit as stop:
            if not self._job.is_our_interrupt(stop):
                status = status_of(stop)
                self._job.explanation(stop)()
        except BaseException as error:
            if not self._job.is_our_interrupt(error):
                self._crashed(error)
                raise
        self._shut_down()
        return status or int(self._failed)

    def _begin(self) -> None:
        # The program is over only when its threads and exit handlers are, so the watch ends in the last of those.
        atexit.register(self._finish)
        on_thread = threading.excepthook

        def thread_hook(args: threading.ExceptHookArgs) -> None:
            on_thread(args)
            if args.exc_value is not None:
                self._job.explanation(args.exc_value)()

        threading.excepthook = thread_hook
        # A shell starts a background job with Ctrl-C ignored.
        if self._options.steps and signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        self._job.begin()

    def _crashed(self, error: BaseException) -> None:
        show_explanation = self._job.explanation(error)

        def afterwards() -> None:
            show_explanation()
            self._shut_down()

        show_as_python_would(error, afterwards)

    def _shut_down(self) -> None:
        if self._ends_by_hand:
            atexit.unregister(self._finish)
            shut_down()
            self._finish()

    def _finish(self) -> None:
        if not self._job.is_here:
            return
        stopped = self._job.was_stopped
        tally = self._job.end()
        lines = [
            *self._write_files(tally),
            *map(inert, tally.notes),
            *map(inert, tally.verdicts("--eager")),
            *map(_recap, tally.findings.values()),
        ]
        if stopped:
            lines.append(f"Stopped after {plural(self._options.steps, 'backward pass')}.")
        number = rank()
        prefix = "autograd_lint: " if number is None else f"autograd_lint (rank {number}): "
        say("\n".join(prefix + line for line in [*lines, tally.summary()]))
        self._failed = self._options.fail and bool(tally.findings)

    def _write_files(self, tally: Tally) -> list[str]:
        """It returns a complaint for each that could not be written."""
        findings = [listed.json for listed in tally.findings.values()]
        verdicts = [entry_for(function, "--") for function in tally.functions.values()]
        complaints = []
        for file, entries in ((self._job.plan.report, findings), (self._verdicts, verdicts)):
            try:
                if file:
                    file.write(entries)
            except OSError as error:
                complaints.append(f"a file was not written: {inert(str(error))}")
        return complaints


def _recap(listed: Listed) -> str:
    if not listed.shown:
        return f"an error that was caught, or raised in a worker: {listed.text}"
    found = listed.json
    return inert(f"{shown(found['path'])}:{found['line']}: {found['code']} {found['message']}")


def _for_this_rank(path: Path) -> Path:
    number = rank()
    return path.with_name(f"{path.stem}.rank{number}{path.suffix}") if number else path
