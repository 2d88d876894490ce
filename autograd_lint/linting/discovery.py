"""This module turns the paths on the command line into the files to check, each with its settings."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from autograd_lint.cache_folder import CACHE_FOLDER
from autograd_lint.linting import git
from autograd_lint.linting.reports import Omission
from autograd_lint.settings import FILE_NAMES, Settings, load, read

STDIN = "-"
SUFFIXES = (".py", ".ipynb")
SKIPPED_FOLDERS = frozenset(
    {".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints", CACHE_FOLDER, "node_modules"}
    | {".eggs", ".nox", ".pixi", ".tox", ".venv", "venv", "__pypackages__", "site-packages"}
)
# The last marks any tool's cache: https://bford.info/cachedir/
FOREIGN_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


class Target(NamedTuple):
    """A Target is one file to check, with the settings that apply to it."""

    path: str
    settings: Settings
    from_stdin: bool = False

    @property
    def codes(self) -> frozenset[str]:
        return self.settings.codes_for(self.path)


class Discovery:
    """A Discovery walks the named folders for Python files and notebooks, and counts the paths that it leaves out."""

    def __init__(self, flags: Mapping[str, str], force_exclude: bool) -> None:
        self._flags, self._force_exclude = flags, force_exclude
        self._settings: dict[str, Settings] = {}
        self._skipped: dict[str, Omission] = {}
        self.omissions: Counter[Omission] = Counter()

    def targets(self, paths: list[str], stdin_name: str | None = None) -> list[Target]:
        """Return each file once, in the order given, and by name within a folder."""
        if missing := [path for path in paths if path != STDIN and not os.path.exists(path)]:
            raise FileNotFoundError(f"no such file or folder: {', '.join(missing)}")
        targets: dict[str, Target] = {}
        for given in paths:
            path = (stdin_name or "stdin") if given == STDIN else given
            is_folder = given != STDIN and os.path.isdir(path)
            settings = self._settings_in(path if is_folder else os.path.dirname(path))
            if self._force_exclude and settings.excludes(path):
                self._skipped[os.path.abspath(path)] = Omission.EXCLUDED
                continue
            found = self._walk(path, settings) if is_folder else [Target(path, settings, given == STDIN)]
            for target in found:
                # Overlapping arguments are the only way to meet a path twice.
                key = os.path.abspath(target.path) if len(paths) > 1 else target.path
                if target.from_stdin or key not in targets:
                    targets[key] = target
        self.omissions.update(omission for path, omission in self._skipped.items() if path not in targets)
        return list(targets.values())

    def _settings_in(self, folder: str) -> Settings:
        if folder not in self._settings:
            self._settings[folder] = load(Path(folder)).updated(self._flags, os.getcwd())
        return self._settings[folder]

    def _walk(self, named: str, settings: Settings) -> Iterator[Target]:
        # None: git has not been asked, since nothing so far could make it ignore a path.
        ignored = git.ignored_in(named) if git.repository_top(named) or os.path.exists(".gitignore") else None
        pending = [(named, settings.sparing(named), ignored)]
        while pending:
            folder, settings, ignored = pending.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError:
                # Reading it fails in the same way, and that is reported.
                yield Target(folder, settings)
                continue
            if folder != named:
                if any(mark in entries for mark in FOREIGN_MARKS):
                    continue
                if any(name in entries for name in FILE_NAMES) and (own := read(folder)):
                    settings = own.updated(self._flags, os.getcwd())
            if (".git" in entries and folder != named) or (".gitignore" in entries and ignored is None):
                ignored = git.ignored_in(folder)
            inner = []
            for name, entry in sorted(entries.items()):
                is_folder = entry.is_dir(follow_symlinks=False)
                if name in SKIPPED_FOLDERS if is_folder else not _is_source(entry):
                    continue
                path = entry.path.removeprefix(os.curdir + os.sep)
                if ignored and os.path.normpath(path) in ignored:
                    self._skip(path, Omission.IGNORED)
                elif settings.excludes(path):
                    self._skip(path, Omission.EXCLUDED)
                elif is_folder:
                    inner.append((path, settings, ignored))
                else:
                    yield Target(path, settings)
            pending += reversed(inner)

    def _skip(self, path: str, omission: Omission) -> None:
        if not any(os.path.exists(os.path.join(path, mark)) for mark in FOREIGN_MARKS):
            self._skipped[os.path.abspath(path)] = omission


def _is_source(entry: os.DirEntry[str]) -> bool:
    """Return whether a folder's entry is a file to check.

    A broken link counts, so that it is reported, unless it is an Emacs lock. A pipe would block, and does not.
    """
    if not entry.name.lower().endswith(SUFFIXES) or entry.name.startswith(".#"):
        return False
    if entry.is_symlink():
        return os.path.isfile(entry) or not os.path.exists(entry)
    return entry.is_file()
