"""From the paths on the command line to the files to check, each with its settings."""

import os
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from autograd_lint import settings as configuration
from autograd_lint.cli.arguments import STDIN, UsageError
from autograd_lint.cli.gitignore import GitIgnore
from autograd_lint.settings import Settings

_SUFFIXES = (".py", ".ipynb")
_SKIPPED_FOLDERS = frozenset(
    {".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints", "node_modules"}
    | {".eggs", ".nox", ".pixi", ".tox", ".venv", "venv", "__pypackages__", "site-packages"}
)
_ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})


class Target(NamedTuple):
    path: str
    settings: Settings
    from_stdin: bool = False


def discover(paths: list[str], flags: Mapping[str, str], stdin_name: str | None, force_exclude: bool) -> list[Target]:
    """Each file once, in the order given, and by name within a folder."""
    if missing := [path for path in paths if path != STDIN and not os.path.exists(path)]:
        raise UsageError(f"no such file or folder: {', '.join(missing)}")
    here = os.getcwd()

    @cache
    def with_flags(settings: Settings) -> Settings:
        return settings.updated(flags, here)

    @cache
    def settings_in(folder: str) -> Settings:
        return with_flags(configuration.load(Path(folder)))

    def walk(named: str) -> Iterator[Target]:
        pending = [(named, settings_in(named).sparing(named), GitIgnore.above(named))]
        while pending:
            folder, settings, ignore = pending.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = {entry.name: entry for entry in listing}
            except OSError:
                # Reading it fails in the same way, and that is reported.
                yield Target(folder, settings)
                continue
            if folder != named:
                if not _ENVIRONMENT_MARKS.isdisjoint(entries):
                    continue
                if any(name in entries for name in configuration.FILE_NAMES) and (own := configuration.read(folder)):
                    settings = with_flags(own)
            ignore = ignore.within(folder, entries)
            inner = []
            for name, entry in sorted(entries.items()):
                is_folder = entry.is_dir(follow_symlinks=False)
                if name in _SKIPPED_FOLDERS if is_folder else not _is_source(entry):
                    continue
                path = entry.path.removeprefix(os.curdir + os.sep)
                if ignore.ignores(name, is_folder) or settings.excludes(path):
                    continue
                if is_folder:
                    inner.append((path, settings, ignore.entering(name)))
                else:
                    yield Target(path, settings)
            pending += reversed(inner)

    targets: dict[str, Target] = {}
    for given in paths:
        path = (stdin_name or "stdin") if given == STDIN else given
        is_folder = given != STDIN and os.path.isdir(path)
        settings = settings_in(path if is_folder else os.path.dirname(path))
        if force_exclude and settings.excludes(path):
            continue
        for target in walk(path) if is_folder else [Target(path, settings, given == STDIN)]:
            # Overlapping arguments are the only way to meet a path twice.
            key = os.path.abspath(target.path) if len(paths) > 1 else target.path
            if target.from_stdin or key not in targets:
                targets[key] = target
    return list(targets.values())


def _is_source(entry: os.DirEntry[str]) -> bool:
    """A broken link counts, so that it is reported, unless it is an Emacs lock. A pipe would block, and does not."""
    if not entry.name.endswith(_SUFFIXES) or entry.name.startswith(".#"):
        return False
    if entry.is_symlink():
        return os.path.isfile(entry) or not os.path.exists(entry)
    return entry.is_file()
