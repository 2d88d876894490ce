"""A JSON file of results, which is told from a user's other files by its keys."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from autograd_lint.output_file import OutputFile


class JsonFile(OutputFile):
    """A list of objects, told from any other file by the keys that each of them has."""

    def __init__(self, path: Path, description: str, keys: Iterable[str], optional: Iterable[str] = ()) -> None:
        super().__init__(path, description)
        self._keys = frozenset(keys)
        # Any further key is a user's own note, which must not be lost.
        self._allowed = self._keys.union(optional)

    def write(self, entries: Sequence[Mapping[str, object]]) -> None:
        self.write_text(json.dumps(entries, indent=2) + "\n")

    def add(self, entry: Mapping[str, object], identifying: Sequence[str]) -> None:
        """Append an entry, unless one agrees with it in these keys. Other processes may be adding theirs."""
        self.check()
        present = json.loads(self.path.read_bytes().strip() or "[]") if self.path.exists() else []
        if not any(all(other[key] == entry[key] for key in identifying) for other in present):
            self.write([*present, entry])

    def is_ours(self, file: BinaryIO) -> bool:
        if b"[" not in (start := file.read(64)):
            return False
        try:
            entries = json.loads(start + file.read())
        except (ValueError, RecursionError):
            return False
        if not isinstance(entries, list):
            return False
        return all(isinstance(entry, dict) and self._keys <= entry.keys() <= self._allowed for entry in entries)
