"""This module defines the flags of the command."""

import argparse
import os
from typing import Any, NoReturn

from autograd_lint import __version__
from autograd_lint.cli import terminal
from autograd_lint.linting.discovery import STDIN
from autograd_lint.settings import KEYS

_USAGE = """\
%(prog)s [OPTION ...] [PATH ...]
       %(prog)s explain [RULE ...]
       %(prog)s run [OPTION ...] (SCRIPT | -m MODULE) [ARG ...]"""

_EPILOG = """\
commands:
  explain   list the rules, or explain one by its code or name
  run       run a program in the debug mode; see `autograd-lint run --help`

exit status: 0 when clean, 1 with findings, 2 when the check could not be done as asked"""


class UsageError(Exception):
    """The command cannot do what it was asked."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")

    def _print_message(self, message: str, file: Any = None) -> None:
        # argparse hides a failure to write.
        terminal.write(file, message)


def add_selection(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("selection", "RULES are codes, prefixes or names, separated by commas.")
    for flag, text in (
        ("--select", "check these rules in place of the configured ones"),
        ("--extend-select", "check these rules as well"),
        ("--ignore", "do not check these rules"),
    ):
        group.add_argument(flag, dest=flag.removeprefix("--"), action="append", metavar="RULES", help=text)
    known = parser.add_argument_group("baseline")
    known.add_argument("--baseline", nargs=1, metavar="FILE", help="pass the findings that this file has")
    known.add_argument("--write-baseline", metavar="FILE", help="record today's findings in this file, and pass them")
    return group


def selection(arguments: argparse.Namespace) -> dict[str, str]:
    """Return the flags that stand for settings, as `Settings.updated` takes them."""
    return {key: ",".join(given) for key in KEYS if (given := getattr(arguments, key, None))}


def parse_lint(argv: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="autograd-lint",
        usage=_USAGE,
        description="Check custom PyTorch autograd code without running it.",
        epilog=_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("paths", nargs="*", metavar="PATH", help='files and folders (default: "."); "-" reads stdin')
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument(
        "--format",
        choices=("readable", "concise", "json", "github", "sarif"),
        default="readable",
        help="how to print the findings (default: readable)",
    )
    parser.add_argument("--exit-zero", action="store_true", help="exit 0 even with findings")
    parser.add_argument("--stdin-filename", metavar="PATH", help="the path that standard input stands for")
    parser.add_argument("--no-cache", action="store_true", help="neither read nor write .autograd_lint_cache")
    parser.add_argument("--lsp", action="store_true", help="run as a language server, on standard input and output")
    # Editors' clients add it to a server's command.
    parser.add_argument("--stdio", action="store_true", help=argparse.SUPPRESS)

    fixes = parser.add_argument_group("fixes")
    fixes.add_argument("--fix", action="store_true", help="repair the findings whose repair is certain")
    fixes.add_argument("--diff", action="store_true", help="print the repairs as a patch, and change nothing")

    chosen = add_selection(parser)
    for flag, metavar, text in (
        ("--per-file-ignores", "PATTERN:RULES", "do not check these rules in matching files"),
        ("--exclude", "PATTERNS", "skip matching files and folders, unless they are named"),
    ):
        chosen.add_argument(flag, dest=flag.removeprefix("--"), action="append", metavar=metavar, help=text)
    chosen.add_argument("--force-exclude", action="store_true", help="skip excluded paths even when they are named")

    # Before Python 3.12, parse_intermixed_args takes what follows `--` for flags.
    end = argv.index("--") if "--" in argv else len(argv)
    # pre-commit puts the names of files after the flags, with no `--` between.
    dashed = [word for word in argv[:end] if word.startswith("-") and _is_file(word)]
    arguments = parser.parse_intermixed_args([word for word in argv[:end] if word not in dashed])
    arguments.paths = [*arguments.paths, *dashed, *argv[end + 1 :]] or [STDIN if arguments.stdin_filename else "."]
    if arguments.lsp and set(argv) - {"--lsp", "--stdio"}:
        parser.error("--lsp takes no paths or other flags: it follows the editor and the project's settings")
    if arguments.stdin_filename and STDIN not in arguments.paths:
        parser.error('--stdin-filename needs "-" as the path')
    if arguments.fix and STDIN in arguments.paths and len(arguments.paths) > 1:
        parser.error("--fix prints the repaired standard input, so it takes no other path with it")
    if arguments.diff and arguments.format != "readable":
        parser.error("--diff prints a patch, so it takes no --format")
    if arguments.diff and arguments.write_baseline:
        parser.error("--diff changes no file, so it takes no --write-baseline")
    arguments.settings = selection(arguments)
    return arguments


def _is_file(word: str) -> bool:
    # A stray file named `--fix` must not switch the flag off, so what looks like one needs a suffix.
    could_be_flag = word in (STDIN, "-h") or (word.startswith("--") and not word.endswith((".py", ".ipynb")))
    return not could_be_flag and os.path.isfile(word)


def parse_explain(argv: list[str]) -> list[str]:
    parser = _Parser(prog="autograd-lint explain", description="Explain rules, or list them all.")
    parser.add_argument("rules", nargs="*", metavar="RULE", help="a code or a name; a prefix lists its rules")
    rules: list[str] = parser.parse_args(argv).rules
    return rules
