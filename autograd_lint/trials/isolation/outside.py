"""A replay prints nothing, changes no file and reaches no other process."""

import io
import logging
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from types import FrameType
from typing import Any

import torch

_WRITES_A_FILE, _REACHES_OUT = "it writes a file", "it reaches another process"
_FILE_EVENTS = ("os.remove", "os.rename", "os.rmdir", "os.mkdir", "os.truncate", "os.link", "os.symlink", "os.chmod")
_PROCESS_EVENTS = ("subprocess.Popen", "os.system", "os.exec", "os.fork", "os.posix_spawn", "os.kill", "os.killpg")
_SOCKET_EVENTS = ("socket.connect", "socket.sendto", "socket.sendmsg", "socket.bind")
_REASONS = dict.fromkeys(("open", "sqlite3.connect", *_FILE_EVENTS), _WRITES_A_FILE)
_REASONS |= dict.fromkeys((*_PROCESS_EVENTS, *_SOCKET_EVENTS), _REACHES_OUT)
# A new dtype or layout can need a new kernel, and a compiler runs its tools and fills a cache of its own.
_COMPILERS = ("importlib.", "_frozen_importlib", "triton.", "torch._inductor.", "torch._dynamo.", "torch.utils.cpp_")

# By thread. None stands for all of them.
_refusers: dict[int | None, Callable[[str], None]] = {}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if not _refusers or event not in _REASONS:
        return
    if event == "open" and (not args[2] & (os.O_WRONLY | os.O_RDWR) or args[0] == os.devnull):
        return
    refuse = _refusers.get(threading.get_ident()) or _refusers.get(None)
    if refuse is not None and not _is_compiling(sys._getframe(1)):
        refuse(_REASONS[event])


def _is_compiling(frame: FrameType | None) -> bool:
    """Whether a compiler asks, by itself or through the standard library."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        if module.startswith(_COMPILERS):
            return True
        if module.partition(".")[0] not in (*sys.stdlib_module_names, "filelock", "torch"):
            return False
        frame = frame.f_back
    return False


@cache
def _listen() -> None:
    sys.addaudithook(_audit)


@contextmanager
def shut_in(refuse: Callable[[str], None], *, all_threads: bool) -> Iterator[None]:
    """`refuse` is given the reason, and raises."""
    _listen()
    key = None if all_threads else threading.get_ident()
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(redirect_stdout(io.StringIO()))
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable()
        # torch.save opens a named file in C++, where Python does not hear of it.
        writer = torch._C.PyTorchFileWriter

        def open_archive(target: object, *args: object) -> object:
            if isinstance(target, str):
                _audit("open", (target, "w", os.O_WRONLY))
            return writer(target, *args)  # type: ignore[call-overload]

        stack.callback(setattr, torch._C, "PyTorchFileWriter", writer)
        vars(torch._C)["PyTorchFileWriter"] = open_archive
        _refusers[key] = refuse
        stack.callback(_refusers.pop, key, None)
        yield
