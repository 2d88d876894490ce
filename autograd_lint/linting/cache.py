"""Reports kept between runs. An entry is used only if checking the file again could give nothing else.

Each is a checksum followed by JSON. The checksum covers the key too, so one comparison rules out a stale entry, a
damaged one, and one that another run is still writing. Any trouble with the folder only costs time.
"""

import hashlib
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
from autograd_lint.findings import Edit, Finding, Place
from autograd_lint.linting.checking import open_document
from autograd_lint.linting.reports import Gap, Report

FOLDER = ".autograd_lint_cache"
_MARKS = {".gitignore": b"*\n", "CACHEDIR.TAG": b"Signature: 8a477f597d28d172789f06886806bc55\n"}
# These may come of a want of memory, or of a broken installation.
_PASSING = (Gap.TOO_HARD, Gap.UNREADABLE)


class Cache:
    def __init__(self, parent: Path) -> None:
        self._folder = parent / FOLDER

    def get(self, project: static.Project, path: str, data: bytes, codes: frozenset[str]) -> Report | None:
        entry = self._entry(path)
        try:
            if not entry.is_file():
                return None
            checksum, _, stored = entry.read_bytes().partition(b"\n")
            if checksum != _checksum(path, data, codes, stored):
                return None
            report = _restored(path, json.loads(stored))
        except OSError:
            return None
        if not project.is_current(report.lookups):
            return None
        if report.findings:
            report.document = open_document(path, data)
        return report

    def put(self, report: Report, data: bytes, codes: frozenset[str]) -> None:
        if any(report.gaps[gap] for gap in _PASSING):
            return
        entry, stored = self._entry(report.path), json.dumps(_stored(report)).encode()
        with suppress(OSError):
            self._folder.mkdir(exist_ok=True)
            for name, content in _MARKS.items():
                with suppress(FileExistsError):
                    _create(self._folder / name, content)
            entry.unlink(missing_ok=True)
            _create(entry, _checksum(report.path, data, codes, stored) + b"\n" + stored)

    def _entry(self, path: str) -> Path:
        """One for each file, so that edits do not make the cache grow."""
        return self._folder / hashlib.sha256(os.fsencode(os.path.abspath(path))).hexdigest()[:32]


def _create(file: Path, content: bytes) -> None:
    """Never through a link, and never over another file."""
    with file.open("xb") as stream:
        stream.write(content)


def _checksum(path: str, data: bytes, codes: frozenset[str], stored: bytes) -> bytes:
    # Of the settings, only the codes bear on a file's report.
    key = [_our_code(), path, os.path.abspath(path), sorted(codes), hashlib.sha256(data).hexdigest()]
    return hashlib.sha256(json.dumps(key).encode() + stored).hexdigest().encode()


@cache
def _our_code() -> str:
    """A version number would miss an install from git, or an edit. The two parsers and flake8's `noqa` count too."""
    package = Path(__file__).parent.parent
    files = sorted(file for file in package.rglob("*") if file.suffix in (".py", ".txt"))
    for library, name in (("libcst", "_version.py"), ("flake8", "defaults.py")):
        if (spec := find_spec(library)) and spec.origin:
            files.append(Path(spec.origin).with_name(name))
    digest = hashlib.sha256(sys.version.encode())
    for file in filter(Path.is_file, files):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def _stored(report: Report) -> dict[str, Any]:
    return {
        "findings": [asdict(finding) for finding in report.findings],
        "functions": report.functions,
        "gaps": {gap.name: count for gap, count in report.gaps.items()},
        "borrowed": sorted(report.borrowed),
        "lookups": report.lookups,
    }


def _restored(path: str, stored: dict[str, Any]) -> Report:
    return Report(
        path,
        [_finding(fields) for fields in stored["findings"]],
        stored["functions"],
        Counter({Gap[name]: count for name, count in stored["gaps"].items()}),
        borrowed=frozenset(stored["borrowed"]),
        lookups=stored["lookups"],
    )


def _finding(fields: dict[str, Any]) -> Finding:
    fields["related"] = tuple(Place(**place) for place in fields["related"])
    fields["fix"] = tuple(Edit(**edit) for edit in fields["fix"])
    fields["table"] = tuple(map(tuple, fields["table"]))
    fields["end"] = fields["end"] and tuple(fields["end"])
    return Finding(**fields)
