"""Running a script, a folder or a module in this process, exactly as `python` does."""

import atexit
import builtins
import os
import pkgutil
import runpy
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import BuiltinImporter, SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType


def execute(script: str | None, module: str | None, arguments: list[str]) -> None:
    named = [script] if script else ["-m", module or ""]
    # What precedes our own command is the interpreter and its options.
    interpreter = sys.orig_argv[: -len(sys.argv)] or [sys.executable]
    if interpreter[-1] == "-m":
        interpreter.pop()
    sys.orig_argv = [*interpreter, *named, *arguments]
    sys.argv = [named[0], *arguments]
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


def _search_first(folder: str, always: bool = False) -> None:
    if not (getattr(sys.flags, "safe_path", False) or sys.flags.isolated):
        sys.path[0] = folder
    elif always:
        sys.path.insert(0, folder)


def show_as_python_would(error: BaseException, afterwards: Callable[[], None]) -> None:
    """Prepare for an exception of `execute` to reach the interpreter, which alone can end as it does after Ctrl-C.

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


def status_of(stop: SystemExit) -> int:
    if stop.code is None or isinstance(stop.code, int):
        return stop.code or 0
    print(stop.code, file=sys.stderr)
    return 1


def shut_down() -> None:
    """What the interpreter does first when it exits: wait for the threads, and run the exit handlers."""
    # As there, Ctrl-C ends only the waiting.
    with suppress(KeyboardInterrupt):
        vars(threading)["_shutdown"]()
    atexit._run_exitfuncs()
