"""The flags of `run`, and where the program's own begin."""

import argparse
import os
from pathlib import Path

from autograd_lint.cli.arguments import add_selection


def parse_run(argv: list[str]) -> tuple[argparse.ArgumentParser, argparse.Namespace, list[str]]:
    parser = _parser()
    split = _program_ends(parser, argv)
    options = parser.parse_args(argv[:split])
    if options.module is None and options.script is None:
        parser.error("name a script, or a module with -m")
    if options.script is not None and not os.path.exists(options.script):
        parser.error(f"{options.script}: no such file")
    if options.module in ("torch.distributed.run", "torch.distributed.launch"):
        parser.error("torchrun's ranks would not be watched; write `torchrun [OPTION ...] -m autograd_lint run ...`")
    if options.steps is not None and options.steps < 1:
        parser.error(f"--steps takes a number from 1, not {options.steps}")
    if options.write_tests and os.path.lexists(options.write_tests):
        parser.error(f"{options.write_tests} exists, and will not be overwritten")
    options.verify |= options.explore or options.html is not None
    return parser, options, argv[split:]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="autograd-lint run",
        usage="%(prog)s [OPTION ...] (SCRIPT | -m MODULE) [ARG ...]",
        description="Run a program as `python` would, and diagnose its custom autograd code. Its exit status is kept.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--verify", action="store_true", help="when the program is over, put each Function through the trials")
    add("--explore", action="store_true", help="the same, and search for other calls that show a fault")
    add("--steps", metavar="N", type=int, help="end the program after N backward passes, and run no more of its code")
    add("--eager", action="store_true", help="run compiled code eagerly, so that its Functions are seen")
    add("--interpret", action="store_true", help="run a program for CUDA on the CPU, with Triton's interpreter")
    add("--libraries", action="store_true", help="also warn of silent hazards in installed libraries")
    add("--fail", action="store_true", help="exit 1 if there are findings, or the replays were cut short")
    add("--report", metavar="FILE", type=Path, help="write the findings as JSON, even after a crash")
    add("--verdicts", metavar="FILE", type=Path, help="write each Function, what ran, and its verdict as JSON")
    add(
        "--html",
        metavar="FILE",
        type=Path,
        help="--verify, and write a page with the verdicts and pictures of the errors",
    )
    add("--write-tests", metavar="FILE", type=Path, help="write a new pytest file that verifies each Function")
    add("-m", dest="module", metavar="MODULE", help="run a module; all that follows is its own")
    add("script", metavar="SCRIPT", nargs="?", help="all that follows is the script's own")
    add_selection(parser)
    return parser


def _program_ends(parser: argparse.ArgumentParser, argv: list[str]) -> int:
    """Where the program's own arguments begin. argparse would take from them what looks like ours."""
    with_value = {flag for action in parser._actions if action.nargs != 0 for flag in action.option_strings}
    index = 0
    while index < len(argv):
        if argv[index] in ("-m", "--"):
            return index + 2
        if argv[index].startswith("-m") or not argv[index].startswith("-"):
            return index + 1
        index += 2 if argv[index] in with_value else 1
    return index
