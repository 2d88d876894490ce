"""This module writes to terminals, pipes and CI logs, with colour and progress."""

import errno
import os
import sys
import time
from collections.abc import Callable
from typing import TextIO

Painter = Callable[[str, str], str]

_STYLES = {"bold": "1", "error": "1;31", "good": "1;32", "warning": "1;33", "margin": "1;34", "help": "1;36"}
_ENABLE_VIRTUAL_TERMINAL_PROCESSING = 0x4
_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1


def nearby(path: str) -> str:
    """Return an absolute path below the working directory, made relative to it."""
    return path.removeprefix(os.path.join(os.getcwd(), "")) if os.path.isabs(path) else path


def painter(stream: TextIO | None) -> Painter:
    if stream and _is_terminal(stream) and not os.environ.get("NO_COLOR") and _enable_escapes(stream):
        return lambda text, style: f"\x1b[{_STYLES[style]}m{text}\x1b[0m"
    return lambda text, style: text


def write(stream: TextIO | None, output: str | bytes) -> None:
    """Write now. A reader that has gone, such as `head`, is no error, and does not change the exit status."""
    if stream is None:
        return
    try:
        if isinstance(output, str) and not hasattr(stream, "buffer"):
            stream.write(output)
            return
        if isinstance(output, str):
            output = output.replace("\n", os.linesep).encode(stream.encoding, "backslashreplace")
        stream.flush()
        # An unbuffered stream may take only a part, and the text layer would drop the rest in silence.
        rest = memoryview(output)
        while rest:
            rest = rest[stream.buffer.write(rest) :]
        stream.flush()
    except OSError as error:
        # Python flushes again as it exits, and would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        # Windows reports a closed pipe as EINVAL.
        if not isinstance(error, BrokenPipeError) and (sys.platform, error.errno) != ("win32", errno.EINVAL):
            raise


class Progress:
    """Progress is a counter that appears on a terminal once a run has become long, and is erased at its end."""

    def __init__(self, stream: TextIO | None) -> None:
        self._stream = stream if _is_terminal(stream) else None
        self._due = time.monotonic() + _QUIET_SECONDS
        self._width = 0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._width:
            write(self._stream, f"\r{'':{self._width}}\r")

    def show(self, done: int, total: int) -> None:
        if self._stream is not None and (now := time.monotonic()) >= self._due:
            self._due = now + _REDRAW_SECONDS
            text = f"Checking file {done + 1} of {total}"
            self._width = max(self._width, len(text))
            write(self._stream, f"\r{text:{self._width}}")


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"


def _enable_escapes(stream: TextIO) -> bool:
    """Ask a Windows console to interpret escape sequences, and return whether the terminal now does."""
    if sys.platform == "win32":
        import ctypes
        import msvcrt
        from ctypes import wintypes

        console = ctypes.windll.kernel32
        handle, mode = wintypes.HANDLE(msvcrt.get_osfhandle(stream.fileno())), wintypes.DWORD()
        return bool(
            console.GetConsoleMode(handle, ctypes.byref(mode))
            and console.SetConsoleMode(handle, mode.value | _ENABLE_VIRTUAL_TERMINAL_PROCESSING)
        )
    return True
