"""This module replaces a file with its repaired content atomically, or shows the change as a patch."""

import difflib
import errno
import io
import os
import shutil
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from autograd_lint.cli.terminal import nearby
from autograd_lint.text import inert, inert_patch_line


def replace_file(path: str, old: bytes, new: bytes) -> None:
    """Swap in the new content at once, so that an interruption or a full disk leaves the old."""
    real = Path(os.path.realpath(path))
    status = real.stat()
    if not real.is_file():
        raise ValueError("it is not a regular file")
    # A rename needs only the folder to be writable, and would pass over the file's own protection.
    if not os.access(real, os.W_OK) or not status.st_mode & 0o222:
        raise PermissionError(errno.EACCES, "it is read-only")
    with _signals_held():
        _swap(real, status, old, new)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Block the signals that end the process.

    A signal that ends the process runs no `finally`, so it waits until the temporary file is gone.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _swap(real: Path, status: os.stat_result, old: bytes, new: bytes) -> None:
    descriptor, temporary = tempfile.mkstemp(dir=real.parent, prefix=".autograd-lint-", suffix=".tmp")
    try:
        with open(descriptor, "wb") as file:
            file.write(new)
            file.flush()
            os.fsync(descriptor)
        if hasattr(os, "chown"):
            with suppress(PermissionError):
                os.chown(temporary, status.st_uid, status.st_gid)
        shutil.copystat(real, temporary)
        os.utime(temporary)
        if real.read_bytes() != old:
            raise ValueError("it changed while it was being checked")
        os.replace(temporary, real)
    finally:
        Path(temporary).unlink(missing_ok=True)


def patch(path: str, old: bytes, new: bytes) -> bytes:
    """Return a unified diff in the file's own encoding and line ends, which `patch -p0` applies."""
    name = inert(nearby(path).replace(os.sep, "/")).encode("utf-8")
    if " " in path:
        name += b"\t"
    sides = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    lines = map(inert_patch_line, difflib.diff_bytes(difflib.unified_diff, *sides, name, name))
    return b"".join(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines)
