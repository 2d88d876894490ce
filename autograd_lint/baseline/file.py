"""Reading and writing a baseline. It is JSON with one sorted entry a line, so that two branches' changes merge."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any, BinaryIO

from autograd_lint.baseline.entries import BaselineEntry, Engine, scope_and_source
from autograd_lint.findings import Finding
from autograd_lint.output_file import OutputFile
from autograd_lint.settings import SettingsError

VERSION = 1
_FORMAT = "autograd-lint baseline"
# An installed library lies elsewhere on every machine, so its files are named from this folder.
INSTALLED = "site-packages"
# A conflict of git's, with the groups `ours` and `theirs`. The common ancestor may stand between them.
_CONFLICT = re.compile(
    rb"^<{7}[^\n]*\n(?P<ours>.*?)(?:^\|{7}.*?)?^={7}\r?\n(?P<theirs>.*?)^>{7}[^\n]*\n", re.MULTILINE | re.DOTALL
)


class BaselineFile(OutputFile):
    """A baseline on disk."""

    def __init__(self, path: str | Path) -> None:
        super().__init__(Path(path), "a baseline")
        if self.is_stream:
            raise SettingsError(f"the baseline must be a regular file, which {path} is not")
        self._names: dict[str, str] = {}

    def is_ours(self, file: BinaryIO) -> bool:
        # A formatter may have sorted the keys, and so moved this to the end.
        ends = file.read(256)
        file.seek(max(file.seek(0, os.SEEK_END) - 256, 0))
        return f'"{_FORMAT}"'.encode() in ends + file.read()

    def read(self, *, to_rewrite: bool = False) -> list[BaselineEntry]:
        """Return the entries, or raise SettingsError with the reason why the file cannot be used.

        A file that is read `to_rewrite` it may be missing, or have conflicts from a merge. Both their sides count.
        """
        try:
            with self.path.open("rb") as file:
                if to_rewrite and not file.read(64).strip() and not file.read(1):
                    return []
                file.seek(0)
                if not self.is_ours(file):
                    raise SettingsError(f"{self.path} is not a baseline")
                file.seek(0)
                text = file.read()
            if not _CONFLICT.search(text):
                return self._entries(json.loads(text))
            if not to_rewrite:
                raise SettingsError(
                    f"the baseline {self.path} has a conflict from a merge; "
                    "`autograd-lint --write-baseline` with this file resolves it"
                )
            ours, theirs = (
                self._entries(json.loads(_CONFLICT.sub(side, text))) for side in (rb"\g<ours>", rb"\g<theirs>")
            )
            return list((Counter(ours) | Counter(theirs)).elements())
        except FileNotFoundError as error:
            if to_rewrite:
                return []
            raise SettingsError(f"the baseline {self.path} does not exist; --write-baseline makes it") from error
        except OSError as error:
            raise SettingsError(f"the baseline {self.path} cannot be read: {error.strerror}") from error
        except (ValueError, TypeError, KeyError, RecursionError) as error:
            raise SettingsError(f"the baseline {self.path} is damaged, perhaps by a merge: {error!r}") from error

    def _entries(self, data: Any) -> list[BaselineEntry]:
        if data["format"] != _FORMAT:
            raise SettingsError(f"{self.path} is not a baseline")
        if data["version"] != VERSION:
            raise SettingsError(
                f"the baseline {self.path} has format version {data['version']!r}, and this autograd-lint reads "
                f"version {VERSION}; upgrade autograd-lint"
            )
        entries = []
        for item in data["findings"]:
            fields = {"scope": "", "subject": "", **item, "engine": Engine(item["engine"])}
            if not all(isinstance(value, str) for value in fields.values()):
                raise TypeError(f"every value must be a string in {item}")
            entries.append(BaselineEntry(**fields))
        return entries

    def write(self, entries: Iterable[BaselineEntry]) -> None:
        items = [
            {name: value for name, value in entry._asdict().items() if value or name == "source"}
            for entry in sorted(entries)
        ]
        rows = ",".join(f"\n  {json.dumps(item)}" for item in items)
        self.write_text(f'{{"format": "{_FORMAT}", "version": {VERSION}, "findings": [{rows}\n]}}\n')

    def update(self, found: Iterable[BaselineEntry], gone: Iterable[BaselineEntry]) -> tuple[int, int]:
        """Remove some entries, and add those that their engine does not have yet. Return the total and the added."""
        kept = list((Counter(self.read(to_rewrite=True)) - Counter(gone)).elements())
        spare = Counter((entry.engine, entry.key) for entry in kept)
        added = []
        for entry in found:
            spare[entry.engine, entry.key] -= 1
            if spare[entry.engine, entry.key] < 0:
                added.append(entry)
        self.write([*kept, *added])
        return len(kept) + len(added), len(added)

    def entry_for(self, finding: Finding, path: str, lines: Sequence[str], engine: Engine) -> BaselineEntry:
        """Return the entry for a finding, given the path and the lines of its file."""
        scope, source = scope_and_source(lines, finding.line)
        return BaselineEntry(self.name_of(path), scope, finding.code, source, finding.subject, engine)

    def name_of(self, path: str) -> str:
        """Return a file's path as entries have it, which is the same on every machine."""
        if path not in self._names:
            real = os.path.realpath(path)
            is_on_same_drive = os.path.splitdrive(real)[0] == self.path.drive
            parts = PurePath(os.path.relpath(real, self.path.parent) if is_on_same_drive else real).parts
            sites = [index for index, part in enumerate(parts) if part in (INSTALLED, "dist-packages")]
            self._names[path] = "/".join((INSTALLED, *parts[sites[-1] + 1 :]) if sites else parts)
        return self._names[path]

    def lacks_file_of(self, entry: BaselineEntry) -> bool:
        """Return whether the file that an entry names has been removed from the project."""
        return not entry.path.startswith(f"{INSTALLED}/") and not os.path.lexists(self.path.parent / entry.path)
