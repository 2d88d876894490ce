"""Python's audit hook in the worker, which stops Python code from writing files or contacting other processes.

It names what was refused, which the operating system's own refusal would not. It cannot see into native code. So where
the system does not confine the worker, it also refuses other programs, and native code that is not part of Python,
torch, numpy or Triton.
"""

import errno
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from types import FrameType
from typing import Any, NoReturn

from autograd_lint.deferred import replaced
from autograd_lint.trials.sandbox.caches import is_compiler

# For each event, the positions of the arguments that are paths.
_FILE_EVENTS = {
    **dict.fromkeys(("open", "sqlite3.connect", "os.remove", "os.rmdir", "os.mkdir", "os.truncate"), (0,)),
    **dict.fromkeys(("os.chmod", "os.chown", "os.utime", "os.setxattr", "os.removexattr", "shutil.rmtree"), (0,)),
    "os.rename": (0, 1),
    "os.link": (0, 1),
    "os.symlink": (1,),
}
_CONTACT_EVENTS = frozenset(
    {"socket.connect", "socket.sendto", "socket.sendmsg", "socket.bind", "os.kill", "os.killpg"}
)
_PROCESS_EVENTS = frozenset(
    {"subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.spawn", "os.startfile"}
)
_TRUSTED = frozenset({*sys.stdlib_module_names, "torch", "numpy", "triton", "autograd_lint", "psutil", "xxhash"})
_UNCONTAINED = "which this system cannot keep from your files"

_import_hooks = ExitStack()
_listeners: list[Callable[[str], None]] = []


@contextmanager
def reporting_refusals(listener: Callable[[str], None]) -> Iterator[None]:
    """Tell `listener` the reason whenever the code in the block is refused something."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.pop()


def refuse(reason: str) -> NoReturn:
    """Stop the code that is running. The listener may raise an exception of its own instead."""
    if _listeners:
        _listeners[-1](reason)
    raise PermissionError(errno.EACCES, f"refused in autograd_lint's worker process, since {reason}")


def install(writable: Sequence[str], *, is_enforced_by_system: bool) -> None:
    """Add the hook, for the rest of this process's life."""
    folders = tuple(os.path.join(os.path.realpath(folder), "") for folder in writable)

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event in _FILE_EVENTS:
            reason = _file_reason(event, args, folders)
        elif event in _CONTACT_EVENTS:
            reason = None if event == "os.kill" and args[0] == os.getpid() else "it contacts another process"
        else:
            reason = None if is_enforced_by_system else _uncontained_reason(event, args)
        if reason is None:
            return
        if event == "import":
            # The extension may be an optional one.
            raise ImportError(reason)
        if event in _FILE_EVENTS and _is_asked_by_compiler(sys._getframe(1)):
            # The compiler may survive this error, as Python does when it cannot write a .pyc file.
            raise PermissionError(errno.EACCES, reason)
        refuse(reason)

    sys.addaudithook(hook)
    _import_hooks.enter_context(replaced("torch", "_C.PyTorchFileWriter", _audited_writer))


def _audited_writer(real: Any) -> Any:
    """torch.save opens a named file in C++, where Python does not hear of it."""

    def open_archive(target: object, *args: object) -> object:
        if isinstance(target, str):
            sys.audit("open", target, "w", os.O_WRONLY)
        return real(target, *args)

    return open_archive


def _file_reason(event: str, args: tuple[Any, ...], folders: tuple[str, ...]) -> str | None:
    if event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC):
        return None
    # `shutil.rmtree` names each file relative to a descriptor, after its own event for the whole tree.
    if event in ("os.remove", "os.rmdir") and args[1] != -1 and _package(sys._getframe(2)) == "shutil":
        return None
    for position in _FILE_EVENTS[event]:
        if isinstance(args[position], int) or (path := os.fsdecode(args[position])) in (os.devnull, ":memory:"):
            continue
        if event == "os.mkdir" and os.path.isdir(path):
            continue
        if not os.path.join(os.path.realpath(path), "").startswith(folders):
            return f"it writes to the file {path}"
    return None


def _uncontained_reason(event: str, args: tuple[Any, ...]) -> str | None:
    if event == "import" and str(args[1]).endswith(tuple(EXTENSION_SUFFIXES)):
        package = args[0].partition(".")[0]
        return None if package in _TRUSTED else f"it uses the native code of `{package}`, {_UNCONTAINED}"
    if event in ("ctypes.dlopen", "ctypes.dlsym") and not _is_asked_by_trusted(sys._getframe(2)):
        return f"it calls native code through ctypes, {_UNCONTAINED}"
    if event in _PROCESS_EVENTS and not _is_asked_by_compiler(sys._getframe(2)):
        return f"it starts another program, {_UNCONTAINED}"
    return None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _is_asked_by_compiler(frame: FrameType | None) -> bool:
    """Return whether a compiler makes the request, by itself or through torch and the standard library."""
    while frame is not None and not is_compiler(frame) and _package(frame) in (*_TRUSTED, "filelock"):
        frame = frame.f_back
    return frame is not None and is_compiler(frame)


def _is_asked_by_trusted(frame: FrameType | None) -> bool:
    while frame is not None and _package(frame) == "ctypes":
        frame = frame.f_back
    return frame is not None and _package(frame) in _TRUSTED
