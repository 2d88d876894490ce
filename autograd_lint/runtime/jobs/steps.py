"""`--steps N`: ending a program after some backward passes, as Ctrl-C would."""

import os
import signal
import threading
from collections.abc import Callable

from autograd_lint.runtime.jobs.mailbox import Mailbox

_STOPPED = "stopped"


class Steps:
    """Each process counts its own. A child that has taken them ends, and then interrupts its parent, once."""

    def __init__(self, limit: int, mailbox: Mailbox) -> None:
        self._limit = limit
        self._mailbox = mailbox
        self.start_again()

    def start_again(self) -> None:
        self._taken = 0
        self._interruptible = True
        # Whether this process or a child of it has taken its steps. A loader's worker is a mere bystander.
        self._stopped = False

    @property
    def are_taken_anywhere(self) -> bool:
        return self._stopped or self._mailbox.is_claimed(_STOPPED)

    def take(self) -> Callable[[], None] | None:
        """A program that carries on is interrupted again after each further pass."""
        self._taken += 1
        if self._taken < self._limit:
            return None
        self._stopped = True
        self._mailbox.claim(_STOPPED)
        self.expect_no_interrupt()
        return _interrupt

    def expect_no_interrupt(self) -> None:
        """From now on, one from a child would break only the cleaning up."""
        if self._interruptible:
            self._interruptible = False
            self._stopped |= not self._claim_interrupt(os.getpid())

    def pass_on_to(self, parent: int | None) -> None:
        if self._stopped and parent is not None and os.name == "posix" and self._claim_interrupt(parent):
            os.kill(parent, signal.SIGINT)

    def _claim_interrupt(self, process: int) -> bool:
        return self._mailbox.claim(f"interrupt {process}")


def _interrupt() -> None:
    if threading.current_thread() is not threading.main_thread():
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        else:
            signal.raise_signal(signal.SIGINT)
        # Ctrl-C reaches only the main thread, and the interpreter would wait for this one.
        raise SystemExit
    if not callable(signal.getsignal(signal.SIGINT)):
        # It would be ignored, or would kill the process before its summary.
        raise KeyboardInterrupt
    signal.raise_signal(signal.SIGINT)
