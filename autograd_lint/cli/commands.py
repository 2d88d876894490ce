"""This module runs `explain` and linting, from the arguments to the exit status."""

import argparse
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from autograd_lint.cli import formats, readable, terminal
from autograd_lint.cli.arguments import UsageError, parse_explain, parse_lint
from autograd_lint.cli.batch import Mode, check_all
from autograd_lint.linting.cache import Cache
from autograd_lint.linting.discovery import STDIN, Discovery, Target
from autograd_lint.linting.reports import FileReport
from autograd_lint.rules import RULES
from autograd_lint.settings import SettingsError, expand
from autograd_lint.text import inert

CLEAN, FINDINGS, FAILED = 0, 1, 2


def explain_or_lint(argv: list[str]) -> int:
    try:
        if argv[:1] == ["explain"]:
            return _explain(parse_explain(argv[1:]))
        arguments = parse_lint(argv)
        return _serve() if arguments.lsp else _lint(arguments)
    except (UsageError, SettingsError, OSError) as error:
        _complain(str(error))
    except Exception:
        import traceback

        traceback.print_exc()
        _complain("this is a bug in autograd-lint, not in your code; please report it")
    return FAILED


def _explain(selectors: list[str]) -> int:
    from autograd_lint.rules.explanation import explain, summary

    width = max(len(rule.name) for rule in RULES.values())
    parts = []
    for selector in selectors or ["AGL"]:
        rules = [RULES[code] for code in sorted(expand([selector]))]
        if len(rules) == 1:
            parts.append(explain(rules[0]).rstrip("\n") + "\n")
            continue
        rows = []
        for rule in rules:
            notes = " [fix]" if rule.fixable else ""
            if not rule.default:
                notes += " [off unless selected]"
            rows.append(f"{rule.code}  {rule.name:{width}}  {rule.severity:7}  {summary(rule)}{notes}\n")
        parts.append("".join(rows))
    terminal.write(sys.stdout, "\n".join(parts))
    return CLEAN


def _serve() -> int:
    # pygls 1 has another interface.
    if not (find_spec("pygls") and find_spec("pygls.lsp.server")):
        raise UsageError('--lsp needs pygls 2 or newer: pip install "pygls>=2", or install autograd-lint[lsp]')
    from autograd_lint.lsp.server import serve

    return serve()


def _lint(arguments: argparse.Namespace) -> int:
    mode: Mode = "diff" if arguments.diff else "fix" if arguments.fix else "check"
    discovery = Discovery(arguments.settings, arguments.force_exclude)
    targets = discovery.targets(arguments.paths, arguments.stdin_filename)
    standard_input = _read_standard_input() if STDIN in arguments.paths else b""
    # Standard input is an editor's unsaved text, which is never the same twice.
    cache = None if arguments.no_cache or STDIN in arguments.paths else Cache(Path.cwd())
    apply_baseline = _baseline_step(arguments.write_baseline, targets)
    with terminal.Progress(sys.stderr) as progress:
        reports = check_all(targets, standard_input, mode, cache, progress)
    reports, notes = apply_baseline(reports)
    stream = sys.stdout
    if mode == "diff":
        from autograd_lint.cli.fixing import patch

        terminal.write(stream, b"".join(patch(report.path, *report.change) for report in reports if report.change))
        stream = sys.stderr
    else:
        if mode == "fix" and arguments.paths == [STDIN]:
            # An editor replaces its text with ours, so that even an excluded file must come back whole.
            terminal.write(stream, reports[0].change[1] if reports and reports[0].change else standard_input)
            stream = sys.stderr
        if arguments.format == "readable":
            terminal.write(stream, readable.findings(reports, terminal.painter(stream)))
        else:
            terminal.write(stream, formats.RENDERERS[arguments.format](reports))
            stream = sys.stderr
    terminal.write(stream, "".join(f"{note}\n" for note in notes))
    terminal.write(stream, readable.summary(reports, len(targets), discovery.omissions, terminal.painter(stream)))
    return _status(reports, arguments.exit_zero)


def _baseline_step(
    to_write: str | None, targets: list[Target]
) -> Callable[[list[FileReport]], tuple[list[FileReport], list[str]]]:
    """Open the baselines before any file is checked, and return what takes their findings out of the reports."""
    if to_write is None and not any(target.settings.baseline for target in targets):
        return lambda reports: (reports, [])
    from autograd_lint.linting import baselines

    if to_write is None:
        return partial(baselines.apply_baselines, baselines.read_baselines(targets), targets)
    return partial(baselines.write_baseline, baselines.open_for_writing(to_write), to_write, targets)


def _read_standard_input() -> bytes:
    if sys.stdin is None:
        raise UsageError("standard input is closed")
    return sys.stdin.buffer.read()


def _status(reports: list[FileReport], exit_zero: bool) -> int:
    failures = [f"{report.path} was not fixed: {report.fix_failure}" for report in reports if report.fix_failure]
    for failure in failures:
        _complain(failure)
    if failures:
        return FAILED
    return FINDINGS if not exit_zero and any(report.findings for report in reports) else CLEAN


def _complain(message: str) -> None:
    # Where even this cannot be written, the exit status is all that is left.
    with suppress(OSError):
        terminal.write(sys.stderr, f"autograd-lint: error: {inert(message)}\n")
