"""`--steps N`: ending a program after some backward passes, without running any more of its code.

A process that has taken its steps stops itself, and the supervisor then kills the whole program. An exception or a
signal that could be handled would run `finally` blocks and exit handlers, which may save over a real checkpoint.
"""

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from autograd_lint.runtime.jobs.results import ResultsFolder

if TYPE_CHECKING:
    import psutil

_STOPPED = "stopped"
# Other ranks get this long to end the step that they are in, and the least of it to be heard from.
_GRACE_SECONDS, _LEAST_GRACE_SECONDS, _PEER_SECONDS = 10, 0.5, 2


class StepLimit:
    """Counts the steps of one process, and stops it after the last."""

    def __init__(self, limit: int, results: ResultsFolder, save: Callable[[], None]) -> None:
        """`save` stores all that the process has seen."""
        self._limit, self._results, self._save = limit, results, save
        self.taken = 0

    def take(self) -> Callable[[], None] | None:
        self.taken += 1
        return self._stop if self.taken >= self._limit else None

    def _stop(self) -> NoReturn:
        try:
            self._save()
            for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
                with suppress(OSError, ValueError):
                    stream.flush()
        finally:
            self._results.claim(f"{_STOPPED} {os.getpid()}")
            self._results.claim(_STOPPED)
            while True:
                with suppress(BaseException):
                    # SIGSTOP stops the other threads too.
                    os.kill(os.getpid(), signal.SIGSTOP) if hasattr(signal, "SIGSTOP") else time.sleep(1)


def has_stopped(results: ResultsFolder) -> bool:
    """Return whether some process of the program has taken its steps."""
    return results.is_claimed(_STOPPED)


def end_program(pid: int, results: ResultsFolder) -> None:
    """Kill a program and all its descendants, once the other ranks have had the time to take their steps."""
    import psutil

    def is_training(sender: str) -> bool:
        other = int(sender.rpartition("-")[2])
        return psutil.pid_exists(other) and not results.is_claimed(f"{_STOPPED} {other}")

    start = time.monotonic()
    if not results.is_claimed(f"{_STOPPED} {pid}"):
        time.sleep(_LEAST_GRACE_SECONDS)
        while time.monotonic() - start < _GRACE_SECONDS and any(
            is_training(sender) and any(function.backward_calls for function in data.functions.values())
            for sender, data in results.posted().items()
        ):
            time.sleep(0.05)
    elif "WORLD_SIZE" in os.environ:
        # Under torchrun the other ranks are other commands, in which a lost connection would raise.
        time.sleep(_PEER_SECONDS)
    # All are stopped before any is killed, so that none sees another die.
    stopped: list[psutil.Process] = []
    with suppress(psutil.Error):
        program = psutil.Process(pid)
        while fresh := [one for one in (program, *program.children(recursive=True)) if one not in stopped]:
            for process in fresh:
                with suppress(psutil.Error):
                    process.suspend()
            stopped += fresh
    cleaners = list(filter(_frees_shared_memory, stopped))
    for process in stopped:
        with suppress(psutil.Error):
            process.resume() if process in cleaners else process.kill()
    psutil.wait_procs(cleaners, timeout=1)


def _frees_shared_memory(process: "psutil.Process") -> bool:
    """Return whether this is a helper of Python's or torch's that ends by itself once the program is gone."""
    import psutil

    with suppress(psutil.Error):
        command = " ".join(process.cmdline())
        return "from multiprocessing.resource_tracker import" in command or "torch_shm_manager" in command
    return False
