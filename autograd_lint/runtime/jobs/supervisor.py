"""Running a program in a child process, so that it ends in its own way before any call is replayed."""

import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

from autograd_lint.processes import remove_when_process_ends
from autograd_lint.runtime.jobs import guardian
from autograd_lint.runtime.jobs.results import ResultsFolder

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU", "SIGBREAK")
_POLL_SECONDS = 0.02


class Signalled(KeyboardInterrupt):
    """A signal has arrived after the program's end, and is to end the replays."""

    def __init__(self, number: int) -> None:
        self.number = number


class Supervisor:
    """Waits for the program, and passes on the signals that were meant for it."""

    def __init__(self, results: ResultsFolder) -> None:
        # What a shell has set to be ignored, as for a background job, the program inherits as it is.
        known = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
        self._signals = [number for number in known if signal.getsignal(number) is not signal.SIG_IGN]
        self._received: deque[int] = deque()
        for number in self._signals:
            signal.signal(number, lambda number, frame: self._received.append(number))
        self._results = results
        results.make()
        remove_when_process_ends(results.path)
        mask = _block(self._signals)
        self._guardian = subprocess.Popen(
            [sys.executable, "-I", "-S", guardian.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        _set_mask(mask)

    def run(self, command: Sequence[str], meanwhile: Callable[[int], None]) -> int:
        """Run the program to its end, and return its status. `meanwhile` is called now and then with its process id."""
        program = subprocess.Popen(command, close_fds=False)
        self._tell(f"program {program.pid}")
        while program.poll() is None:
            time.sleep(_POLL_SECONDS)
            while self._received:
                if self._was_only_for_us(number := self._received.popleft()):
                    program.send_signal(number)
            meanwhile(program.pid)
        self._tell("program 0")
        return program.returncode

    def raise_on_signals(self) -> None:
        """Let the first signal since the program's end raise `Signalled`, and a second one end this process."""

        def interrupt(number: int, frame: object) -> NoReturn:
            self.restore_signals()
            raise Signalled(number)

        for number in self._signals:
            signal.signal(number, interrupt)
        if self._received:
            interrupt(self._received[0], None)

    def restore_signals(self) -> None:
        for number in self._signals:
            signal.signal(number, signal.SIG_DFL)

    def close(self) -> None:
        """Remove the run's folder, and let the guardian end."""
        self._results.remove()
        with suppress(OSError), self._guardian:
            pass

    def _tell(self, line: str) -> None:
        with suppress(OSError):
            print(line, file=self._guardian.stdin, flush=True)

    def _was_only_for_us(self, number: int) -> bool:
        if os.name != "posix":  # The console sends its signals to every process.
            return False
        # A scheduler may signal each process of a job in turn.
        time.sleep(_POLL_SECONDS)
        self._tell(f"signal {number}")
        return self._guardian.stdout is not None and self._guardian.stdout.readline() != "group\n"


def exit_like(status: int) -> int:
    """Return a process's exit status or, if that says it was killed by a signal, end this process by the same."""
    if status < 0 and os.name == "posix":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):  # SIGKILL has no handler to reset.
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    return status if status >= 0 else 128 - status


def _block(numbers: Sequence[int]) -> set[int]:
    return set(signal.pthread_sigmask(signal.SIG_BLOCK, numbers)) if os.name == "posix" else set()


def _set_mask(numbers: set[int]) -> None:
    if os.name == "posix":
        signal.pthread_sigmask(signal.SIG_SETMASK, numbers)
