"""Ends the worker when a replay takes too long, when it has been idle for long, or when its parent is gone.

A replay's time is counted only while the user's code runs, and as CPU time unless it uses none. So neither a kernel
compiler nor a busy machine is taken for a hang.
"""

import faulthandler
import os
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

from autograd_lint.trials.sandbox.caches import is_compiler

# In the worker's folder: why it ended itself, and Python's stack when it crashed.
REASON_FILE, STACK_FILE = "reason", "stack"
# The exit status of a worker whose device can no longer be used.
DEVICE_LOST = 70
_TICK, _IDLE_SECONDS, _COMPILING_SECONDS, _LEAST_NATIVE_SECONDS = 0.2, 120, 1800, 20
_OURS = ("autograd_lint.", "torch.", *(f"{name}." for name in sys.stdlib_module_names))


class _State:
    folder = Path()
    # The seconds that the user's code may still take. None between two tasks.
    allowed: float | None = None
    limit = 0.0
    since = time.monotonic()


def start(folder: Path) -> None:
    """Begin to watch the main thread. `folder` gets the files that tell the parent what happened."""
    _State.folder = folder
    stack = os.open(folder / STACK_FILE, os.O_WRONLY | os.O_CREAT)
    faulthandler.enable(stack, all_threads=False)
    threading.Thread(target=_watch, args=(os.getppid(), stack), daemon=True).start()


def allow(seconds: float | None) -> None:
    """Give the user's code this long from now on. None says that the worker is waiting for a task."""
    _State.allowed, _State.limit, _State.since = seconds, seconds or 0.0, time.monotonic()


def end(reason: str, status: int = 1) -> NoReturn:
    """End the worker. The reason completes the sentence "a replay ..."."""
    (_State.folder / REASON_FILE).write_text(reason, "utf-8")
    os._exit(status)


def _watch(parent: int, stack: int) -> None:
    main = threading.main_thread().ident or 0
    clock, cpu = time.monotonic(), time.process_time()
    while os.getppid() == parent:
        frames = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[main])]
        is_compiling = any(map(is_compiler, frames))
        is_users = any(_is_users(frame.f_globals.get("__name__"), frame.f_code.co_filename) for frame in frames)
        del frames
        # Native code that keeps the GIL stops this thread, but not faulthandler's.
        patience = _COMPILING_SECONDS if is_compiling else max(4 * _State.limit, _LEAST_NATIVE_SECONDS)
        faulthandler.dump_traceback_later(patience, file=stack, exit=True)
        time.sleep(_TICK)
        passed, used = time.monotonic() - clock, time.process_time() - cpu
        clock, cpu = clock + passed, cpu + used
        if _State.allowed is None:
            if clock - _State.since > _IDLE_SECONDS:
                break
        elif is_compiling:
            if clock - _State.since > _COMPILING_SECONDS:
                end(f"was still compiling or importing after {_COMPILING_SECONDS // 60} minutes")
        elif is_users:
            is_waiting = used < _TICK / 50
            _State.allowed -= _TICK if is_waiting else min(used, passed)
            if _State.allowed < 0:
                end(f"was still {'waiting' if is_waiting else 'running'} after {_State.limit:.0f} seconds")
    os._exit(0)


def _is_users(module: object, path: str) -> bool:
    # A script's functions keep the name of its module, which the worker's own `-c` has too.
    return path != "<string>" if module == "__main__" else not f"{module}.".startswith(_OURS)
