"""What `run` says and writes when the program is over."""

from autograd_lint.cli.run_program import CommandLine
from autograd_lint.evidence.diagnosis import rank, say
from autograd_lint.evidence.paths import shown
from autograd_lint.json_file import JsonFile
from autograd_lint.runtime.jobs.job import Plan
from autograd_lint.runtime.jobs.verdict_file import entry_for
from autograd_lint.runtime.run_data import RecordedFinding, RunData
from autograd_lint.settings import SettingsError
from autograd_lint.text import inert, plural


class Summary:
    """Prints each verdict once, as soon as it is known, and at last the files and the closing lines."""

    def __init__(self, plan: Plan, command: CommandLine, verdicts: JsonFile | None) -> None:
        self._plan, self._command, self._verdicts = plan, command, verdicts
        self._shown: set[str] = set()

    def show_verdict(self, data: RunData, identity: str) -> None:
        self._shown.add(identity)
        _say([inert(data.verdict_lines("--eager", brief=True)[identity])])

    def finish(self, data: RunData, *, was_stopped: bool = False, is_complete: bool = False) -> bool:
        """Return False if a baseline could not be written. `is_complete` says the program succeeded."""
        is_written = True
        try:
            about_baseline = self._conclude_baseline(data, is_complete)
        except (OSError, SettingsError) as error:
            about_baseline, is_written = [f"the baseline was not written: {inert(str(error))}"], False
        verdicts = data.verdict_lines("--eager", brief=True)
        lines = [
            *self._write_files(data),
            *map(inert, data.notes),
            *(inert(line) for identity, line in verdicts.items() if identity not in self._shown),
            # The findings of the trials have just been printed. The others may be hours up in the log.
            *(_recap(listed) for listed in data.new_findings if not listed.is_replayed),
            *about_baseline,
        ]
        if was_stopped and self._plan.steps:
            lines.append(f"Stopped after {plural(self._plan.steps, 'backward pass')}.")
        _say([*lines, data.summary()])
        return is_written

    def _conclude_baseline(self, data: RunData, is_complete: bool) -> list[str]:
        plan, command = self._plan, self._command
        if plan.baseline is None:
            return []
        program = plan.baseline.name_of(command.script) if command.script else f"-m {command.module}"
        completed = [program] if is_complete else []
        return plan.baseline.conclude(data, program, completed, libraries=plan.libraries, flag="--write-baseline")

    def _write_files(self, data: RunData) -> list[str]:
        """Return a complaint for each file that could not be written."""
        findings = [listed.json for listed in data.new_findings]
        verdicts = [entry_for(function, "--") for function in data.functions.values()]
        complaints = []
        for file, entries in ((self._plan.report, findings), (self._verdicts, verdicts)):
            try:
                if file:
                    file.write(entries)
            except OSError as error:
                complaints.append(f"a file was not written: {inert(str(error))}")
        return complaints


def _say(lines: list[str]) -> None:
    number = rank()
    prefix = "autograd_lint: " if number is None else f"autograd_lint (rank {number}): "
    say("\n".join(prefix + line for line in lines))


def _recap(listed: RecordedFinding) -> str:
    if not listed.shown:
        return f"an error that was caught, or raised in a worker: {listed.text}"
    found = listed.json
    return inert(f"{shown(found['path'])}:{found['line']}: {found['code']} {found['message']}")
