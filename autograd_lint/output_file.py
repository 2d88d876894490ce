"""A file that a user has named for our results. It never takes the place of anything else of theirs."""

import errno
import os
import shutil
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


class OutputFile(ABC):
    """A file that is replaced only if it is empty, or of the kind that a subclass recognises."""

    def __init__(self, path: Path, description: str) -> None:
        # A pipe or a device can be neither read back nor replaced, so its owner writes to it only once.
        self.is_stream = is_stream(path)
        self.path = path.absolute() if self.is_stream else Path(os.path.realpath(path))
        self._description = description

    @abstractmethod
    def is_ours(self, file: BinaryIO) -> bool:
        """Return whether a file is of this kind. It may be a checkpoint of many gigabytes."""

    def write_text(self, text: str) -> None:
        """Swap in the new content at once, so that a kill or a full disk leaves the old."""
        if self.is_stream:
            with self.path.open("a", encoding="utf-8") as stream:
                stream.write(text)
            return
        self.check()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        temporary = self.path.with_name(f".autograd-lint-{os.getpid()}-{threading.get_ident()}.tmp")
        try:
            temporary.write_text(text, "utf-8", newline="\n")
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, temporary)
            os.replace(temporary, self.path)
        finally:
            temporary.unlink(missing_ok=True)

    def check(self) -> None:
        """Raise OSError if the file is there, and is not ours to replace."""
        if self.is_stream or not self.path.exists():
            return
        with self.path.open("rb") as file:
            is_empty = not file.read(64).strip() and not file.read(1)
            file.seek(0)
            if not (is_empty or self.is_ours(file)):
                raise FileExistsError(f"{self.path} is not {self._description}, and will not be overwritten")
        if not os.access(self.path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only", str(self.path))


def is_stream(path: Path) -> bool:
    """Return whether a path is a pipe, a device, or the file behind standard output or error."""
    if not path.exists() or path.is_dir():
        return False
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return True
    return not path.is_file()
