"""This module keeps reports between runs. An entry is used only if checking the file again could give nothing else.

Each is a checksum followed by JSON. The checksum covers the key too, so one comparison rules out a stale entry, a
damaged one, and one that another run is still writing. Any trouble with the folder only costs time.
"""

import json
import os
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from autograd_lint import static
from autograd_lint.cache_folder import CACHE_FOLDER, make_cache_folder
from autograd_lint.digests import digest_of
from autograd_lint.findings import Edit, Finding, Location
from autograd_lint.linting.checking import open_document
from autograd_lint.linting.reports import FileReport, Omission

# These may come of a want of memory, or of a broken installation.
_PASSING = (Omission.TOO_HARD, Omission.UNREADABLE)


class Cache:
    """A Cache stores one entry for each file, in a folder that may be deleted or damaged at any time without harm."""

    def __init__(self, parent: Path) -> None:
        self._folder = parent / CACHE_FOLDER
        self._is_made = False

    def get(self, project: static.Project, path: str, data: bytes, codes: frozenset[str]) -> FileReport | None:
        stored = self.load(os.path.abspath(path), _key(path, data, codes))
        if stored is None or not project.is_current(stored["lookups"]):
            return None
        report = _restored(path, stored)
        if report.findings:
            report.document = open_document(path, data)
        return report

    def put(self, report: FileReport, data: bytes, codes: frozenset[str]) -> None:
        if report.is_reusable and not any(report.omissions[omission] for omission in _PASSING):
            self.store(os.path.abspath(report.path), _key(report.path, data, codes), _stored(report))

    def load(self, name: str, key: object) -> Any:
        """Return what was stored under the name, if that was with the same key and the same code of ours; else None."""
        entry = self._entry(name)
        with suppress(OSError):
            if entry.is_file():
                checksum, _, content = entry.read_bytes().partition(b"\n")
                if checksum == _checksum(name, key, content):
                    return json.loads(content)
        return None

    def store(self, name: str, key: object, value: object) -> None:
        entry, content = self._entry(name), json.dumps(value).encode()
        with suppress(OSError):
            if not self._is_made:
                make_cache_folder(self._folder.parent)
                self._is_made = True
            entry.unlink(missing_ok=True)
            _create(entry, _checksum(name, key, content) + b"\n" + content)

    def _entry(self, name: str) -> Path:
        """Return the file of an entry.

        There is one for each name, whatever the key, so that edits do not make the cache grow.
        """
        return self._folder / digest_of(os.fsencode(name))


def _create(file: Path, content: bytes) -> None:
    """Create a file, but never through a link and never over another file."""
    with file.open("xb") as stream:
        stream.write(content)


def _key(path: str, data: bytes, codes: frozenset[str]) -> object:
    # Of the settings, only the codes bear on a file's report.
    return [path, sorted(codes), digest_of(data)]


def _checksum(name: str, key: object, content: bytes) -> bytes:
    return digest_of(json.dumps([_our_code(), name, key]).encode() + content).encode()


@cache
def _our_code() -> str:
    """Return a digest of the linter's own code.

    A version number would miss an install from git, or an edit. The two parsers and flake8's `noqa` count too.
    """
    package = Path(__file__).parent.parent
    files = sorted(file for file in package.rglob("*") if file.suffix in (".py", ".txt"))
    for library, name in (("libcst", "_version.py"), ("flake8", "defaults.py")):
        if (spec := find_spec(library)) and spec.origin:
            files.append(Path(spec.origin).with_name(name))
    return digest_of(b"".join([sys.version.encode(), *(file.read_bytes() for file in files if file.is_file())]))


def _stored(report: FileReport) -> dict[str, Any]:
    return {
        "findings": [asdict(finding) for finding in report.findings],
        "functions": report.functions,
        "gaps": {omission.name: count for omission, count in report.omissions.items()},
        "lookups": report.lookups,
    }


def _restored(path: str, stored: dict[str, Any]) -> FileReport:
    return FileReport(
        path,
        [_finding(fields) for fields in stored["findings"]],
        stored["functions"],
        Counter({Omission[name]: count for name, count in stored["gaps"].items()}),
        lookups=stored["lookups"],
        is_reusable=True,
    )


def _finding(fields: dict[str, Any]) -> Finding:
    fields["related"] = tuple(Location(**place) for place in fields["related"])
    fields["fix"] = tuple(Edit(**edit) for edit in fields["fix"])
    fields["table"] = tuple(map(tuple, fields["table"]))
    fields["end"] = fields["end"] and tuple(fields["end"])
    return Finding(**fields)
