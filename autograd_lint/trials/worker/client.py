"""Starting the worker, giving it tasks, and learning how it ended. One worker serves a process's tasks in turn."""

import atexit
import os
import pickle
import re
import shutil
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from autograd_lint.processes import private_folder_name, python_command, remove_when_process_ends
from autograd_lint.trials.serialization.imports import ModuleFile
from autograd_lint.trials.worker import watchdog
from autograd_lint.trials.worker.environment import Environment

# A task's first argument sends one message to the parent.
Send = Callable[[object], None]
_LOG_FILE = "log"
# The signals by which a fault in the code itself ends a process. The system's lack of memory sends SIGKILL.
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGFPE", "SIGILL")


class WorkerUnavailable(Exception):
    """No worker could be started. The text says why."""


class WorkerLost(Exception):
    """The worker ended during a task. The text completes the sentence "a replay ..."."""

    def __init__(self, text: str, is_crash: bool = False, stack: tuple[tuple[str, int, str], ...] = ()) -> None:
        super().__init__(text)
        # Whether the replayed code brought it about by an illegal access or an abort, and was not just stopped.
        self.is_crash = is_crash
        # The file, line and function of each frame at a crash, the innermost first.
        self.stack = stack


class _Worker:
    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.imported: dict[str, ModuleFile] = {}
        self.folder = private_folder_name()
        self.folder.mkdir(mode=0o700)
        remove_when_process_ends(self.folder)
        with (self.folder / _LOG_FILE).open("wb") as log:
            # In a session of its own it has no terminal, and a Ctrl-C is for its parent to act on.
            self.process = subprocess.Popen(
                python_command("autograd_lint.trials.worker.main"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment.variables,
                start_new_session=True,
            )
        protected = [environment.directory, *filter(None, (file.path for file in environment.modules.values()))]
        is_main = threading.current_thread() is threading.main_thread()
        self.send((str(self.folder), protected, environment.is_interpreted, is_main))

    def send(self, message: object) -> None:
        assert self.process.stdin is not None
        with suppress(OSError):  # It has ended, which the next read finds.
            self.process.stdin.write(pickle.dumps(message))
            self.process.stdin.flush()

    def receive(self) -> Any:
        assert self.process.stdout is not None
        try:
            return pickle.load(self.process.stdout)
        except (EOFError, pickle.UnpicklingError):
            raise self._loss() from None

    def read(self, name: str) -> str:
        with suppress(OSError):
            return (self.folder / name).read_text("utf-8", "replace")
        return ""

    def _loss(self) -> WorkerLost:
        # It may only have closed its end of the pipe.
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(10)
        status, dump = self.process.returncode, self.read(watchdog.STACK_FILE)
        if reason := self.read(watchdog.REASON_FILE):
            return WorkerLost(reason, status == watchdog.DEVICE_LOST)
        if dump.startswith("Timeout"):
            return WorkerLost("did not return from native code")
        name = signal.Signals(-status).name if status and -status in set(signal.Signals) else ""
        if name in _CRASHES or "fatal exception" in dump:
            frames = re.findall(r'File "(.*)", line (\d+) in (.*)', dump)
            stack = tuple((path, int(line), function) for path, line, function in frames)
            return WorkerLost(f"crashed with {name or 'a fatal exception'}", True, stack)
        return WorkerLost(f"was killed by {name}, perhaps for lack of memory" if name else "ended its process")

    def stop(self) -> None:
        with suppress(OSError):
            # With the compilers that it has started.
            os.killpg(self.process.pid, signal.SIGKILL) if hasattr(os, "killpg") else self.process.kill()
        with suppress(OSError), self.process:
            pass
        shutil.rmtree(self.folder, ignore_errors=True)


_lock = threading.RLock()
_worker: _Worker | None = None


@contextmanager
def fresh_worker() -> Iterator[None]:
    """Use a new worker within the block, and end it afterwards."""
    stop()
    try:
        yield
    finally:
        stop()


def run(environment: Environment, task: Callable[..., None], *arguments: object) -> Iterator[Any]:
    """Call `task(send, *arguments)` in the worker, and yield what it sends. Raise WorkerLost if the worker ends."""
    with _lock:
        is_finished = False
        try:
            worker = _begin(environment, (environment, task, arguments))
            while (message := worker.receive()) is not None:
                yield message
            is_finished = True
        finally:
            if not is_finished:
                stop()


def _begin(environment: Environment, request: object) -> _Worker:
    global _worker
    if _worker is not None and not environment.can_follow(_worker.environment, _worker.imported):
        stop()
    while True:
        is_new = _worker is None
        try:
            _worker = worker = _worker or _Worker(environment)
        except OSError as error:
            raise WorkerUnavailable(f"the worker process could not be started: {error}") from error
        worker.imported.update(environment.modules)
        worker.send(request)
        try:
            worker.receive()
            return worker
        except WorkerLost as loss:
            if is_new:
                last_words = worker.read(_LOG_FILE).strip().rpartition("\n")[2] or f"it {loss}"
                raise WorkerUnavailable(f"the worker process could not be started: {last_words}") from None
            # It has ended after waiting long for a task.
            stop()


@atexit.register
def stop() -> None:
    """End the worker, if there is one, and remove its files."""
    global _worker
    worker, _worker = _worker, None
    if worker is not None:
        worker.stop()


def _forget_after_fork() -> None:
    global _lock, _worker
    _inherited.append(_worker)
    _lock, _worker = threading.RLock(), None


# Kept, since freeing a Popen warns that its process is still running.
_inherited: list[object] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
