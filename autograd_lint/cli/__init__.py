"""The `autograd-lint` command. Each subcommand imports only what it needs, since start-up is paid on every save."""

import sys

INTERRUPTED = 130


def main(argv: list[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    if argv[:1] == ["run"]:
        from autograd_lint.runtime.run import main as run

        return run(argv[1:])
    try:
        from autograd_lint.cli.commands import explain_or_lint

        return explain_or_lint(argv)
    except KeyboardInterrupt:
        return INTERRUPTED
