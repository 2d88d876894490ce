"""The `autograd-lint` command. Each subcommand imports only what it needs, since start-up is paid on every save."""

import atexit
import gc
import sys

INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    """Without `argv`, the process is ours."""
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
