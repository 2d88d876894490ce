"""Do some work in a forked copy of this process, which contains its state, its crashes and its hangs."""

import ctypes
import faulthandler
import gc
import mmap
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn, TypeVar

import torch

Message = TypeVar("Message")
# The exit statuses of a child.
_DONE, _IDLE = 0, 71


class NoChild(Exception):
    """Autograd cannot run in a child of this process."""


class ChildLost(Exception):
    """The text completes "the replay ..."."""


def from_child(work: Callable[[Callable[[Message], None]], None], idle: float, silent: float) -> Iterator[Message]:
    """What `work` sends from there. The child may use no CPU for `idle` seconds, and send nothing for `silent`."""
    if not os.path.isdir("/dev/fd") or not hasattr(os, "fork"):
        raise NoChild
    receiving, sending = Pipe(duplex=False)
    with receiving:
        with sending:
            if (child := _fork()) == 0:
                _serve(work, sending, idle)
        started = False
        try:
            while receiving.poll(silent):
                try:
                    message = receiving.recv()
                except EOFError:
                    break
                if started:
                    yield message
                started = True
            else:
                raise ChildLost(f"took more than {silent:.0f} seconds")
        except BaseException:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
            raise
        finally:
            status = _status(child)
    if not started:
        raise NoChild
    if status == _IDLE:
        raise ChildLost("waited for another thread or process")
    if status != _DONE:
        raise ChildLost(f"crashed with {signal.Signals(-status).name}" if status < 0 else "ended its process")


def _fork() -> int:
    try:
        with warnings.catch_warnings():
            # Python warns of the threads that a child lacks. One that it waits for ends it as idle.
            warnings.simplefilter("ignore", DeprecationWarning)
            return os.fork()
    except (OSError, RuntimeError) as error:  # Out of memory, or too late in Python's shutdown.
        raise NoChild from error


def _status(child: int) -> int:
    try:
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    except ChildProcessError:  # The program ignores SIGCHLD, or has a handler that reaps.
        return _DONE


def _serve(work: Callable[[Callable[[Message], None]], None], sending: Connection, idle: float) -> NoReturn:
    status = 1
    try:
        _cut_ties(sending.fileno())
        threading.Thread(target=_end_when_idle, args=(idle,), daemon=True).start()
        # It raises once a backward has run on a machine with an accelerator.
        with torch.inference_mode(False), torch.enable_grad():
            torch.ones((), device="cpu", requires_grad=True).clone().backward()
        sending.send(None)
        work(sending.send)
        status = _DONE
    finally:
        os._exit(status)


def _cut_ties(spared: int) -> None:
    """Nothing that the child does may reach the program's files, terminal, sockets or handlers."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()
    sys.settrace(None)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    void = os.open(os.devnull, os.O_RDWR)
    for descriptor in {*map(int, os.listdir("/dev/fd"))} - {spared, void}:
        os.dup2(void, descriptor)
    _protect_shared_memory()
    # The threads of torch's pool are gone, and it would wait for them.
    torch.set_num_threads(1)
    # The program's garbage has finalisers, and collecting would copy every page.
    gc.freeze()


def _protect_shared_memory() -> None:
    """A write to a mapped file, or to another process's counter or lock, then ends the child in its place."""
    with suppress(FileNotFoundError), open("/proc/self/maps", "rb") as mappings:
        shared = [line.split()[0].split(b"-") for line in mappings if line.split()[1] == b"rw-s"]
        for start, stop in ([int(address, 16) for address in span] for span in shared):
            ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(stop - start), mmap.PROT_READ)


def _end_when_idle(seconds: float) -> None:
    """By CPU time, so that a busy machine is not taken for a hang."""
    used = -1.0
    while (now := time.process_time()) - used > 0.005:
        used = now
        time.sleep(seconds)
    os._exit(_IDLE)
