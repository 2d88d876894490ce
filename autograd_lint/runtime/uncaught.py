"""This module diagnoses uncaught exceptions after `enable()`, where they are shown: in a terminal or a notebook."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

Diagnose = Callable[[BaseException], Exception | None]


@contextmanager
def diagnosing_uncaught(diagnose: Diagnose) -> Iterator[None]:
    on_main, on_thread = sys.excepthook, threading.excepthook

    def main_hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        shown = diagnose(error) or error
        on_main(type(shown), shown, trace if shown is error else None)

    def thread_hook(args: threading.ExceptHookArgs) -> None:
        if args.exc_value and (shown := diagnose(args.exc_value)):
            args = threading.ExceptHookArgs((type(shown), shown, None, args.thread))
        on_thread(args)

    def after_cell(result: Any) -> None:
        if (error := getattr(result, "error_in_exec", None)) and (shown := diagnose(error)):
            print(f"AutogradError: {shown}", file=sys.stderr)

    sys.excepthook, threading.excepthook = main_hook, thread_hook
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if shell:
        shell.events.register("post_run_cell", after_cell)
    try:
        yield
    finally:
        # A hook that the program has set since is the program's.
        if sys.excepthook is main_hook:
            sys.excepthook = on_main
        if threading.excepthook is thread_hook:
            threading.excepthook = on_thread
        if shell:
            shell.events.unregister("post_run_cell", after_cell)
