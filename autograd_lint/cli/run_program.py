"""Running a script, a folder or a module in this process, exactly as `python` does."""

import atexit
import builtins
import os
import pickle
import pkgutil
import runpy
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import BuiltinImporter, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, TracebackType
from typing import NamedTuple

from autograd_lint.runtime.jobs.job import Job


class CommandLine(NamedTuple):
    """A program to run, and what `sys` must say of it."""

    script: str | None
    module: str | None
    argv: list[str]
    orig_argv: list[str]
    path: list[str]

    @classmethod
    def of(cls, script: str | None, module: str | None, arguments: list[str]) -> "CommandLine":
        named = [script] if script else ["-m", module or ""]
        # What precedes our own command is the interpreter and its options.
        interpreter = sys.orig_argv[: -len(sys.argv)] or [sys.executable]
        if interpreter[-1] == "-m":
            interpreter.pop()
        return cls(script, module, [named[0], *arguments], [*interpreter, *named, *arguments], list(sys.path))


def main() -> int:
    """Run a program for its supervisor, which has left the plan and the command line in the file that is named."""
    plan, command = pickle.loads(Path(sys.argv[1]).read_bytes())
    job = Job(plan, reports=False)
    if plan.writes_tests:
        job.on_end = partial(_write_catalogue, plan.results.path, command.module)
    # Registered first, it runs after the program's own exit handlers.
    atexit.register(job.post_last)
    return run_watched(job, command)


def _write_catalogue(folder: Path, module: str | None) -> None:
    # It cannot be imported this late.
    if "torch" in sys.modules:
        from autograd_lint.testwriter.catalogue import write_catalogue

        write_catalogue(folder, module)


def run_watched(job: Job, command: CommandLine) -> int:
    """Run the program's body under a job, and return its exit status or let its exception pass."""
    on_thread = threading.excepthook

    def thread_hook(args: threading.ExceptHookArgs) -> None:
        on_thread(args)
        if args.exc_value is not None:
            job.explanation(args.exc_value)()

    threading.excepthook = thread_hook
    job.begin()
    try:
        _execute(command, may_import=job.plan.writes_tests)
    except SystemExit as stop:
        status = _status_of(stop)
        job.explanation(stop)()
        return status
    except BaseException as error:
        _show_as_python_would(error, job.explanation(error))
        raise
    return 0


def _execute(command: CommandLine, *, may_import: bool) -> None:
    """`may_import` lets `-m` name a package that has no `__main__`, which is then only imported."""
    script, module, sys.argv, sys.orig_argv, sys.path[:] = command
    # It stays for good: exit handlers and threads pickle its classes after its body has ended.
    program = sys.modules["__main__"] = ModuleType("__main__")
    if "__mp_main__" in sys.modules:
        # multiprocessing's name for it, by which a spawned child's results are unpickled.
        sys.modules["__mp_main__"] = program
    vars(program).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):
        program.__annotations__ = {}
    # The function behind `python -m`. The public ones take `__main__` away again.
    run_as_main = vars(runpy)["_run_module_as_main"]
    if script is None:
        _search_first(os.getcwd())
        if may_import and module and _is_library_package(module):
            import_module(module)
            import_module("torch")
        else:
            run_as_main(module)
        return
    path = os.path.join(os.getcwd(), script)
    if pkgutil.get_importer(path) is not None:
        # A folder or an archive.
        _search_first(path, always=True)
        run_as_main("__main__", alter_argv=False)
        return
    _search_first(os.path.dirname(os.path.realpath(path)))
    vars(program).update(__file__=path, __loader__=SourceFileLoader("__main__", path), __cached__=None)
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(program))


def _is_library_package(name: str) -> bool:
    with suppress(ImportError, ValueError):  # Python has words of its own for a module that is missing.
        folders = (spec := find_spec(name)) and spec.submodule_search_locations
        return bool(folders) and not any(Path(folder, "__main__.py").exists() for folder in folders or ())
    return False


def _search_first(folder: str, always: bool = False) -> None:
    if not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def _show_as_python_would(error: BaseException, afterwards: Callable[[], None]) -> None:
    """Prepare for an exception of `_execute` to reach the interpreter, which alone can end as it does after Ctrl-C.

    The program's own hook then gets it without the frames that led to the program.
    """
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__package__") == __package__:
        trace = trace.tb_next
    programs_hook = sys.excepthook

    def hook(kind: type[BaseException], shown: BaseException, _: TracebackType | None) -> None:
        sys.excepthook = programs_hook
        sys.last_traceback = shown.__traceback__ = trace
        try:
            programs_hook(kind, shown, trace)
        finally:
            afterwards()

    sys.excepthook = hook


def _status_of(stop: SystemExit) -> int:
    if stop.code is None or isinstance(stop.code, int):
        return stop.code or 0
    print(stop.code, file=sys.stderr)
    return 1
