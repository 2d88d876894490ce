"""`python -m autograd_lint run`: an unchanged program, in the debug mode."""

import argparse
import atexit
import os
import threading
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from autograd_lint.cli.run_program import execute, show_as_python_would
from autograd_lint.evidence.diagnosis import rank, render, say
from autograd_lint.evidence.paths import shown
from autograd_lint.findings import Finding
from autograd_lint.json_file import JsonFile
from autograd_lint.runtime.deferred import when_torch_loads
from autograd_lint.runtime.selection import Selection
from autograd_lint.runtime.session import explain, watching
from autograd_lint.runtime.watch import Watch
from autograd_lint.settings import SettingsError
from autograd_lint.text import inert

_FINDING_KEYS = Finding("", "", "error", "", 1, 1, "").as_json().keys()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="autograd-lint run",
        usage="%(prog)s [--verify] [--libraries] [--report FILE] (SCRIPT | -m MODULE) [ARG ...]",
        description="Run a program as `python` would, and diagnose its custom autograd code. Its exit status is kept.",
        allow_abbrev=False,
    )
    parser.add_argument("--verify", action="store_true", help="check each Function once against finite differences")
    parser.add_argument("--libraries", action="store_true", help="also warn of silent hazards in installed libraries")
    parser.add_argument("--report", metavar="FILE", type=Path, help="write the findings as JSON, even after a crash")
    parser.add_argument("-m", dest="module", metavar="MODULE", help="run a module; all that follows is its own")
    parser.add_argument("script", metavar="SCRIPT", nargs="?", help="all that follows is the script's own")
    return parser


def _program_ends(argv: list[str]) -> int:
    """Where the program's own arguments begin. argparse would take from them what looks like ours."""
    index = 0
    while index < len(argv):
        if argv[index] in ("-m", "--"):
            return index + 2
        if argv[index].startswith("-m") or not argv[index].startswith("-"):
            return index + 1
        index += 2 if argv[index] == "--report" else 1
    return index


def main(argv: list[str]) -> int:
    parser, split = _parser(), _program_ends(argv)
    options = parser.parse_args(argv[:split])
    if options.module is None and options.script is None:
        parser.error("name a script, or a module with -m")
    if options.script is not None and not os.path.exists(options.script):
        parser.error(f"{options.script}: no such file")
    try:
        run = _Run(options)
    except (SettingsError, OSError) as error:
        parser.error(str(error))
    run.begin()
    try:
        execute(options.script, options.module, argv[split:])
    except SystemExit:
        raise
    except BaseException as error:
        show_as_python_would(error, partial(run.show, explain(error)))
        raise
    return 0


class _Run:
    def __init__(self, options: argparse.Namespace) -> None:
        self._selection = Selection(options.script or ".")
        self._watch = Watch(verify=options.verify, libraries=options.libraries, voice="prints")
        self._watch.on_finding = self._found
        self._process = os.getpid()
        self._stack = ExitStack()
        self._lock = threading.RLock()
        # The errors that have not been shown, since the program has caught them.
        self._unshown: list[str] = []
        self._report = None
        if options.report:
            self._report = JsonFile(_for_this_rank(options.report), "a report", _FINDING_KEYS)
            if not self._report.is_stream:
                self._report.write([])

    def begin(self) -> None:
        # The program is over only when its threads and exit handlers are, so the watch ends in the last of those.
        atexit.register(self._finish)
        on_thread = threading.excepthook

        def thread_hook(args: threading.ExceptHookArgs) -> None:
            on_thread(args)
            if args.exc_value is not None:
                self.show(explain(args.exc_value))

        threading.excepthook = thread_hook
        watched = watching(self._watch, self._selection)
        self._stack.enter_context(when_torch_loads(lambda: self._stack.enter_context(watched)))

    def show(self, explanation: str) -> None:
        if explanation:
            say(explanation)
            self._unshown = [text for text in self._unshown if text not in explanation]

    def _found(self, finding: Finding, raised: bool) -> None:
        if raised and os.getpid() != self._process:
            # A forked process has no summary.
            say(f"autograd_lint.AutogradError: {render(finding)}")
        elif raised:
            self._unshown.append(render(finding))
        # A program that is killed gives no later chance.
        if self._report and not self._report.is_stream:
            self._write(self._report)

    def _write(self, report: JsonFile) -> None:
        if os.getpid() != self._process:
            return
        try:
            with self._lock:
                report.write([found.as_json() for found in self._watch.findings])
        except OSError as error:
            say(f"autograd_lint: the report was not written: {inert(str(error))}")

    def _finish(self) -> None:
        self._stack.close()
        if os.getpid() != self._process:
            return
        watch, number = self._watch, rank()
        lines = watch.verdicts()
        if self._report and self._report.is_stream:
            self._write(self._report)
        for found in watch.findings:
            if (text := render(found)) in self._unshown:
                lines.append(f"the program caught this error: {text}")
            else:
                lines.append(inert(f"{shown(found.path)}:{found.line}: {found.code} {found.message}"))
        prefix = "autograd_lint: " if number is None else f"autograd_lint (rank {number}): "
        say("\n".join(prefix + line for line in [*lines, watch.summary()]))


def _for_this_rank(path: Path) -> Path:
    number = rank()
    return path.with_name(f"{path.stem}.rank{number}{path.suffix}") if number else path
