"""A JSON file that a user has named for our results. It never takes the place of anything else of theirs."""

import errno
import json
import os
import shutil
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path


class JsonFile:
    """A list of objects, told from any other file by the keys that each of them has."""

    def __init__(self, path: Path, description: str, keys: Iterable[str]) -> None:
        # A pipe or a device can be neither read back nor replaced, so its owner writes to it only once.
        self.is_stream = _is_stream(path)
        self.path = path.absolute() if self.is_stream else Path(os.path.realpath(path))
        self._description = description
        self._keys = frozenset(keys)

    def write(self, entries: Sequence[Mapping[str, object]]) -> None:
        """Swap in the new content at once, so that a kill or a full disk leaves the old."""
        text = json.dumps(entries, indent=2) + "\n"
        if self.is_stream:
            with self.path.open("a", encoding="utf-8") as stream:
                stream.write(text)
            return
        self.check()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        temporary = self.path.with_name(f".autograd-lint-{os.getpid()}-{threading.get_ident()}.tmp")
        try:
            temporary.write_text(text, "utf-8")
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, temporary)
            os.replace(temporary, self.path)
        finally:
            temporary.unlink(missing_ok=True)

    def add(self, entry: Mapping[str, object], identifying: Sequence[str]) -> None:
        """Append an entry, unless one agrees with it in these keys. Other processes may be adding theirs."""
        self.check()
        present = json.loads(self.path.read_bytes().strip() or "[]") if self.path.exists() else []
        if not any(all(other[key] == entry[key] for key in identifying) for other in present):
            self.write([*present, entry])

    def check(self) -> None:
        """Raise OSError if the file is there, and is not ours to replace."""
        if self.is_stream or not self.path.exists():
            return
        if not self._is_ours():
            raise FileExistsError(f"{self.path} is not {self._description}, and will not be overwritten")
        if not os.access(self.path, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only", str(self.path))

    def _is_ours(self) -> bool:
        with self.path.open("rb") as file:
            # It may be a checkpoint of many gigabytes.
            start = file.read(64)
            if b"[" not in start:
                return not start.strip() and not file.read(1)
            data = start + file.read()
        try:
            entries = json.loads(data)
        except (ValueError, RecursionError):
            return False
        if not isinstance(entries, list):
            return False
        return all(isinstance(entry, dict) and entry.keys() >= self._keys for entry in entries)


def _is_stream(path: Path) -> bool:
    if not path.exists() or path.is_dir():
        return False
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(descriptor)):
                return True
    return not path.is_file()
