"""This package is the `autograd-lint` command.

A subcommand imports only what it needs, since editors run it on every save.
"""

import atexit
import gc
import sys

INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    """Run the command and return its exit status.

    Without `argv`, it owns the process and tunes the garbage collector.
    """
    arguments = sys.argv[1:] if argv is None else argv
    if arguments[:1] == ["run"]:
        from autograd_lint.cli.run import main as run

        return run(arguments[1:])
    if argv is None:
        # Syntax trees are millions of objects. The collector would scan them again and again, and once more at exit.
        gc.set_threshold(1_000_000)
        atexit.register(gc.freeze)
    try:
        from autograd_lint.cli.commands import explain_or_lint

        return explain_or_lint(arguments)
    except KeyboardInterrupt:
        return INTERRUPTED
