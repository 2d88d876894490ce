"""The `autograd-lint` command. Each subcommand imports only what it needs, since start-up is paid on every save."""

import atexit
import gc
import sys
from collections.abc import Callable

INTERRUPTED = 130
_LARGE_BLOCK = 30_000_000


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
        # Once it has freed a block this large, glibc keeps the parser's memory between files, and does not map it anew.
        bytes(_LARGE_BLOCK)
    try:
        from autograd_lint.cli.commands import explain_or_lint

        return _on_roomy_stack(explain_or_lint, arguments)
    except KeyboardInterrupt:
        return INTERRUPTED


def _on_roomy_stack(command: Callable[[list[str]], int], arguments: list[str]) -> int:
    return command(arguments)


# CPython keeps frames in blocks of 16 KB, and maps and unmaps one whenever the evaluator's recursion crosses an edge.
# A frame just too large for half a megabyte gets a whole one, and leaves the rest to those that it calls.
_on_roomy_stack.__code__ = _on_roomy_stack.__code__.replace(co_stacksize=2**16)
