"""`python -m autograd_lint run`: an unchanged program, in the debug mode."""

import argparse
import atexit
import builtins
import json
import os
import pkgutil
import runpy
import sys
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from autograd_lint import settings
from autograd_lint.runtime.deferred import when_torch_loads
from autograd_lint.runtime.diagnosis import rank
from autograd_lint.runtime.paths import is_ours
from autograd_lint.runtime.session import diagnose, watching
from autograd_lint.runtime.uncaught import diagnosing_uncaught
from autograd_lint.runtime.watch import Watch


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
    watch = Watch(verify=options.verify, libraries=options.libraries)
    try:
        # As with the linter, a script that is named is not excluded.
        chosen = settings.load(Path(options.script or ".")).sparing(options.script or ".")
        if options.report:
            _keep_report(watch, options.report)
    except (settings.SettingsError, OSError) as error:
        parser.error(str(error))
    # The program is over only when its threads and exit handlers are, so the watch ends in the last of those.
    stack = ExitStack()
    atexit.register(_finish, stack, watch, os.getpid())
    stack.enter_context(diagnosing_uncaught(diagnose))
    stack.enter_context(when_torch_loads(lambda: stack.enter_context(watching(watch, chosen))))
    try:
        _execute(options.script, options.module, argv[split:])
    except Exception as error:
        _show(diagnose(error) or error, error)
        return 1
    return 0


def _keep_report(watch: Watch, path: Path) -> None:
    """Write it now and after every finding, since a program that is killed gives no later chance."""
    if number := rank():
        path = path.with_name(f"{path.stem}.rank{number}{path.suffix}")
    path, process = path.absolute(), os.getpid()

    def write() -> None:
        if os.getpid() == process:
            path.write_text(json.dumps([found.as_json() for found in watch.findings], indent=2) + "\n", "utf-8")

    # As when FILE was left out, and the script's name stands in its place.
    if path.is_file() and path.read_bytes().lstrip()[:1] not in (b"", b"["):
        raise FileExistsError(f"{path} is not a report, and will not be overwritten")
    path.parent.mkdir(parents=True, exist_ok=True)
    write()
    watch.on_finding = write


def _execute(script: str | None, module: str | None, arguments: list[str]) -> None:
    sys.argv = [script or "-m", *arguments]
    if script is None:
        _search_first(os.getcwd())
        runpy.run_module(module or "", run_name="__main__", alter_sys=True)
    elif pkgutil.get_importer(script) is not None:
        # A folder or an archive.
        runpy.run_path(script, run_name="__main__")
    else:
        path = os.path.abspath(script)
        _search_first(os.path.dirname(os.path.realpath(path)))
        program = sys.modules["__main__"] = ModuleType("__main__")
        loader = SourceFileLoader("__main__", path)
        vars(program).update(__file__=path, __loader__=loader, __builtins__=builtins, __cached__=None)
        exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(program))


def _search_first(folder: str) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = folder


def _show(shown: BaseException, original: BaseException) -> None:
    trace: TracebackType | None = original.__traceback__
    while trace and (is_ours(path := trace.tb_frame.f_code.co_filename) or "runpy" in os.path.basename(path)):
        trace = trace.tb_next
    original.with_traceback(trace)
    sys.excepthook(type(shown), shown, shown.__traceback__)
    if sys.version_info < (3, 11):
        for note in getattr(shown, "__notes__", ()):
            print(note, file=sys.stderr)


def _finish(stack: ExitStack, watch: Watch, process: int) -> None:
    stack.close()
    if os.getpid() == process:
        number = rank()
        prefix = "autograd_lint: " if number is None else f"autograd_lint (rank {number}): "
        sys.stderr.write("".join(f"{prefix}{line}\n" for line in [*watch.verdicts(), watch.summary()]))
