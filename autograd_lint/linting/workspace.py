"""This module searches the whole project around a file for other callers, before a backward is repaired.

Which files make up the project does not depend on which of them are being checked, so the command, pre-commit and an
editor all make the same repairs.
"""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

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
    """A Workspace is a search of every Python file and notebook of a project, also those that the settings exclude from
    checks.
    """

    def __init__(self, unsaved: Mapping[Path, str], working_folder: Path) -> None:
        self._unsaved = {os.path.realpath(path): text for path, text in unsaved.items()}
        self._working_folder = Path(os.path.realpath(working_folder))
        self._listings: dict[Path, dict[str, object] | None] = {}

    def fingerprint(self, path: Path) -> str:
        return digest_of(ascii(self._files_around(path)).encode())

    def sources_with(self, path: Path, word: str) -> dict[Path, str] | None:
        files = self._files_around(path)
        if files is None:
            return None
        found = {}
        for file in sorted(files.keys() - {os.path.realpath(path)}):
            try:
                text = self._unsaved[file] if file in self._unsaved else _source_if_it_holds(file, word)
            except (OSError, UnreadableError):
                return None
            if word in text and re.search(rf"\b{re.escape(word)}\b", text):
                found[Path(file)] = text
        return found

    def _files_around(self, path: Path) -> dict[str, object] | None:
        """Return each file of the project, with a value that changes when its content does."""
        real = Path(os.path.realpath(path))
        root = project_root(real, self._working_folder)
        files = self._listing(root)
        if files is not None and str(real) not in files and real.parent != root:
            # The file is in a folder that the walk skips, and its neighbours may use it all the same.
            beside = self._listing(real.parent)
            files = None if beside is None else files | beside
        return None if files is None else files | self._unsaved

    def _listing(self, root: Path) -> dict[str, object] | None:
        if root not in self._listings:
            self._listings[root] = _walk(str(root))
        return self._listings[root]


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


def _source_if_it_holds(file: str, word: str) -> str:
    data = read_source(file)
    if word.isascii() and word.encode() not in data:
        return ""
    document = open_document(file, data)
    if any(word in code for _, code in document.set_aside):
        raise UnreadableError("a cell that names it is not Python")
    return document.text
