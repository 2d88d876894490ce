"""What `run` says and writes when the program is over."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from autograd_lint.cli.run_program import CommandLine
from autograd_lint.evidence.diagnosis import rank, say
from autograd_lint.evidence.paths import shown
from autograd_lint.html_report.page import HtmlFile
from autograd_lint.json_file import JsonFile
from autograd_lint.runtime.jobs.job import Plan
from autograd_lint.runtime.jobs.replays import import_trials
from autograd_lint.runtime.jobs.verdict_file import entry_for
from autograd_lint.runtime.run_data import RecordedFinding, RunData
from autograd_lint.settings import SettingsError
from autograd_lint.text import inert, plural


class RunSummary:
    """Prints each verdict once, as soon as it is known, and at last the files and the closing lines."""

    def __init__(self, plan: Plan, command: CommandLine, verdicts: JsonFile | None, page: HtmlFile | None) -> None:
        self._plan, self._command, self._verdicts, self._page = plan, command, verdicts, page
        self._shown: set[str] = set()
        # Why each file that was asked for was not written.
        self.complaints: list[str] = []
        self._next_step = ""

    def show_verdict(self, data: RunData, identity: str) -> None:
        if data.functions[identity].is_left_to_its_library:
            return
        self._shown.add(identity)
        _say([inert(data.verdict_lines("--eager", brief=True)[identity])])

    def write_tests(self, path: Path, data: RunData) -> None:
        import_trials()
        from autograd_lint.testwriter.writing import NothingToTest, write_tests

        with self._writing("the tests", NothingToTest):
            self._next_step = write_tests(path, self._plan.results.path, made_calls=bool(data.functions))

    def finish(self, data: RunData, *, was_stopped: bool = False, is_complete: bool = False) -> None:
        """Write the files and print the closing lines. `is_complete` says that the program ended with status 0."""
        about_baseline = self._conclude_baseline(data, is_complete)
        self._write_files(data)
        lines = [
            *map(inert, data.notes),
            *map(inert, data.closing_verdicts("--", self._shown)),
            # The findings of the trials have just been printed. The others may be hours up in the log.
            *(_recap(listed) for listed in data.new_findings if not listed.is_replayed),
            *about_baseline,
            *self.complaints,
        ]
        if was_stopped and self._plan.steps:
            lines.append(f"Stopped after {plural(self._plan.steps, 'backward pass')}.")
        # A library that was only imported has nothing to sum up.
        if self._plan.writes_tests and self._next_step and not (data.functions or data.findings or data.faults):
            _say([*lines, self._next_step])
        else:
            _say([*lines, data.last_line(self._next_step, "--", is_verifying=self._plan.verify)])

    def _conclude_baseline(self, data: RunData, is_complete: bool) -> list[str]:
        plan, command = self._plan, self._command
        if plan.baseline is not None:
            program = plan.baseline.name_of(command.script) if command.script else f"-m {command.module}"
            completed = [program] if is_complete else []
            with self._writing("the baseline", SettingsError):
                return plan.baseline.conclude(
                    data, program, completed, libraries=plan.libraries, flag="--write-baseline"
                )
        return []

    def _write_files(self, data: RunData) -> None:
        if self._plan.report:
            with self._writing("the report"):
                self._plan.report.write([listed.json for listed in data.new_findings])
        if self._verdicts:
            with self._writing("the verdicts"):
                self._verdicts.write([entry_for(function, "--") for function in data.functions.values()])
        if self._page:
            with self._writing("the page"):
                title = self._command.script or self._command.module or ""
                self._page.write(title, data, list(data.functions.values()), "--eager")
                self._next_step = self._next_step or inert(f"Next: open {shown(str(self._page.path))}")

    @contextmanager
    def _writing(self, what: str, expected: type[Exception] = OSError) -> Iterator[None]:
        try:
            yield
        except (OSError, expected) as error:
            self.complaints.append(f"{what} could not be written: {inert(str(error))}")


def _say(lines: list[str]) -> None:
    number = rank()
    prefix = "autograd_lint: " if number is None else f"autograd_lint (rank {number}): "
    say("\n".join(prefix + line for line in lines))


def _recap(listed: RecordedFinding) -> str:
    if not listed.shown:
        return f"an error that was caught, or raised in a worker: {listed.text}"
    found = listed.json
    return inert(f"{shown(found['path'])}:{found['line']}: {found['code']} {found['message']}")
