"""This module searches the whole project around a file for other callers, before a backward is repaired.

Which files make up the project does not depend on which of them are being checked, so the command, pre-commit and an
editor all make the same repairs.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from autograd_lint import static
from autograd_lint.digests import digest_of
from autograd_lint.linting import git
from autograd_lint.linting.checking import open_document
from autograd_lint.linting.discovery import FOREIGN_MARKS, SKIPPED_FOLDERS, SUFFIXES
from autograd_lint.linting.documents import read_source
from autograd_lint.static.source.modules import UnreadableError

_ROOT_MARKS = ("pyproject.toml", "setup.cfg", "setup.py")
# Past so many files and folders, the root is more likely a home folder than a project. Then nothing is repaired.
_MOST_ENTRIES = 300_000
# Each Function with a repair is one search, so files are kept in memory between searches, up to this size in all.
_MOST_BYTES_KEPT = 100_000_000
# After so many searches, an index of the project's words is cheaper.
_MOST_SEARCHES = 100


class _Listing(NamedTuple):
    """This maps each file of a project to a value that changes when its content does."""

    files: Mapping[str, object]
    digest: str


def open_project(unsaved: Mapping[Path, str] | None = None, working_folder: str | None = None) -> static.Project:
    """Return a view of the files as they are now that offers repairs. An editor gives the folder that it has open."""
    return static.Project(unsaved, Workspace(unsaved or {}, Path(working_folder or os.getcwd())))


def project_root(path: Path, working_folder: Path) -> Path:
    """Return the top of the file's repository or distribution, or else the working folder if that holds the file."""
    marked = None
    for folder in path.parents:
        # In a submodule, `.git` is a file, and the repository around it belongs to the project too.
        if os.path.isdir(folder / ".git"):
            return folder
        if any(os.path.isfile(folder / mark) for mark in (".git", *_ROOT_MARKS)):
            marked = folder
    if marked:
        return marked
    import_root = next((folder for folder in path.parents if not os.path.isfile(folder / "__init__.py")), path.parent)
    is_inside = working_folder != working_folder.parent and import_root.is_relative_to(working_folder)
    return working_folder if is_inside else import_root


class Workspace:
    """A Workspace searches every Python file and notebook of a project, also those that the settings exclude."""

    def __init__(self, unsaved: Mapping[Path, str], working_folder: Path) -> None:
        self._unsaved = {os.path.realpath(path): text for path, text in unsaved.items()}
        self._working_folder = Path(os.path.realpath(working_folder))
        self._listings: dict[tuple[Path, ...], _Listing | None] = {}
        self._contents: dict[str, bytes] = {}
        self._bytes_kept = self._searches = 0
        self._indexes: dict[str, dict[bytes, list[str]]] = {}

    def fingerprint(self, path: Path) -> str:
        listing = self._listing_around(path)
        return listing.digest if listing else ""

    def sources_with(self, path: Path, word: str) -> dict[Path, str] | None:
        listing, own = self._listing_around(path), os.path.realpath(path)
        if listing is None:
            return None
        try:
            # In another encoding than UTF-8, only an ASCII word has the same bytes.
            files = self._files_with(listing, word.encode()) if word.isascii() else listing.files
            texts = {Path(file): self._text(file, word) for file in files if file != own}
        except UnreadableError:
            return None
        return {file: text for file, text in texts.items() if re.search(rf"\b{re.escape(word)}\b", text)}

    def _files_with(self, listing: _Listing, word: bytes) -> list[str]:
        self._searches += 1
        if self._searches <= _MOST_SEARCHES:
            return [file for file in listing.files if word in self._content(file)]
        if listing.digest not in self._indexes:
            index = defaultdict(list)
            for file in listing.files:
                # In a notebook's JSON, a word that starts a line follows the letter of an escape.
                for found in set(re.findall(rb"\w+", re.sub(rb"\\[nrt]", b" ", self._content(file)))):
                    index[found].append(file)
            self._indexes[listing.digest] = index
        return self._indexes[listing.digest].get(word, [])

    def _content(self, file: str) -> bytes:
        if file in self._contents:
            return self._contents[file]
        data = self._unsaved[file].encode(errors="replace") if file in self._unsaved else read_source(file)
        if self._bytes_kept + len(data) <= _MOST_BYTES_KEPT:
            self._contents[file] = data
            self._bytes_kept += len(data)
        return data

    def _text(self, file: str, word: str) -> str:
        if file in self._unsaved:
            return self._unsaved[file]
        document = open_document(file, self._content(file))
        if any(word in code for _, code in document.set_aside):
            raise UnreadableError("a cell that names it is not Python")
        return document.text

    def _listing_around(self, path: Path) -> _Listing | None:
        real = Path(os.path.realpath(path))
        root = project_root(real, self._working_folder)
        listing = self._listing(root)
        if listing and str(real) not in listing.files and real.parent != root:
            # The file is in a folder that the walk skips, and its neighbours may use it all the same.
            return self._listing(root, real.parent)
        return listing

    def _listing(self, *folders: Path) -> _Listing | None:
        if folders not in self._listings:
            walks = [_walk(str(folder)) for folder in folders]
            files = {file: state for walk in (*walks, self._unsaved) for file, state in (walk or {}).items()}
            self._listings[folders] = None if None in walks else _Listing(files, digest_of(ascii(files).encode()))
        return self._listings[folders]


def _walk(root: str) -> dict[str, object] | None:
    # Folders that git ignores hold data and builds. An ignored file beside others is often someone's script.
    ignored = git.ignored_in(root) if git.repository_top(root) else frozenset()
    files: dict[str, object] = {}
    pending, seen = [root], 0
    while pending:
        folder = pending.pop()
        with suppress(OSError), os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in islice(listing, _MOST_ENTRIES + 1)}
            if (seen := seen + len(entries)) > _MOST_ENTRIES:
                return None
            if folder != root and any(mark in entries for mark in FOREIGN_MARKS):
                continue
            for name, entry in sorted(entries.items()):
                if entry.is_dir(follow_symlinks=False):
                    if name not in SKIPPED_FOLDERS and entry.path not in ignored:
                        pending.append(entry.path)
                elif name.lower().endswith(SUFFIXES) and entry.is_file():
                    status = entry.stat()
                    real = os.path.realpath(entry) if entry.is_symlink() else entry.path
                    files[real] = status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return files
